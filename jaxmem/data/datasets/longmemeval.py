"""LongMemEval: one stream for each question, which sits at its last evidence turn."""

import datetime
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.datasets.dataset import Entry, Loaded, Notes
from jaxmem.data.datasets.download import Download, hub_url, locate
from jaxmem.data.datasets.indexing import IndexedFile
from jaxmem.data.datasets.passages import Cited, Passage, build_stream, written_date
from jaxmem.data.formats.records import Record, read_records
from jaxmem.data.stream import Fact, Stream
from jaxmem.errors import InputError, unknown_name
from jaxmem.text.words import UNKNOWN

CREDIT = "LongMemEval, Wu et al. (2025), MIT"
VARIANTS = {
    "oracle": "longmemeval_oracle.json",
    "s": "longmemeval_s_cleaned.json",
    "m": "longmemeval_m_cleaned.json",
}
_DATE_FORMAT = "%Y/%m/%d (%a) %H:%M"


class Turn(NamedTuple):
    role: str
    content: str
    has_answer: bool


class Session(NamedTuple):
    """`id` may repeat within a history, and gives the evidence away: never show it to a model."""

    id: str
    time: datetime.datetime
    turns: list[Turn]


class Instance(NamedTuple):
    """A question with its own history, whose sessions are in order of time."""

    id: str
    question_type: str
    question: str
    time: datetime.datetime
    answer: str
    answer_session_ids: list[str]
    sessions: list[Session]
    was_unsorted: bool


def downloads(variant: str = "oracle") -> list[Download]:
    if variant not in VARIANTS:
        raise unknown_name("variant", variant, VARIANTS)
    name = VARIANTS[variant]
    return [Download(hub_url(f"xiaowu0162/longmemeval-cleaned/resolve/main/{name}"), name)]


def load(path: Path, chunk_words: int, notes: Notes, variant: str | None = None) -> Loaded:
    if variant and not path.is_dir():
        raise InputError(f"a variant is chosen from a folder, and {path} is a file")
    names = [downloads(variant)[0].target] if variant else VARIANTS.values()
    instances = IndexedFile(read_instances, path := locate(path, *names, any_name=not variant))
    entries = []
    for number, instance in enumerate(instances.scan()):
        turns = [turn for session in instance.sessions for turn in session.turns]
        if (blank := sum(not turn.content.strip() for turn in turns)) == len(turns):
            raise InputError(f"{path}, item {number + 1}: the history has no text")
        notes["skipped_blank_turns"] += blank
        notes["histories_put_in_order"] += instance.was_unsorted
        notes["questions_without_evidence_turn"] += not any(turn.has_answer for turn in turns)
        build = functools.partial(_stream, instances, number, chunk_words)
        entries.append(Entry(build, {instance.id: instance.question_type}))
    return Loaded(entries, {"files": [path.name]})


def read_instances(path: Path) -> Iterator[Instance]:
    """With one in memory at a time."""
    for record in read_records(path):
        listed = list(_sessions(record))
        sessions = sorted(listed, key=lambda session: session.time)
        yield Instance(
            id=record.text("question_id"),
            question_type=record.text("question_type"),
            question=record.text("question"),
            time=record.parse_time(record.text("question_date"), _DATE_FORMAT),
            answer=record.text("answer"),
            answer_session_ids=record.texts("answer_session_ids"),
            sessions=sessions,
            was_unsorted=sessions != listed,
        )


def _sessions(record: Record) -> Iterator[Session]:
    ids, dates = record.texts("haystack_session_ids"), record.texts("haystack_dates")
    sessions = record.lists("haystack_sessions")
    if not len(ids) == len(dates) == len(sessions):
        raise record.error(
            f"the haystack has {len(ids)} ids, {len(dates)} dates and {len(sessions)} sessions"
        )
    for id_, date, turns in zip(ids, dates, sessions, strict=True):
        yield Session(id_, record.parse_time(date, _DATE_FORMAT), list(map(_turn, turns)))


def _turn(record: Record) -> Turn:
    return Turn(record.text("role"), record.text("content"), bool(record.fields.get("has_answer")))


def _stream(instances: IndexedFile[Instance], number: int, chunk_words: int) -> Stream:
    instance = instances[number]
    passages: list[Passage] = []
    marked, in_evidence_sessions = [], []
    for session in instance.sessions:
        for turn in session.turns:
            if turn.has_answer:
                marked.append(len(passages))
            if session.id in instance.answer_session_ids:
                in_evidence_sessions.append(len(passages))
            heading = f"({written_date(session.time)}) {turn.role.capitalize()}:"
            passages.append(Passage(turn.content, heading))
    # As upstream, the reader is told the date: "how many days ago" has no answer without it.
    question = f"{instance.question.strip()} (Today is {written_date(instance.time)}.)"
    if instance.id.endswith("_abs"):
        fact = Fact(question, UNKNOWN, "absent", tags=("abstention",), id=instance.id)
    else:
        fact = Fact(question, instance.answer, instance.question_type, id=instance.id)
    cited = Cited(fact, marked or in_evidence_sessions)
    return build_stream(instance.id, passages, [cited], chunk_words)
