"""The dialogues of a Molweni reading comprehension file (Li et al., 2020; Apache-2.0)."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.formats.records import Record, read_record
from jaxmem.data.formats.squad_files import Question, parse_question
from jaxmem.text.normalizing import normalize


class Turn(NamedTuple):
    speaker: str
    text: str


class Dialogue(NamedTuple):
    """Answers are in lower case. Their starts count along `speaker: text`, turns a space apart."""

    turns: tuple[Turn, ...]
    questions: tuple[Question, ...]


def read_molweni(path: Path) -> Iterator[Dialogue]:
    """The dialogues of a file, gzipped or not."""
    return map(_dialogue, read_record(path).child("data").children("dialogues"))


def _dialogue(record: Record) -> Dialogue:
    turns = tuple(Turn(edu.filled("speaker"), edu.text("text")) for edu in record.children("edus"))
    if not any(normalize(turn.text) for turn in turns):
        raise record.error("'edus' has no text")
    return Dialogue(turns, tuple(map(parse_question, record.children("qas"))))
