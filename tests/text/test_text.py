"""Decoding text files, and cutting text into sentences and chunks."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.data import decode_text, read_prose, read_text, split_sentences, split_text
from jaxmem.errors import InputError

TEXT = "Zoë’s café costs €5.\nIt is shut.\n"


def count_words(text):
    return len(text.split())


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings(encoding, newline):
    assert decode_text(TEXT.replace("\n", newline).encode(encoding), "notes") == TEXT


def test_terminal_colours_are_dropped():
    assert decode_text(b"\x1b[1;32mok\x1b[0m", "log") == "ok"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "binary"),
        (gzip.compress(b"hello", mtime=0), "binary"),
        (b"%PDF-1.7 text", "PDF"),
        (b"PK\x03\x04", "Office"),
        ("ok\nПривет, мир".encode("cp1251"), "line 2: not UTF-8"),
        ("東京に住んでいます".encode("shift_jis"), "not UTF-8"),
        ("déjà vu, café".encode()[:-1], "not UTF-8"),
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


@pytest.mark.parametrize(
    ("separator", "sentences"),
    [
        (" ", ["Kestrel uses Python 3.11.", "Dr. Wu met J. R. Hale at 3 p.m. on Friday.", "Why?"]),
        (" ", ["See No. 5, e.g. Oslo.", "12 people came.", "We chose plan B.", "It worked."]),
        (" ", ["“Stop!” she said.", "“Why?”", "He left (at last).", "Fine."]),
        (" ", ["The cache is full.", "db-01 is down.", "iPhones are banned."]),
        (" ", ["my dentist is ann.", "my cat is tom."]),
        ("\n", ["Ann lives in Oslo", "Bob lives in Rome", "db-01 listens on port 80"]),
        ("\n", ["my dentist is Ann", "my cat is Tom"]),
        ("\n", ["Shopping:", "- eggs", "- milk", "1. Pay Ann.", "2. Call Bob."]),
        (
            "\n",
            [
                "The quarterly planning meeting will be held in the Aurora Room",
                "Marta Okonkwo keeps her spare key under the blue flowerpot",
                "The staging database listens on port 5433 since last week",
            ],
        ),
        ("", ["東京に住んでいます。", "「猫が好きですか？」", "はい！"]),
    ],
)
def test_sentence_ends(separator, sentences):
    assert split_sentences(separator.join(sentences)) == sentences


def test_a_sentence_stays_with_the_name_that_its_pronoun_needs():
    text = "Ada came. She sang. Her dog howled. It was Bo who left. He ran and ran and ran."
    assert split_text(text, count_words, target=1, limit=7) == [
        "Ada came. She sang. Her dog howled.",
        "It was Bo who left.",
        "He ran and ran and ran.",
    ]


def test_chunks_are_whole_sentences_up_to_the_target():
    text = "One two three. Four five.\n\nSix  seven eight nine ten eleven twelve. End."
    assert split_text(text, count_words, target=5, limit=8) == [
        "One two three. Four five.",
        "Six seven eight nine ten eleven twelve.",
        "End.",
    ]


def test_a_long_sentence_is_cut_after_a_clause():
    chunks = split_text("aa bb cc dd, ee ff gg hh ii", count_words, target=5, limit=6)
    assert chunks == ["aa bb cc dd,", "ee ff gg hh ii"]


def test_no_space_is_invented_in_chinese():
    assert split_text("你好。再见。", len, target=9, limit=9) == ["你好。再见。"]


@given(
    text=st.text('aB3 .,?\n"。東-', max_size=200) | st.text(max_size=60),
    target=st.integers(1, 20),
    slack=st.integers(0, 20),
    count_tokens=st.sampled_from([len, count_words, lambda text: len(text) ** 2 // 9 + 1]),
)
def test_chunks_lose_nothing_and_keep_to_the_limit(text, target, slack, count_tokens):
    chunks = split_text(text, count_tokens, target, target + slack)
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert all(chunk and count_tokens(chunk) <= target + slack for chunk in chunks)


@pytest.mark.parametrize("unit", ["x", "word ", "One more. ", "line\n", "."])
def test_the_text_counted_grows_linearly(unit):
    def counted(repeats):
        lengths = []
        split_text(unit * repeats, lambda text: lengths.append(len(text)) or len(text), 16, 32)
        return sum(lengths)

    assert counted(16_000) < 5 * counted(4_000)


def test_impossible_sizes_are_refused():
    with pytest.raises(InputError, match="target <= limit"):
        split_text("a", len, 5, 4)
    with pytest.raises(InputError, match="alone is over"):
        split_text("a🙂", lambda text: len(text.encode()), 2, 2)
