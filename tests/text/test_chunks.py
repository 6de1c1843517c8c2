"""Packing sentences into chunks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.data import split_text
from jaxmem.errors import InputError


def count_words(text):
    return len(text.split())


@pytest.mark.parametrize(
    "opening", ["He's", "She’s", "It's", "They're", "He'd", "She'll", "Hers is"]
)
def test_a_contracted_pronoun_refers_back(opening):
    text = f"Ada came. {opening} late."
    assert split_text(text, count_words, target=1, limit=9) == [text]


def test_an_empty_it_does_not():
    assert len(split_text("Ada came. It's Bo who left.", count_words, target=1, limit=9)) == 2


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
