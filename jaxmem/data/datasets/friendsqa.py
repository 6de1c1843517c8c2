"""FriendsQA: ten scenes to a stream, with each question placed at its first answer."""

import collections
from collections.abc import Sequence
from pathlib import Path

from jaxmem.data.datasets.dataset import Contents, Entry
from jaxmem.data.datasets.detokenizing import detokenize, span_after_detokenizing
from jaxmem.data.datasets.extractive import entry_of, fact_of
from jaxmem.data.datasets.passages import Cited, Passage
from jaxmem.data.formats.friendsqa_files import Answer, Scene, Turn, read_friendsqa
from jaxmem.text.normalizing import one_line

_SCENES = 10


def load_friendsqa(path: Path, chunk_words: int) -> Contents:
    notes: collections.Counter[str] = collections.Counter()
    scenes = list(read_friendsqa(path))
    groups = (scenes[start : start + _SCENES] for start in range(0, len(scenes), _SCENES))
    entries = [_entry(group, chunk_words, notes) for group in groups]
    return Contents([entry for entry in entries if entry.categories], notes, {"file": path.name})


def _entry(scenes: Sequence[Scene], chunk_words: int, notes: collections.Counter[str]) -> Entry:
    passages: list[Passage] = []
    questions = []
    for _, turns, asked in scenes:
        for id_, question, answers in asked:
            quoted = [_quoted(answer, turns[answer.turn]) for answer in answers]
            fact = fact_of(id_, detokenize(one_line(question)), [text for text, _ in quoted])
            span = quoted[0][1]
            notes["answers_not_at_their_start"] += span is None
            questions.append(Cited(fact, [len(passages) + answers[0].turn], span))
        passages += (Passage(detokenize(one_line(turn.text)), _heading(turn)) for turn in turns)
    return entry_of(f"{scenes[0].title} to {scenes[-1].title}", passages, questions, chunk_words)


def _heading(turn: Turn) -> str:
    return one_line(f"{' and '.join(turn.speakers)}:") if turn.speakers else ""


def _quoted(answer: Answer, turn: Turn) -> tuple[str, tuple[int, int] | None]:
    """The answer as the stream spells it, and its span if it is where the file says."""
    text, line = one_line(answer.text), one_line(turn.text)
    if answer.is_speaker and text in (heading := _heading(turn)):
        start = heading.index(text) - len(heading) - 1
        return text, (start, start + len(text))
    start = sum(len(word) + 1 for word in line.split()[: answer.first_word])
    if not line.startswith(text, start):
        return detokenize(text), None
    start, end = span_after_detokenizing(line, start, start + len(text))
    return detokenize(line)[start:end], (start, end)
