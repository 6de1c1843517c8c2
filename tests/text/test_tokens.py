"""The road from text to tokens."""

import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from jaxmem.text.normalizing import one_line, span_in_one_line
from jaxmem.text.tokens import Chunker, tokenize


class Characters:
    """A token for each character."""

    def __init__(self):
        self.seen = []

    def encode_with_offsets(self, texts):
        self.seen += texts
        return [([*map(ord, text)], [(i, i + 1) for i in range(len(text))]) for text in texts]


def test_each_sentence_is_tokenized_once():
    tokenizer = Characters()
    found = list(Chunker(tokenizer, 40).sentences("Ann  came. She's late. Bo left\n\nCy stayed!"))
    assert tokenizer.seen == [" Ann came. She's late.", " Bo left.", " Cy stayed!"]
    assert ["".join(map(chr, tokens.ids)) for tokens in found] == tokenizer.seen


def test_statements_and_questions_are_normalised():
    typed = unicodedata.normalize("NFD", "\ufeffZoë\xa0is in Má\u200blaga")
    chunker = Chunker(Characters(), 40)
    assert tokenize(Characters(), typed).text == "Zoë is in Málaga"
    for pieces in (chunker.pieces(typed), chunker.sentences(typed)):
        assert [piece.text for piece in pieces] == ["Zoë is in Málaga."]


def test_a_long_chunk_is_cut_at_its_lines():
    pieces = Chunker(Characters(), 20).pieces("the code is 7391\nthe gate is 2468")
    assert [(p.start, p.text) for p in pieces] == [
        (0, "the code is 7391."),
        (17, "the gate is 2468."),
    ]


def test_a_line_without_spaces_is_tokenized_only_a_few_times():
    tokenizer, line = Characters(), "".join(map(str, range(40_000)))
    assert "".join(x.text for x in Chunker(tokenizer, 128, closes=False).pieces(line)) == line
    assert sum(map(len, tokenizer.seen)) < 3 * len(line)


def test_a_run_of_marks_is_broken_so_that_sorting_it_is_quick():
    runs = one_line("x" + "\u0316\u0301" * 500).split("\u034f")
    assert max(map(len, runs)) == 31 and sum(map(len, runs)) == 1001


def test_code_keeps_its_spacing():
    assert Chunker(Characters(), 20).pieces("  a  = 1;", verbatim=True)[0].text == "  a  = 1;"


texts = st.text("aB3 .,\n\t。東e\u0301\u200b\xa0", max_size=120)


@given(texts, st.integers(4, 30))
def test_pieces_keep_to_the_limit_and_know_their_place(text, limit):
    line, pieces = one_line(text), Chunker(Characters(), limit).pieces(text)
    ends = [piece.start for piece in pieces[1:]] + [len(line)]
    assert pieces[0].start == 0
    for piece, end in zip(pieces, ends, strict=True):
        assert len(piece.ids) <= limit
        assert piece.text in (part := line[piece.start : end].rstrip(), f"{part}.")


@given(texts, texts)
def test_a_span_follows_its_words(before, after):
    text = f"{before}Zoe\u0301  Wu {after}"
    start, end = span_in_one_line(text, len(before), len(before) + 8)
    assert one_line(text)[start:end] == "Zoé Wu"
