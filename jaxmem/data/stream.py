"""The one data type: a stream of chunks, with the facts that each chunk introduces."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

UNPLACED = "unplaced"
"""The tag of a fact whose evidence is not known. It sits on the last chunk, and has no age."""


class Evidence(NamedTuple):
    """Where a stream says something: characters `start:end` of chunk number `chunk`."""

    chunk: int
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Fact:
    """A question that can be answered once the chunk that carries it has been read.

    A later fact with the same question replaces this one, or restates it if the answer is the same.

    Attributes:
        kind: How reports group it: `once`, `stable`, `updated`, `multi_hop`, `cloze` (a blank in a
            sentence of prose), `absent` (never stated; the answer is `UNKNOWN`), or a user's own.
        subject: Whom or what it is about, where that is known.
        asked: False for a fact that is stated but not to be probed, such as a value that is about
            to be replaced.
        evidence: Where it is known, one span for each hop; the last is the answer itself.
        tags: Further groups to report it under, such as `answer_first` or `new_relation`.
        id: Its name in a data set, if it is one of that set's questions.
        other_answers: Further references for a data set's scorer, such as a second annotator's.
        relation: What it says of its subject, where that is known. Training teaches keys by it.
    """

    question: str
    answer: str
    kind: str = "once"
    subject: str = ""
    asked: bool = True
    evidence: tuple[Evidence, ...] = ()
    tags: tuple[str, ...] = ()
    id: str = ""
    other_answers: tuple[str, ...] = ()
    relation: str = ""


@dataclasses.dataclass(frozen=True)
class Chunk:
    """The text of one update."""

    text: str
    facts: tuple[Fact, ...] = ()


@dataclasses.dataclass(frozen=True)
class Stream:
    """Chunks that share one state. `chunks` may be lazy, but can be iterated more than once."""

    name: str
    chunks: Iterable[Chunk]
