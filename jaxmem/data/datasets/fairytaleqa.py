"""FairytaleQA: one stream for each story, with each question placed in its sections."""

import collections
import functools
from pathlib import Path

from jaxmem.data.datasets.dataset import Contents, Entry
from jaxmem.data.datasets.passages import Cited, Passage, build_stream
from jaxmem.data.formats.fairytaleqa_files import read_questions, read_sections
from jaxmem.data.stream import Fact
from jaxmem.errors import InputError

_FOLDERS = {"train": "train", "validation": "val", "test": "test"}
_QUESTIONS, _STORY = "-questions.csv", "-story.csv"


def load_fairytaleqa(path: Path, chunk_words: int, split: str | None = None) -> Contents:
    notes: collections.Counter[str] = collections.Counter()
    files = _question_files(path, split)
    entries = [_entry(file, chunk_words, notes) for file in files]
    splits = [name for name, folder in _FOLDERS.items() if folder == files[0].parent.name]
    return Contents(entries, notes, {"stories": len(files), "split": next(iter(splits), None)})


def _entry(file: Path, chunk_words: int, notes: collections.Counter[str]) -> Entry:
    name = file.name.removesuffix(_QUESTIONS)
    story = _partner(file, "section-stories", name + _STORY)
    sections = list(read_sections(story))
    if not any(section.text.strip() for section in sections):
        raise InputError(f"{story} has no text")
    numbers = {section.number for section in sections}
    notes["repeated_section_numbers"] += len(sections) - len(numbers)
    uses: collections.Counter[str] = collections.Counter()
    questions = []
    for question in read_questions(file):
        uses[question.id] += 1
        repeat = f"#{uses[question.id]}" if uses[question.id] > 1 else ""
        notes["repeated_question_ids"] += bool(repeat)
        notes["cited_sections_missing"] += len(set(question.sections) - numbers)
        fact = Fact(
            question.text,
            question.answers[0],
            kind=question.attribute or "once",
            tags=tuple(filter(None, (question.explicitness, question.scope))),
            id=f"{name}/{question.id}{repeat}",
            other_answers=question.answers[1:],
        )
        cited = [i for i, section in enumerate(sections) if section.number in question.sections]
        questions.append(Cited(fact, cited))
    passages = [Passage(section.text) for section in sections]
    build = functools.partial(build_stream, name, passages, questions, chunk_words)
    return Entry(build, {each.fact.id: each.fact.kind for each in questions})


def _question_files(path: Path, split: str | None) -> list[Path]:
    named = [path] if path.is_file() else sorted(path.rglob(f"[!.]*{_QUESTIONS}"))
    named = named or sorted(path.rglob(f"[!.]*{_STORY}"))
    folders = {file.parent.name for file in named}
    # A path that leads to one split needs no choice. Upstream also sorts the stories by origin.
    if folders & set(_FOLDERS.values()) and (split or len(folders) > 1):
        named = [file for file in named if file.parent.name == _FOLDERS[split or "test"]]
    elif split and named:
        raise InputError(f"{path} is not divided into train, val and test, so it has no {split}")
    if not named:
        raise FileNotFoundError(f"{path} has no {split or 'test'} files named *{_QUESTIONS}")
    files = {}
    for file in named:
        if file.name.endswith(_STORY):
            file = _partner(file, "questions", file.name.removesuffix(_STORY) + _QUESTIONS)
        elif not file.name.endswith(_QUESTIONS):
            raise InputError(f"{file} is named neither *{_QUESTIONS} nor *{_STORY}")
        files[file.name] = file
    return list(files.values())


def _partner(file: Path, tree: str, name: str) -> Path:
    """A story's other file: beside this one, or at the same place in upstream's other tree."""
    folder = file.absolute().parent
    upstream = folder.parent.parent / tree / folder.name / name
    for candidate in (folder / name, upstream):
        if candidate.is_file():
            return candidate
    raise InputError(f"{file} needs {name}, beside it or in {upstream.parent}")
