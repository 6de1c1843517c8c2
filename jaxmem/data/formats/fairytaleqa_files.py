"""The story and question files of FairytaleQA (Xu et al., ACL 2022; Apache-2.0), as they stand."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.formats.records import Record, read_table

_QUESTION_COLUMNS = ("question_id", "cor_section", "attribute1", "question", "answer1")
_NUMBERS = re.compile(r"\d{1,9}(?: ?, ?\d{1,9})*")


class Section(NamedTuple):
    """`number` may repeat within a story."""

    number: int
    text: str


class Question(NamedTuple):
    """One question about a story.

    Attributes:
        id: May repeat within a story.
        answers: The first annotator's, then the second's if there is one.
        explicitness: `explicit` or `implicit`, by the first annotator.
        scope: `local` or `summary`.
    """

    id: str
    text: str
    answers: tuple[str, ...]
    sections: tuple[int, ...]
    attribute: str
    explicitness: str
    scope: str


def read_sections(path: Path) -> Iterator[Section]:
    for row in read_table(path, ("section", "text")):
        yield Section(_numbers(row, "section")[0], row.text("text"))


def read_questions(path: Path) -> Iterator[Question]:
    for row in read_table(path, _QUESTION_COLUMNS):
        cells = {name: " ".join(cell.split()) for name, cell in row.fields.items()}
        if empty := [name for name in ("question", "answer1") if not cells[name]]:
            raise row.error(f"{empty[0]!r} is empty")
        yield Question(
            id=cells["question_id"],
            text=cells["question"],
            answers=tuple(filter(None, (cells["answer1"], cells.get("answer4")))),
            sections=_numbers(row, "cor_section"),
            attribute=cells["attribute1"].lower(),
            explicitness=cells.get("ex-or-im1", "").lower(),
            scope=cells.get("local-or-sum", "").lower(),
        )


def _numbers(row: Record, column: str) -> tuple[int, ...]:
    if not _NUMBERS.fullmatch(cell := " ".join(row.text(column).split())):
        raise row.error(f"{column!r} must hold section numbers, not {cell!r:.60}")
    return tuple(map(int, cell.split(",")))
