"""LoCoMo: one stream for each conversation, with each question at its last evidence turn."""

import collections
import functools
import re
from collections.abc import Mapping
from pathlib import Path

from jaxmem.data.datasets.dataset import Contents, Entry
from jaxmem.data.datasets.passages import Cited, Passage, build_stream, written_date
from jaxmem.data.formats.locomo_files import Conversation, Question, read_locomo
from jaxmem.data.stream import Fact
from jaxmem.errors import InputError
from jaxmem.text.words import UNKNOWN

_TURN_ID = re.compile(r"D:?0*(\d+):0*(\d+)")


def load_locomo(path: Path, chunk_words: int) -> Contents:
    notes: collections.Counter[str] = collections.Counter()
    entries = [_entry(each, path, chunk_words, notes) for each in read_locomo(path)]
    return Contents(entries, notes, {"files": [path.name]})


def _entry(
    conversation: Conversation, path: Path, chunk_words: int, notes: collections.Counter[str]
) -> Entry:
    passages: list[Passage] = []
    indices = {}
    for session in conversation.sessions:
        for turn in session.turns:
            picture = f" [shares {turn.caption}]" if turn.caption else ""
            heading = f"({written_date(session.time)}) {turn.speaker}:"
            indices[turn.id] = len(passages)
            passages.append(Passage(turn.text + picture, heading))
    if not any(passage.text.strip() for passage in passages):
        raise InputError(f"{path}: conversation {conversation.id} has no turns")
    questions, categories = [], {}
    for number, question in enumerate(conversation.questions):
        adversarial = question.category == "adversarial"
        if not (answer := UNKNOWN if adversarial else question.answer) or not question.text.strip():
            notes["skipped_blank_questions"] += 1
            continue
        kind = "absent" if adversarial else question.category
        fact = Fact(question.text.strip(), answer, kind, id=f"{conversation.id}/{number}")
        questions.append(Cited(fact, _cited_turns(question, indices, notes)))
        categories[fact.id] = question.category
    build = functools.partial(build_stream, conversation.id, passages, questions, chunk_words)
    return Entry(build, categories)


def _cited_turns(
    question: Question, indices: Mapping[str, int], notes: collections.Counter[str]
) -> list[int]:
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
