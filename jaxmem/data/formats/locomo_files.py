"""The records of `locomo10.json` (Maharana et al., ACL 2024; CC BY-NC 4.0), as they stand.

The summaries and observations are derived from the dialogue, and are left out.
"""

import dataclasses
import datetime
import re
from collections.abc import Iterator
from pathlib import Path

from jaxmem.data.formats.records import Record, read_records

CATEGORIES = {
    1: "multi_hop",
    2: "temporal_reasoning",
    3: "open_domain",
    4: "single_hop",
    5: "adversarial",
}
_DATE_FORMAT = "%I:%M %p on %d %B, %Y"


@dataclasses.dataclass(frozen=True)
class Turn:
    """`id` is `D<session>:<turn>`, unique within a conversation; `caption` describes a picture."""

    id: str
    speaker: str
    text: str
    caption: str | None


@dataclasses.dataclass(frozen=True)
class Session:
    number: int
    time: datetime.datetime
    turns: tuple[Turn, ...]


@dataclasses.dataclass(frozen=True)
class Question:
    """One question about a conversation.

    Attributes:
        answer: None for most adversarial questions, whose `adversarial_answer` is the wrong one.
        evidence: Turn ids, unrepaired: a few are malformed, repeated or name no turn.
    """

    text: str
    category: str
    answer: str | None
    adversarial_answer: str | None
    evidence: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Conversation:
    id: str
    sessions: tuple[Session, ...]
    questions: tuple[Question, ...]


def read_locomo(path: Path) -> Iterator[Conversation]:
    """The conversations of a file, gzipped or not, each with its sessions in order."""
    for record in read_records(path):
        dialogue = record.child("conversation")
        numbers = [
            int(m[1]) for key in dialogue.fields if (m := re.fullmatch(r"session_(\d+)", key))
        ]
        yield Conversation(
            id=record.text("sample_id"),
            sessions=tuple(_session(dialogue, number) for number in sorted(numbers)),
            questions=tuple(map(_question, record.children("qa"))),
        )


def _session(dialogue: Record, number: int) -> Session:
    turns = tuple(
        Turn(
            turn.text("dia_id"),
            turn.text("speaker"),
            turn.text("text"),
            turn.optional_text("blip_caption"),
        )
        for turn in dialogue.children(f"session_{number}")
    )
    time = dialogue.parse_time(dialogue.text(f"session_{number}_date_time"), _DATE_FORMAT)
    return Session(number, time, turns)


def _question(record: Record) -> Question:
    category = record.get("category", int)
    if category not in CATEGORIES:
        raise record.error(f"'category' must be 1 to 5, not {category}")
    return Question(
        text=record.text("question"),
        category=CATEGORIES[category],
        answer=record.optional_text("answer"),
        adversarial_answer=record.optional_text("adversarial_answer"),
        evidence=tuple(record.texts("evidence")),
    )
