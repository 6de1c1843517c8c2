"""Files of each kind, from their bytes to the sentences that are stored."""

import datetime
import io
import sys
import zipfile
from email.message import EmailMessage

import pypdf
import pytest
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from jaxmem.errors import InputError
from jaxmem.text.documents import read_document
from jaxmem.text.outline import outline

ROWS = ["item: bolt; price: 4; stock: 120", "item: washer; price: 7; stock: 910"]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_document(tmp_path / name)

    return read


def said(document):
    """Its sentences, less headings."""
    return [each.text for each in outline(document.text) if not each.level]


def pdf(*pages, password=None):
    writer = pypdf.PdfWriter()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    for text in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        lines = "".join(f"({line}) Tj T* " for line in text.splitlines())
        stream.set_data(f"BT /F 12 Tf 14 TL 50 750 Td {lines}ET".encode())
        page.replace_contents(stream)
        page["/Resources"][NameObject("/Font")] = DictionaryObject({NameObject("/F"): font})
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def docx(body):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        xml = f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>'
        archive.writestr("word/document.xml", xml)
    return file.getvalue()


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def mail(body, subtype="plain", **options):
    message = EmailMessage()
    message["From"], message["Subject"] = '"Zoë Lind" <zoe@example.org>', "Re: Fee"
    message["Date"] = "Fri, 03 May 2024 10:12:00 +0000"
    message.set_content(body, subtype, **options)
    return message


@pytest.mark.parametrize(
    "text",
    [
        "item,price,stock\nbolt,4,120\nwasher,7,910\n",
        "sep=;\nitem;price;stock\r\nbolt;4;120\r\nwasher;7;910",
        'item\tprice\tstock\n"bolt"\t4\t120\nwasher\t7\t910\n',
        "Parts,,\n\nitem, price, stock,\nbolt, 4, 120,\n,,\nitem,price,stock\nwasher, 7, 910,\n",
    ],
)
def test_a_table_as_spreadsheets_save_it(read, text):
    assert said(read("parts.CSV", text)) == ROWS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('a;b\nx|y;1,5\n"two\nlines";\n', ["a: x|y; b: 1,5", "a: two lines"]),
        ("bolt,4,120\nwasher,7,910", ["bolt; 4; 120", "washer; 7; 910"]),
        (",name\n0,Ann", ["0; name: Ann"]),
        ("Ann\nBo", ["Bo"]),
    ],
)
def test_odd_tables(read, text, rows):
    assert said(read("a.csv", text)) == rows


def test_html_is_what_a_browser_shows(read):
    document = read(
        "a.html",
        """<title>Fees</title><style>p {}</style><script>var fee = 1</script><nav>Home</nav>
        <p>The <b>fee</b> is &pound;85 for
        <a href="/x">10<sup>3</sup> sheets_a*b</a>.<p hidden>Old<!-- note --></p>
        <ul><li>Tea<li>Jam</ul><pre># run\nif a &lt; b:\n    go()</pre>""",
    )
    assert [(each.text, each.level) for each in outline(document.text)] == [
        ("# Fees", 1),
        ("The fee is £85 for 10^3 sheets_a*b.", 0),
        *((text, 0) for text in ("- Tea", "- Jam", "```\n# run\nif a < b:\n    go()\n```")),
    ]


BODY = "<tr><td>bolt<td>4<td>120<tr><td>washer<td><p>7</p><td>910"


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        (f"<tr><th>item<th>price<th>stock{BODY}", ROWS),
        (f"<tr></tr><tr><td>item<td>price<td>stock{BODY}", ROWS),
        (f"<tr><td>Hi.<td><table><tr><th>item<th>price<th>stock{BODY}</table>", ["Hi.", *ROWS]),
        ("<tr><td>Name<td>Ann<tr><td>City<td>Oslo", ["Name: Ann", "City: Oslo"]),
        ("<tr><th>Name<td>Ann<tr><th>Age<td>3<tr><th>Row<td>4", ["Name: Ann", "Age: 3", "Row: 4"]),
        ("<tr><td><b>Name</b><td><b>City</b><tr><td>Ann<td>Oslo", ["Name: Ann; City: Oslo"]),
        (
            "<tr><th rowspan=2>Day<th colspan=2>Shop<tr><th>opens<th>shuts"
            "<tr><td>Mon<td rowspan=2>9<td>17<tr><td>Tue<td>12",
            ["Day: Mon; Shop opens: 9; Shop shuts: 17", "Day: Tue; Shop opens: 9; Shop shuts: 12"],
        ),
    ],
)
def test_html_tables(read, table, rows):
    assert said(read("a.htm", f"<table>{table}</table>")) == rows


def test_a_word_file(read):
    rows = (("item", "price", "stock"), ("bolt", 4, 120), ("washer", 7, 910))
    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    table = "".join(f"<w:tr>{row}</w:tr>" for row in cells)
    file = docx(f"{paragraph('Bo &amp; Zoë sell these.')}<w:tbl>{table}</w:tbl>")
    assert said(read("a.docx", file)) == ["Bo & Zoë sell these.", *ROWS]


@pytest.mark.parametrize("password", [None, ""])
def test_a_pdf(read, password, caplog):
    file = pdf(
        "The gate code is 2468.\nAnn lives in the har-\nbour of", "", "Oslo.", password=password
    )
    assert said(read("a.pdf", file)) == [
        "The gate code is 2468.",
        "Ann lives in the harbour of Oslo.",
    ]
    assert "no text on page 2" in caplog.text


@pytest.mark.parametrize(
    "message",
    [
        mail("The fee is £85.", cte="quoted-printable"),
        mail("The fee is £85.", cte="base64", charset="cp1252"),
        mail("<p>The fee is &pound;85.</p>", "html"),
    ],
)
def test_a_mail_has_an_author_and_a_time(read, message):
    document = read("a.eml", bytes(message))
    assert document[1:] == ("Zoë Lind", datetime.datetime(2024, 5, 3, 10, 12, tzinfo=datetime.UTC))
    assert said(document)[-1] == "The fee is £85."


def test_a_mail_is_read_once_and_without_its_attachments(read, caplog):
    message = mail("The fee is 85.")
    message.add_alternative("<p>The fee is 85.</p>", "html")
    message.add_attachment("Secret.", filename="terms.txt")
    message.add_attachment(mail("The fee is 60."))
    fees = [text for text in said(read("a.eml", bytes(message))) if text.endswith(".")]
    assert fees == ["The fee is 60.", "The fee is 85."]
    assert "terms.txt" in caplog.text


def test_the_quotation_in_an_html_reply_comes_first(read):
    html = "<div>It is 85.</div><div>On 2 May 2024, Bo wrote:<br></div><blockquote>It is 60."
    text = read("a.eml", bytes(mail(html, "html"))).text
    assert [(x.text, x.speaker, x.is_quoted) for x in outline(text) if x.text.startswith("It")] == [
        ("It is 60.", "Bo", True),
        ("It is 85.", "Zoë Lind", False),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", pdf("", ""), "no text.*scan"),
        ("a.pdf", pdf("Hello", password="x"), "encrypted"),
        ("a.pdf", pdf("Hello")[:300], "damaged"),
        ("a.docx", docx(paragraph("Hello"))[:-30], "damaged"),
        ("a.docx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "encrypted"),
        ("a.eml", "Just a note.", "no mail"),
        ("a.eml", "From: a@b.c\nContent-Type: multipart/encrypted; boundary=x\n\n", "encrypted"),
        ("a.eml", "From: a@b.c\nContent-Type: multipart/mixed; boundary=x\n\n--x\n\nHi", "cut"),
        ("a.csv", "item,price\nbolt,4\nnut,5\nsaw,1,250\n", "line 4: 3 cells"),
        ("a.csv", "name,city\n1,Ann,Oslo\n2,Bo,Rome\n", "line 2: 3 cells"),
        ("a.csv", 'item,price\n"bolt,4\n', "not valid CSV"),
        ("a.xlsx", docx(""), "binary"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


@pytest.mark.parametrize("name", ["a.html", "a.pdf", "a.docx"])
def test_a_missing_extra_is_named(read, name, monkeypatch):
    for module in ("jaxmem.text.html", "pypdf", "mammoth"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match="needs the `documents` extra"):
        read(name, "x")
