"""LongMemEval: one stream for each question, which sits at its last evidence turn."""

import collections
import functools
from pathlib import Path

from jaxmem.data.datasets.dataset import Contents, Entry
from jaxmem.data.datasets.passages import Cited, Passage, build_stream, written_date
from jaxmem.data.datasets.rereading import Rereader
from jaxmem.data.formats.longmemeval_files import Instance, read_longmemeval
from jaxmem.data.stream import Fact, Stream
from jaxmem.errors import InputError
from jaxmem.text.words import UNKNOWN


def load_longmemeval(path: Path, chunk_words: int) -> Contents:
    instances = Rereader(read_longmemeval, path)
    notes: collections.Counter[str] = collections.Counter()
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
    return Contents(entries, notes, {"files": [path.name]})


def _stream(instances: Rereader[Instance], number: int, chunk_words: int) -> Stream:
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
    if instance.is_abstention:
        fact = Fact(question, UNKNOWN, "absent", tags=("abstention",), id=instance.id)
    else:
        fact = Fact(question, instance.answer, instance.question_type, id=instance.id)
    cited = Cited(fact, marked or in_evidence_sessions)
    return build_stream(instance.id, passages, [cited], chunk_words)
