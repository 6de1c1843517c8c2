"""Users' stream files give the same result however they were saved, or name what is wrong."""

import csv
import io
import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.data import Chunk, Fact, Stream, read_streams
from jaxmem.data.formats import stream_files
from jaxmem.errors import InputError

SAMPLES = Path(__file__).parent / "samples"
PYTHON = "Which Python does Kestrel use?"
EXPECTED = [
    Stream(
        "a",
        (
            Chunk("Project Kestrel uses Python 3.10.", (Fact(PYTHON, "3.10"),)),
            Chunk("Nothing happened; the “café” was shut."),
            Chunk("Kestrel moved to Python 3.12.", (Fact(PYTHON, "3.12", "updated"),)),
        ),
    ),
    Stream(
        "b", (Chunk("Zoë, a vet, lives in Málaga.", (Fact("Where does Zoë live?", "Málaga"),)),)
    ),
]
HEADER = "statement,question,answer\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")

    def write_and_read(name, text, encoding="utf-8"):
        (folder / name).write_bytes(text.encode(encoding))
        return read_streams(folder / name)

    return write_and_read


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize("name", ["stream.jsonl", "stream.csv"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n"])
def test_encodings_and_line_ends(read, name, encoding, newline):
    text = (SAMPLES / name).read_text(encoding="utf-8").replace("\n", newline)
    if (encoding, newline) == ("cp1252", "\r"):
        encoding = "mac_roman"  # What the programs that end lines so really write.
    assert read(name, text, encoding) == EXPECTED


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_a_table_as_a_spreadsheet_saves_it(read, delimiter):
    header, *rows = csv.reader((SAMPLES / "stream.csv").read_text(encoding="utf-8").splitlines())
    header = ["", *(f" {name.title()} " for name in header), "Notes", ""]
    rows = [[str(number), *row, "checked", ""] for number, row in enumerate(rows)]
    rows = [["Question", ""], [], header, *rows[:2], [""] * 7, header, *rows[2:]]
    text = unicodedata.normalize("NFD", table(rows, delimiter=delimiter))
    assert read("export.txt", f"sep={delimiter}\n{text}") == EXPECTED


def test_quotes_in_plain_tsv_are_text(read):
    (stream,) = read("t.tsv", 'statement\tquestion\tanswer\n"Yes," said Ann.\tWho agreed?\tAnn\n')
    assert stream.chunks[0].text == '"Yes," said Ann.'


def test_invisible_marks_and_the_spelling_of_a_kind_do_not_matter(read):
    fact = {"question": "Who\xa0 won?", "answer": "Ann\u200b", "kind": "Stable."}
    (stream,) = read("t.jsonl", json.dumps({"Text": "\x1b[32mAnn won.\0", "facts": [fact]}))
    assert stream.chunks == (Chunk("Ann won.", (Fact("Who won?", "Ann", "stable"),)),)


cell = st.text('aZ0 ,;"\t\n\u2028ж東🙂', min_size=1, max_size=9).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cell, cell, cell), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_both_formats(read, rows, delimiter):
    lines = [{"text": s, "facts": [{"question": q, "answer": a}]} for s, q, a in rows]
    from_json = read("t.jsonl", "\n".join(json.dumps(line, ensure_ascii=False) for line in lines))
    header = HEADER.strip().split(",")
    assert read("t.csv", table([header, *rows], delimiter=delimiter)) == from_json
    assert [chunk.text for chunk in from_json[0].chunks] == [row[0] for row in rows]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"text": "a"}\n\n{"text": "b"', "line 3: not one whole JSON object"),
        ('{"txt": "a"}', "line 1: unknown key 'txt'; did you mean 'text'"),
        ('{"text": "a", "fact": []}', "did you mean 'facts'"),
        ('{"text": "a", "text": "b"}', "'text' is there twice"),
        ('{"text": " "}', '"text" is missing or empty'),
        ('{"text": "\\ud83d"}', "surrogate"),
        ('{"text": "a"}\n["b"]', "line 2: a line must be one JSON object"),
        ('{"text": "a", "question": "q", "answer": "b"}', 'a list called "facts"'),
        ('{"text": "a", "facts": {"question": "q"}}', '"facts" must be a list'),
        ('{"text": "a", "facts": [{"question": "q"}]}', "'q' has no answer"),
        ('{"text": "a", "facts": [{"answer": "b"}]}', "has no question"),
        ('{"text": "a", "facts": [{"question": "q", "answer": NaN}]}', "string or a number"),
        ('{"text": "a", "facts": [{"question": "q", "answer": ["b"]}]}', "string or a number"),
        pytest.param('{"text": ' + "[" * 100_000, "line 1: ", id="nested"),
        pytest.param('{"text": "' + "a" * 100_001 + '"}', "100,000 characters", id="long"),
        pytest.param(HEADER + "a" * 200_000, "line 2: a cell is far too long", id="long cell"),
        ("", "is empty"),
        (HEADER, "no rows"),
        ("just some words\n", "line 1: expected a header"),
        ("statement,question\n", "no column 'answer'"),
        ("statement,question,anwser\n", "did you mean 'answer'"),
        ("statement,question,answer,Answer\n", "'answer' is there twice"),
        (HEADER + '"a\nb",q,c\nAnn, a vet,q,c\n', "line 4: more cells"),
        (HEADER + 'a,q,c\n"b,q,c\nd,q,c\n', "line 3: a quote is not closed"),
        (HEADER + "Ann lives in Oslo.,,Oslo\n", "line 2: the answer 'Oslo' has no question"),
        ('{"data": [{"paragraphs": []}]}', "--dataset=squad"),
        (HEADER + ",q,c\n", "line 2: the statement is empty"),
        (HEADER + "a,q\n", "line 2: the question 'q' has no answer"),
        ("stream," + HEADER + "s,a,q,c\n,b,q,c\n", "line 3: the stream is empty"),
    ],
)
def test_a_broken_file_is_refused_with_its_line_and_cause(read, text, message):
    with pytest.raises(InputError, match=f"mine.txt.*{message}"):
        read("mine.txt", text)


@pytest.mark.parametrize("last", ["kind", "stream", "notes"])
@pytest.mark.parametrize(
    "row",
    [
        "Ann lives in Oslo, Norway.,Where does Ann live?,Oslo",
        "Ann lives in Oslo, Norway.,Where does Ann live?,Oslo,",
        "Ann lives in Oslo, Norway., Where does Ann live?, Oslo",
        "ann lives in oslo, norway,where does ann live,oslo",
        "The rent is 1,200.,What is the rent?,high",
        "Ann left in May.,In short, when did Ann leave?,May",
        "Ann lives in Oslo.,Where does Ann live?,Oslo, Norway",
        '"Ann, a vet, lives in Oslo, Norway.",Where does Ann live?,Oslo, Norway',
        '"The rent is 1,200.",What is the rent?,1,200',
        "The rent is 1200.,What is the rent?,1,200",
        "Ann has two.,Which does Ann have?,red,blue,",
        "Ann likes tea, coffee, and cake.",
        "Ann fed the cat, the dog, and the fish",
    ],
)
def test_an_unquoted_comma_does_not_shift_cells_into_an_optional_column(read, row, last):
    with pytest.raises(InputError, match="line 3: the cells seem to have shifted"):
        read("t.csv", f"statement,question,answer,{last}\nBo is 5.,How old is Bo?,5,\n{row}\n")


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        ("Ann is 5.,How old is Ann?,5", "5"),
        ("Ann is 5.,How old is Ann?,5,age,", "5"),
        ("Ann is 5, How old is Ann?, 5, age", "5"),
        ("ann is 5, age of ann, 5, age", "5"),
        ("Ann is 5.,How old is Ann?,5, once", "5"),
        ("Ann is 5.,How old is Ann?,5,101", "5"),
        ("Ann read Why Me?,Name the book,Why Me?,title", "Why Me?"),
        ("Ann lives in Paris, Can Ann see the Louvre, yes", "yes"),
        ("Ann has two cats, Number of cats Ann has, 2", "2"),
        ("Ann lives in Paris, Country, France", "France"),
    ],
)
@pytest.mark.parametrize("comma", [",", ", "])
def test_loose_typing_is_no_shift(read, row, answer, comma):
    header = comma.join(["statement", "question", "answer", "kind"])
    (stream,) = read("t.csv", f"{header}\n{row}\n")
    assert stream.chunks[0].facts[0].answer == answer


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("question,statement,answer", "Where?,Ann lives in Paris, France.,Paris"),
        ("question,statement,answer", "Where?, Ann lives in Paris, France., Paris"),
        ("question,answer,statement", "Where?,Paris, France,Ann lives in Paris."),
    ],
)
def test_a_shift_is_noticed_in_another_order_of_columns(read, header, row):
    with pytest.raises(InputError, match="line 2: the cells seem to have shifted"):
        read("t.csv", f"{header},kind\n{row}\n")


@pytest.mark.parametrize("edge", ["|", ""])
@pytest.mark.parametrize(
    "rule", ["|---|---|---|", "| :-- | :-: | --: |", "--- | --- | ---", "+===+===+", "----+----"]
)
def test_the_rules_of_a_drawn_table_are_no_facts(read, rule, edge):
    rows = ["statement | question | answer", '"Dune" is long. | What is long? | Dune', "Hi. | | -"]
    header, *body = (f"{edge} {row} {edge}" for row in rows)
    (stream,) = read("t.md", "\n".join(["```", header, rule, *body, rule, "```"]))
    assert stream.chunks == (
        Chunk('"Dune" is long.', (Fact("What is long?", "Dune"),)),
        Chunk("Hi."),
    )


def test_size_limits(read, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(stream_files.MAX_STREAM_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_streams(tmp_path / "huge.csv")
    monkeypatch.setattr(stream_files, "MAX_CHUNKS", 2)
    assert len(read("t.jsonl", '{"text": "a"}\n' * 2)[0].chunks) == 2
    with pytest.raises(InputError, match="limit of 2 lines"):
        read("t.jsonl", '{"text": "a"}\n' * 3)
