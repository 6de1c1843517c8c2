"""Molweni: one stream for each dialogue, with each question placed at its answer."""

import bisect
import collections
import itertools
from collections.abc import Sequence
from pathlib import Path

from jaxmem.data.datasets.dataset import Contents, Entry
from jaxmem.data.datasets.extractive import entry_of, fact_of
from jaxmem.data.datasets.passages import Cited, Passage
from jaxmem.data.formats.molweni_files import Dialogue, Turn, read_molweni
from jaxmem.data.formats.squad_files import Question
from jaxmem.text.normalizing import one_line, span_in_one_line


def load_molweni(path: Path, chunk_words: int) -> Contents:
    """A file is taken whole. Dialogues share no stream, since questions do not say which."""
    notes: collections.Counter[str] = collections.Counter()
    dialogues = enumerate(read_molweni(path), 1)
    entries = [_entry(dialogue, number, chunk_words, notes) for number, dialogue in dialogues]
    return Contents([entry for entry in entries if entry.categories], notes, {"file": path.name})


def _entry(
    dialogue: Dialogue, number: int, chunk_words: int, notes: collections.Counter[str]
) -> Entry:
    passages = [Passage(one_line(text), one_line(f"{name}:")) for name, text in dialogue.turns]
    questions = [
        _cited(question.id or f"{number}/{count}", question, dialogue.turns, notes)
        for count, question in enumerate(dialogue.questions, 1)
    ]
    return entry_of(f"dialogue {number}", passages, questions, chunk_words)


def _cited(
    id_: str, question: Question, turns: Sequence[Turn], notes: collections.Counter[str]
) -> Cited:
    answers = [answer.text for answer in question.answers]
    lines = [f"{speaker}: {text}" for speaker, text in turns]
    context, start = " ".join(lines), question.answers[0].start if answers else None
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
    heading = len(one_line(f"{turns[first].speaker}:")) + 1
    return Cited(fact, [first], (start - heading, end - heading))
