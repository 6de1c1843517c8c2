"""A few passages with their questions, before they have a place in a stream."""

import dataclasses
from collections.abc import Sequence

from jaxmem.data.synthetic.lexicon import without_article
from jaxmem.text.words import UNKNOWN

OPEN, CLOSE = "\x02", "\x03"


def marked(value: str) -> str:
    """The value with marks around its answer, which survive any later change of wording."""
    answer = without_article(value)
    return f"{value[: -len(answer)]}{OPEN}{answer}{CLOSE}"


def unmarked(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")


@dataclasses.dataclass(eq=False)
class Sentence:
    """Text that can be evidence. It marks one value at most."""

    text: str


Passage = list[Sentence | str]
"""The pieces of one chunk."""


@dataclasses.dataclass(frozen=True)
class Question:
    """Without an `answer`, it is what the last source marks, or all of them if `several`."""

    text: str
    sources: tuple[Sentence, ...]
    tag: str
    kind: str
    answer: str


@dataclasses.dataclass
class Scene:
    """Its runs keep their order in a stream, and nothing comes between the passages of a run."""

    runs: list[list[Passage]] = dataclasses.field(default_factory=list)
    questions: list[Question] = dataclasses.field(default_factory=list)

    def write(self, *passages: Passage) -> None:
        self.runs.append(list(passages))

    def ask(
        self, text: str, sources: Sequence[Sentence], tag: str, kind: str = "once", answer: str = ""
    ) -> None:
        self.questions.append(Question(text, tuple(sources), tag, kind, answer))

    def ask_absent(self, text: str, near_misses: Sequence[Sentence], tag: str) -> None:
        self.ask(text, near_misses, tag, "absent", UNKNOWN)


def joined(parts: Sequence[Sentence | str | Passage], separator: str) -> Passage:
    passage: Passage = []
    for part in parts:
        passage += [separator, *(part if isinstance(part, list) else [part])]
    return passage[1:]
