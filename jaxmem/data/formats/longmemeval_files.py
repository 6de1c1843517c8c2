"""The records of LongMemEval's oracle, S and M files (Wu et al., ICLR 2025; MIT)."""

import dataclasses
import datetime
from collections.abc import Iterator
from pathlib import Path

from jaxmem.data.formats.records import Record, read_records

_DATE_FORMAT = "%Y/%m/%d (%a) %H:%M"


@dataclasses.dataclass(frozen=True)
class Turn:
    role: str
    content: str
    has_answer: bool


@dataclasses.dataclass(frozen=True)
class Session:
    """`id` may repeat within a history, and gives the evidence away: never show it to a model."""

    id: str
    time: datetime.datetime
    turns: tuple[Turn, ...]


@dataclasses.dataclass(frozen=True)
class Instance:
    """A question with its own history, whose sessions are in order of time."""

    id: str
    question_type: str
    question: str
    time: datetime.datetime
    answer: str
    answer_session_ids: tuple[str, ...]
    sessions: tuple[Session, ...]
    was_unsorted: bool = False

    @property
    def is_abstention(self) -> bool:
        """Whether the right reply is that the history does not say."""
        return self.id.endswith("_abs")


def read_longmemeval(path: Path) -> Iterator[Instance]:
    """The instances of a file, gzipped or not, with one in memory at a time."""
    for record in read_records(path):
        listed = list(_sessions(record))
        sessions = sorted(listed, key=lambda session: session.time)
        yield Instance(
            id=record.text("question_id"),
            question_type=record.text("question_type"),
            question=record.text("question"),
            time=record.parse_time(record.text("question_date"), _DATE_FORMAT),
            answer=record.text("answer"),
            answer_session_ids=tuple(record.texts("answer_session_ids")),
            sessions=tuple(sessions),
            was_unsorted=sessions != listed,
        )


def _sessions(record: Record) -> Iterator[Session]:
    ids, dates = record.texts("haystack_session_ids"), record.texts("haystack_dates")
    sessions = record.get("haystack_sessions", list)
    if not len(ids) == len(dates) == len(sessions):
        raise record.error(
            f"the haystack has {len(ids)} ids, {len(dates)} dates and {len(sessions)} sessions"
        )
    for number, (id_, date, turns) in enumerate(zip(ids, dates, sessions, strict=True), 1):
        session = Record({"turns": turns}, f"{record.place}, session {number}")
        time = session.parse_time(date, _DATE_FORMAT)
        yield Session(id_, time, tuple(map(_turn, session.children("turns"))))


def _turn(record: Record) -> Turn:
    return Turn(record.text("role"), record.text("content"), bool(record.fields.get("has_answer")))
