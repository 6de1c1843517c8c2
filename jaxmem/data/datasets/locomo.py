"""LoCoMo: one stream for each conversation, with each question at its last evidence turn.

The file's summaries and observations are derived from the dialogue, and are left out.
"""

import datetime
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.datasets.dataset import Entry, Loaded, Notes
from jaxmem.data.datasets.download import Download, locate
from jaxmem.data.datasets.passages import Cited, Passage, entry_of, written_date
from jaxmem.data.formats.records import Record, read_records
from jaxmem.data.stream import Fact
from jaxmem.text.words import UNKNOWN

CREDIT = "LoCoMo, Maharana et al. (2024), CC BY-NC 4.0: non-commercial use only"
_COMMIT = "3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376"
_FILE = Download(
    f"https://github.com/snap-research/locomo/raw/{_COMMIT}/data/locomo10.json",
    "locomo10.json",
    "79fa87e90f04081343b8c8debecb80a9a6842b76a7aa537dc9fdf651ea698ff4",
)
_CATEGORIES = ("multi_hop", "temporal_reasoning", "open_domain", "single_hop", "adversarial")
_DATE_FORMAT = "%I:%M %p on %d %B, %Y"
_TURN_ID = re.compile(r"D:?0*(\d+):0*(\d+)")


class Turn(NamedTuple):
    """Turn `number` of its `session`, both from 1. `caption` describes a picture."""

    id: str
    session: int
    number: int
    time: datetime.datetime
    speaker: str
    text: str
    caption: str | None


class Question(NamedTuple):
    """`evidence` has ids of turns, of which a few are malformed, repeated or name no turn."""

    text: str
    category: str
    answer: str | None
    evidence: list[str]


def downloads() -> list[Download]:
    return [_FILE]


def load(path: Path, chunk_words: int, notes: Notes) -> Loaded:
    conversations = read_records(path := locate(path, _FILE.target))
    return Loaded([_entry(x, chunk_words, notes) for x in conversations], {"files": [path.name]})


def category_of(fact: Fact) -> str:
    return "adversarial" if fact.kind == "absent" else fact.kind


def turns(conversation: Record) -> Iterator[Turn]:
    """In order of their sessions."""
    dialogue = conversation.child("conversation")
    keys = (re.fullmatch(r"session_(\d+)", key) for key in dialogue.fields)
    for session in sorted(int(key[1]) for key in keys if key):
        time = dialogue.parse_time(dialogue.text(f"session_{session}_date_time"), _DATE_FORMAT)
        for number, turn in enumerate(dialogue.children(f"session_{session}"), 1):
            said = turn.text("speaker"), turn.text("text"), turn.optional_text("blip_caption")
            yield Turn(turn.text("dia_id"), session, number, time, *said)


def questions(conversation: Record) -> Iterator[Question]:
    for asked in conversation.children("qa"):
        if not 1 <= (number := asked.get("category", int)) <= len(_CATEGORIES):
            raise asked.error(f"'category' must be 1 to 5, not {number}")
        answer, evidence = asked.optional_text("answer"), asked.texts("evidence")
        yield Question(asked.text("question"), _CATEGORIES[number - 1], answer, evidence)


def _entry(conversation: Record, chunk_words: int, notes: Notes) -> Entry:
    name, passages, indices = conversation.text("sample_id"), [], {}
    for index, turn in enumerate(turns(conversation)):
        picture = f" [shares {turn.caption}]" if turn.caption else ""
        heading = f"({written_date(turn.time)}) {turn.speaker}:"
        passages.append(Passage(turn.text + picture, heading))
        indices[turn.id] = index
    if not any(passage.text.strip() for passage in passages):
        raise conversation.error(f"conversation {name} has no turns")
    cited = []
    for number, question in enumerate(questions(conversation)):
        adversarial = question.category == "adversarial"
        if not (answer := UNKNOWN if adversarial else question.answer) or not question.text.strip():
            notes["skipped_blank_questions"] += 1
            continue
        kind = "absent" if adversarial else question.category
        fact = Fact(question.text.strip(), answer, kind, id=f"{name}/{number}")
        cited.append(Cited(fact, _cited_turns(question, indices, notes)))
    return entry_of(name, passages, cited, chunk_words, category_of)


def _cited_turns(question: Question, indices: Mapping[str, int], notes: Notes) -> list[int]:
    ids = []
    for entry in question.evidence:
        # An entry may list several turns, pad a number or have a colon too many.
        named = [entry] if entry in indices else [f"D{s}:{t}" for s, t in _TURN_ID.findall(entry)]
        known = [id_ for id_ in named if id_ in indices]
        notes["evidence_repaired"] += bool(known) and known != [entry]
        notes["evidence_dropped"] += not known
        ids += known
    notes["questions_without_evidence"] += not ids
    return [indices[id_] for id_ in ids]
