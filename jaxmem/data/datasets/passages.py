"""Makes a stream from passages of text and from questions that cite them."""

import dataclasses
import datetime
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jaxmem.data.datasets.dataset import Entry
from jaxmem.data.evidence import find_answer
from jaxmem.data.stream import UNPLACED, Chunk, Evidence, Fact, Stream
from jaxmem.errors import InputError
from jaxmem.text.chunks import split_text
from jaxmem.text.normalizing import one_line
from jaxmem.text.words import UNKNOWN


class Passage(NamedTuple):
    """A section or a turn. `heading`, such as a date and a speaker, opens each of its chunks."""

    text: str
    heading: str = ""


class Cited(NamedTuple):
    """A fact, with the indices of the passages that it depends on.

    Attributes:
        span: Where its one passage has the answer, once its words are one space apart.
            Negative positions reach back into the heading, for an answer that is the speaker.
    """

    fact: Fact
    passages: Sequence[int]
    span: tuple[int, int] | None = None


def written_date(time: datetime.datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def count_words(text: str) -> int:
    return len(text.split())


def split_words(text: str, limit: int) -> list[str]:
    """Chunks of whole sentences with at most `limit` words, one space apart."""
    return split_text(text, count_words, limit, limit)


def fact_of(id_: str, question: str, answers: Iterable[str]) -> Fact:
    """A question with its references. With none, the text does not answer it."""
    if not (distinct := list(dict.fromkeys(map(one_line, answers)))):
        return Fact(one_line(question), UNKNOWN, "absent", id=id_)
    return Fact(one_line(question), distinct[0], id=id_, other_answers=tuple(distinct[1:]))


def _answerable(fact: Fact) -> str:
    return "unanswerable" if fact.kind == "absent" else "answerable"


def entry_of(
    name: str,
    passages: Sequence[Passage],
    questions: Sequence[Cited],
    chunk_words: int,
    category: Callable[[Fact], str] = _answerable,
) -> Entry:
    categories: dict[str, str] = {}
    for fact, *_ in questions:
        if fact.id in categories:
            raise InputError(f"{name} has the question {fact.id!r} more than once")
        categories[fact.id] = category(fact)
    build = functools.partial(build_stream, name, passages, questions, chunk_words)
    return Entry(build, categories)


def build_stream(
    name: str, passages: Sequence[Passage], questions: Iterable[Cited], chunk_words: int
) -> Stream:
    """A stream in which no chunk crosses the end of a passage.

    A fact sits in the last passage that it cites: on the chunk that holds its answer word for
    word, or else on the last. One that cites nothing is tagged `UNPLACED`.
    """
    texts: list[str] = []
    extents: list[list[Evidence]] = []  # The text of each passage, without its headings.
    for text, heading in passages:
        opening = "".join(f"{word} " for word in heading.split())
        extents.append([])
        for piece in split_words(text, max(chunk_words - count_words(opening), 1)):
            extents[-1].append(Evidence(len(texts), len(opening), len(opening + piece)))
            texts.append(opening + piece)
    facts: list[list[Fact]] = [[] for _ in texts]
    for fact, indices, given in questions:
        if not (cited := [extents[index] for index in sorted(set(indices)) if extents[index]]):
            facts[-1].append(dataclasses.replace(fact, tags=(*fact.tags, UNPLACED)))
            continue
        span = given and _within(passages[indices[0]].text, texts, cited[0], *given)
        span = span or find_answer(fact, texts, [extent for each in cited for extent in each])
        in_last = span and span.chunk >= cited[-1][0].chunk
        position = span.chunk if span and in_last else cited[-1][-1].chunk
        facts[position].append(dataclasses.replace(fact, evidence=(span,) if span else ()))
    return Stream(name, tuple(map(Chunk, texts, map(tuple, facts))))


def _within(
    passage: str, texts: Sequence[str], extents: Iterable[Evidence], start: int, end: int
) -> Evidence | None:
    """A span of a passage as one of a chunk, unless it crosses two."""
    line, at = " ".join(passage.split()), 0
    for chunk, low, high in extents:
        at = line.index(texts[chunk][low:high], at)
        if (at or -low) <= start < end <= at + high - low:
            return Evidence(chunk, low + start - at, low + end - at)
        at += high - low
    return None
