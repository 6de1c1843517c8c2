"""Text files as people save them."""

import gzip

import pytest

from jaxmem.data import read_prose
from jaxmem.errors import InputError
from jaxmem.text.decoding import decode_text, read_text

TEXT = "Zoë’s café costs €5.\nIt is shut.\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings(encoding, newline):
    assert decode_text(TEXT.replace("\n", newline).encode(encoding), "notes") == TEXT


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("", "utf-8"),
        ("café", "cp1252"),
        ("It is 20°C.", "cp1252"),
        ("Tomáš Žižek", "cp1252"),
        ("Zażółć gęślą jaźń. Mieszkam w Łodzi.", "cp1250"),
        ("Mój brat mieszka w Świnoujściu.", "iso8859-2"),
        ("Ayşe İstanbul'da yaşıyor, ağabeyi değil.", "cp1254"),
        ("ok\nПривет, мир", "cp1251"),
        ("Я живу в Москве.", "koi8-r"),
        ("我住在北京，喜欢喝茶", "gbk"),
        ("東京に住んでいます", "shift_jis"),
        ("東京に住んでいます", "iso2022_jp"),
    ],
)
def test_short_files_in_many_scripts(text, encoding):
    assert (
        decode_text(text.encode(encoding), "notes") == decode_text(text.encode(), "notes") == text
    )


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file(encoding):
    text = "Plain words.\n" * 30_000 + "café"
    assert decode_text(text.encode(encoding), "notes") == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("rest", ["", " café\n"])
def test_terminal_colours_are_dropped(rest, encoding):
    assert decode_text(f"\x1b[1;32mok\x1b[0m{rest}".encode(encoding), "log") == f"ok{rest}"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "binary"),
        (gzip.compress(b"hello", mtime=0), "binary"),
        (b"%PDF-1.7 text", "pdf"),
        ("ok\ndéjà vu, café".encode()[:-1], "line 2: damaged"),
        ("hello".encode("utf-16")[:-1], "damaged"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(data, message):
    with pytest.raises(InputError, match=f"notes.*{message}"):
        decode_text(data, "notes")


def test_unreadable_paths_are_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*missing"):
        read_text(tmp_path / "missing.txt")
    with pytest.raises(InputError, match=r"no \.txt files"):
        read_prose(tmp_path)


def test_prose_drops_the_licence_wraps_and_emphasis(tmp_path):
    (tmp_path / "b.TXT").write_text("A second book, with snake_case in it.")
    (tmp_path / "notes.md").write_text("Not prose.")
    (tmp_path / "a.txt").write_text(
        "Licence.\n*** START OF THE PROJECT GUTENBERG EBOOK X ***\n\nCHAPTER I\n\n"
        "It was _very_ late when the coach at last set down poor Mr.\n"
        "Ashby and his luggage at the door. Nobody came to greet old\n"
        "Tom.\n\n*** END OF THE PROJECT GUTENBERG EBOOK X ***\nMore licence."
    )
    assert read_prose(tmp_path) == [
        "CHAPTER I",
        "It was very late when the coach at last set down poor Mr. Ashby and his luggage "
        "at the door.",
        "Nobody came to greet old Tom.",
        "A second book, with snake_case in it.",
    ]
