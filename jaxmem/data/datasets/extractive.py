"""What data sets share whose answers are spans of their text."""

import functools
from collections.abc import Iterable, Sequence

from jaxmem.data.datasets.dataset import Entry
from jaxmem.data.datasets.passages import Cited, Passage, build_stream
from jaxmem.data.stream import Fact
from jaxmem.errors import InputError
from jaxmem.text.normalizing import one_line
from jaxmem.text.words import UNKNOWN


def fact_of(id_: str, question: str, answers: Iterable[str]) -> Fact:
    """A question with its references. With none, the text does not answer it."""
    if not (distinct := list(dict.fromkeys(map(one_line, answers)))):
        return Fact(one_line(question), UNKNOWN, "absent", id=id_)
    return Fact(one_line(question), distinct[0], id=id_, other_answers=tuple(distinct[1:]))


def entry_of(
    name: str, passages: Sequence[Passage], questions: Sequence[Cited], chunk_words: int
) -> Entry:
    categories: dict[str, str] = {}
    for fact, *_ in questions:
        if fact.id in categories:
            raise InputError(f"{name} has the question {fact.id!r} more than once")
        categories[fact.id] = "unanswerable" if fact.kind == "absent" else "answerable"
    build = functools.partial(build_stream, name, passages, questions, chunk_words)
    return Entry(build, categories)
