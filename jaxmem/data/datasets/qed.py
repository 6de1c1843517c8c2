"""QED: forty paragraphs to a stream, each after its title, with a search query for each."""

import collections
from collections.abc import Sequence
from pathlib import Path

from jaxmem.data.datasets.dataset import Contents, Entry
from jaxmem.data.datasets.extractive import entry_of, fact_of
from jaxmem.data.datasets.passages import Cited, Passage
from jaxmem.data.formats.qed_files import Example, read_qed
from jaxmem.text.normalizing import normalize, span_in_one_line

_PARAGRAPHS = 40


def load_qed(path: Path, chunk_words: int) -> Contents:
    notes: collections.Counter[str] = collections.Counter()
    examples = list(read_qed(path))
    entries = [
        _entry(examples[start : start + _PARAGRAPHS], start + 1, chunk_words, notes)
        for start in range(0, len(examples), _PARAGRAPHS)
    ]
    return Contents(entries, notes, {"file": path.name})


def _entry(
    examples: Sequence[Example], first: int, chunk_words: int, notes: collections.Counter[str]
) -> Entry:
    passages: list[Passage] = []
    questions = []
    for number, example in enumerate(examples, first):
        passages += (Passage(normalize(text)) for text in (example.title, example.paragraph))
        answers = sorted(example.answers, key=len)  # Only a single span can be the evidence.
        references = (", ".join(part.text for part in parts) for parts in answers)
        fact = fact_of(example.id or str(number), example.question, references)
        (text, start), *others = answers[0]
        span = None
        if others:
            notes["answers_in_several_spans"] += 1
        elif start is not None and example.paragraph.startswith(text, start):
            span = span_in_one_line(example.paragraph, start, start + len(text))
        else:
            notes["answers_not_at_their_start"] += 1
        questions.append(Cited(fact, [len(passages) - 1], span))
    name = f"paragraphs {first} to {first + len(examples) - 1}"
    return entry_of(name, passages, questions, chunk_words)
