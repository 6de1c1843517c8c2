"""Molweni: one stream for each dialogue, with each question placed at its answer.

The shipped episodic memory trained on the authors' `test.json`. So here that file is the train
split, and their `dev.json` is the test split.
"""

import bisect
import itertools
from collections.abc import Sequence
from pathlib import Path

from jaxmem.data.datasets.dataset import Entry, Loaded, Notes
from jaxmem.data.datasets.download import Download, locate
from jaxmem.data.datasets.passages import Cited, Passage, entry_of, fact_of
from jaxmem.data.datasets.squad import Question, parse_question
from jaxmem.data.formats.records import Record, read_record
from jaxmem.errors import InputError
from jaxmem.text.normalizing import one_line, span_in_one_line

CREDIT = "Molweni, Li et al. (2020), Apache-2.0"
_HOME = "https://github.com/HIT-SCIR/Molweni/raw/2eb681d7e610ee3fda4ab3b4cc364554bd17ee67"
_FILES = {
    "train": ("test.json", "ffed7ab48c2d3edd9f8ac4274bd609e66d39ab101c9e450cfb43064dc915d9b3"),
    "test": ("dev.json", "3868d8c468c0300a8b16ab972927fc56ae3516f9f1a74d6308b836398767dfe7"),
}


def downloads(split: str = "test") -> list[Download]:
    if split not in _FILES:
        raise InputError(f"molweni has no {split} split")
    name, sha256 = _FILES[split]
    return [Download(f"{_HOME}/MRC(withDiscourse)/{name}", name, sha256)]


def load(path: Path, chunk_words: int, notes: Notes, split: str | None = None) -> Loaded:
    """A file is taken whole. Dialogues share no stream, since questions do not say which."""
    path = locate(path, downloads(split or "test")[0].target, any_name=False)
    if path.name.removesuffix(".gz") == _FILES["train"][0]:
        if split == "test":
            raise InputError(f"{path} is the train split, since `episodic` trained on it")
        split = "train"
    dialogues = enumerate(read_record(path).child("data").children("dialogues"), 1)
    entries = [_entry(dialogue, number, chunk_words, notes) for number, dialogue in dialogues]
    return Loaded([x for x in entries if x.categories], {"file": path.name, "split": split})


def _entry(dialogue: Record, number: int, chunk_words: int, notes: Notes) -> Entry:
    turns = [(edu.text("speaker"), edu.text("text")) for edu in dialogue.children("edus")]
    passages = [Passage(one_line(text), name and one_line(f"{name}:")) for name, text in turns]
    if not any(passage.text for passage in passages):
        raise dialogue.error("'edus' has no text")
    questions = [
        _cited(question.id or f"{number}/{count}", question, turns, notes)
        for count, question in enumerate(map(parse_question, dialogue.children("qas")), 1)
    ]
    return entry_of(f"dialogue {number}", passages, questions, chunk_words)


def _cited(id_: str, question: Question, turns: Sequence[tuple[str, str]], notes: Notes) -> Cited:
    """Answers are in lower case. Their starts count along `speaker: text`, turns a space apart."""
    lines = [f"{speaker}: {text}" for speaker, text in turns]
    context, answers, start = " ".join(lines), question.answers, question.start
    if start is None or not context[start:].lower().startswith(answers[0].lower()):
        notes["answers_not_at_their_start"] += bool(answers)
        return Cited(fact_of(id_, question.text, answers), range(len(turns)))
    end = start + len(answers[0].rstrip())
    start = end - len(answers[0].strip())
    # A memory copies its answer, so the reference takes the case that the turn has.
    fact = fact_of(id_, question.text, [context[start:end], *answers[1:]])
    starts = list(itertools.accumulate((len(line) + 1 for line in lines), initial=0))
    first, last = (bisect.bisect_right(starts, at) - 1 for at in (start, end - 1))
    if first != last:
        notes["answers_across_turns"] += 1
        return Cited(fact, range(first, last + 1))
    start, end = span_in_one_line(lines[first], start - starts[first], end - starts[first])
    heading = len(one_line(f"{turns[first][0]}:")) + 1
    return Cited(fact, [first], (start - heading, end - heading))
