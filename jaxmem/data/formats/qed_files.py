"""The examples of a QED file (Lamm et al., 2020; its text is CC BY-SA 3.0)."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.formats.records import Record, read_record_lines
from jaxmem.data.formats.squad_files import Answer


class Example(NamedTuple):
    """Each of `answers` is one annotator's, who may have marked several spans."""

    id: str | None
    title: str
    paragraph: str
    question: str
    answers: tuple[tuple[Answer, ...], ...]


def read_qed(path: Path) -> Iterator[Example]:
    """The examples of a JSON Lines file, gzipped or not."""
    for record in read_record_lines(path):
        yield Example(
            record.optional_text("example_id"),
            record.text("title_text"),
            record.filled("paragraph_text"),
            record.filled("question_text"),
            _answers(record),
        )


def _answers(record: Record) -> tuple[tuple[Answer, ...], ...]:
    answers = []
    for number, spans in enumerate(record.get("original_nq_answers", list), 1):
        place = f"{record.place}, original_nq_answers item {number}"
        marked = Record({"spans": spans}, place).children("spans")
        answers.append(tuple(Answer(s.filled("string"), s.position("start")) for s in marked))
    if not any(answers):
        raise record.error("'original_nq_answers' is empty")
    return tuple(filter(None, answers))
