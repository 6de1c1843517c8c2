"""LMEB's LoCoMo and LongMemEval, rebuilt from those benchmarks' own files.

LMEB does not document how it made them. The LoCoMo recipe is inferred, and gives the published
counts and BM25 scores. A LongMemEval session is its user turns, as in that benchmark's own
retrieval task.
"""

import collections
import datetime
import re
from pathlib import Path

from jaxmem.data.datasets import locomo, longmemeval
from jaxmem.data.formats.records import read_records
from jaxmem.errors import InputError
from jaxmem.retrieval.collection import Collection, CollectionFiles, Document, Subset, assemble


def original_source(path: Path) -> CollectionFiles:
    """Tells the two kinds of file apart by their first record."""
    fields = next((record.fields for record in read_records(path)), {})
    if {"conversation", "qa"} & fields.keys():
        return CollectionFiles("LoCoMo", "dialogue", "converted", [path], lambda _: _locomo(path))
    if {"haystack_sessions", "question_id"} & fields.keys():
        return CollectionFiles(
            "LongMemEval", "dialogue", "converted", [path], lambda _: _longmemeval(path)
        )
    raise InputError(
        f"{path} holds neither LoCoMo's conversations nor LongMemEval's questions; "
        "for data in LMEB's layout, name the folder"
    )


class _Scenes:
    """Gathers histories, each of which is all that its own questions may search."""

    def __init__(self) -> None:
        self.oddities: collections.Counter[str] = collections.Counter()
        self._documents: dict[str, Document] = {}
        self._lists: dict[str, list[str]] = collections.defaultdict(list)
        self._subsets: dict[str, Subset] = collections.defaultdict(lambda: Subset({}, {}))

    def add_document(self, scene: int, id_: str, time: datetime.datetime, text: str) -> None:
        id_, history = f"scene_{scene}_{id_}", self._lists[f"scene_{scene}"]
        while id_ in self._documents:  # A LongMemEval history may hold one session twice.
            id_ += "'"
        text = f"Data time: {time:%I:%M %p on %A %d %B, %Y} - {text}".strip()
        self._documents[id_] = Document(text, len(history))
        history.append(id_)

    def add_query(self, scene: int, id_: str, subset: str, text: str, evidence: list[str]) -> None:
        id_ = f"scene_{scene}_q_{id_}"
        self._lists.setdefault(f"scene_{scene}", [])
        self._subsets[subset].queries[id_] = text
        self._subsets[subset].qrels[id_] = {f"scene_{scene}_{name}": 1 for name in evidence}

    def collection(self) -> Collection:
        subsets = dict(sorted(self._subsets.items()))
        return assemble(self._documents, subsets, self._lists, "scene", self.oddities)


def _locomo(path: Path) -> Collection:
    scenes = _Scenes()
    for scene, conversation in enumerate(read_records(path)):
        for turn in locomo.turns(conversation):
            text = f"Session {turn.session}, Turn {turn.number} {turn.speaker}: {turn.text}"
            scenes.add_document(scene, turn.id, turn.time, text)
        for number, question in enumerate(locomo.questions(conversation)):
            evidence = question.evidence
            if evidence and all(re.fullmatch(r"D\d+:\d+", id_) for id_ in evidence):
                scenes.add_query(scene, str(number), question.category, question.text, evidence)
            else:
                scenes.oddities["malformed_evidence"] += 1
    return scenes.collection()


def _longmemeval(path: Path) -> Collection:
    scenes = _Scenes()
    for scene, instance in enumerate(longmemeval.read_instances(path)):
        for session in instance.sessions:
            text = " ".join(turn.content for turn in session.turns if turn.role == "user")
            scenes.add_document(scene, session.id, session.time, text)
        subset = instance.question_type.replace("-", "_")
        scenes.add_query(scene, instance.id, subset, instance.question, instance.answer_session_ids)
    return scenes.collection()
