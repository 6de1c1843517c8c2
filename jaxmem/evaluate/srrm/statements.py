"""Statements that people wrote, each with one question, as SRRM lists them."""

from collections.abc import Iterable, Iterator

from jaxmem.data.datasets.dataset import Dataset
from jaxmem.data.stream import Chunk, Fact, Stream
from jaxmem.text.sentences import split_sentences
from jaxmem.text.words import UNKNOWN, find, words


def statements(streams: Iterable[Stream]) -> list[Chunk]:
    """Chunks of one fact each, in order. No two share their text or their question.

    Of a data set, a statement is a sentence that has an answer which its chunk has nowhere else.
    Of other streams, it is a whole chunk. The last statement of a question is the one that holds.
    """
    found = _sentences if isinstance(streams, Dataset) else _whole
    by_question: dict[tuple[str, ...], Chunk] = {}
    for chunk in (chunk for stream in streams for chunk in stream.chunks):
        for text, fact in found(chunk):
            if fact.asked and words(fact.answer) != [UNKNOWN] and words(text):
                by_question.pop(question := tuple(words(fact.question)), None)
                by_question[question] = Chunk(text, (fact,))
    by_text: dict[tuple[str, ...], Chunk] = {}
    for statement in by_question.values():
        by_text.setdefault(tuple(words(statement.text)), statement)
    return list(by_text.values())


def _whole(chunk: Chunk) -> Iterator[tuple[str, Fact]]:
    return ((chunk.text, fact) for fact in chunk.facts)


def _sentences(chunk: Chunk) -> Iterator[tuple[str, Fact]]:
    sentences = {sentence: words(sentence) for sentence in split_sentences(chunk.text)}
    for fact in (fact for fact in chunk.facts if len(fact.evidence) == 1):
        answer = words(fact.answer)
        having = [text for text, said in sentences.items() if find(answer, said)]
        # A lone bracket marks a piece of a sentence, cut at an abbreviation as in "(d. 1400)".
        if len(having) == 1 and having[0].count("(") == having[0].count(")"):
            yield having[0], fact
