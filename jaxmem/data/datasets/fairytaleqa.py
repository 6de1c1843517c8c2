"""FairytaleQA: one stream for each story, with each question placed in its sections."""

import collections
import re
from pathlib import Path

from jaxmem.data.datasets.dataset import Entry, Loaded, Notes
from jaxmem.data.datasets.download import Download
from jaxmem.data.datasets.passages import Cited, Passage, entry_of
from jaxmem.data.formats.records import Record
from jaxmem.data.formats.tables import read_table
from jaxmem.data.stream import Fact
from jaxmem.errors import InputError
from jaxmem.text.normalizing import one_line

CREDIT = "FairytaleQA, Xu et al. (2022), Apache-2.0"
_COMMIT = "a24ddc17364666b7c13a425b9970c87368b03417"
_FOLDERS = {"train": "train", "validation": "val", "test": "test"}
_QUESTIONS, _STORY = "-questions.csv", "-story.csv"
_COLUMNS = ("question_id", "cor_section", "attribute1", "question", "answer1")
_NUMBERS = re.compile(r"\d{1,9}(?: ?, ?\d{1,9})*")


def downloads() -> list[Download]:
    url = f"https://github.com/uci-soe/FairytaleQAData/archive/{_COMMIT}.zip"
    return [Download(url, "data-by-train-split")]


def load(path: Path, chunk_words: int, notes: Notes, split: str | None = None) -> Loaded:
    files = _question_files(path, split)
    entries = [_entry(file, chunk_words, notes) for file in files]
    splits = [name for name, folder in _FOLDERS.items() if folder == files[0].parent.name]
    return Loaded(entries, {"stories": len(files), "split": next(iter(splits), None)})


def _entry(file: Path, chunk_words: int, notes: Notes) -> Entry:
    name = file.name.removesuffix(_QUESTIONS)
    story = _partner(file, "section-stories", name + _STORY)
    sections = read_table(story, ("section", "text"))
    numbers = [_numbers(section, "section")[0] for section in sections]
    passages = [Passage(section.text("text")) for section in sections]
    if not any(passage.text for passage in passages):
        raise InputError(f"{story} has no text")
    notes["repeated_section_numbers"] += len(numbers) - len(set(numbers))
    uses: collections.Counter[str] = collections.Counter()
    questions = []
    for row in read_table(file, _COLUMNS):
        cells = collections.defaultdict(str, {key: one_line(x) for key, x in row.fields.items()})
        uses[id_ := cells["question_id"]] += 1
        repeat = f"#{uses[id_]}" if uses[id_] > 1 else ""
        fact = Fact(
            one_line(row.filled("question")),
            one_line(row.filled("answer1")),
            kind=cells["attribute1"].lower() or "once",
            tags=tuple(cells[key].lower() for key in ("ex-or-im1", "local-or-sum") if cells[key]),
            id=f"{name}/{id_}{repeat}",
            other_answers=tuple(filter(None, [cells["answer4"]])),  # The second annotator's.
        )
        cited = set(_numbers(row, "cor_section"))
        notes["repeated_question_ids"] += bool(repeat)
        notes["cited_sections_missing"] += len(cited.difference(numbers))
        questions.append(Cited(fact, [i for i, number in enumerate(numbers) if number in cited]))
    return entry_of(name, passages, questions, chunk_words, lambda fact: fact.kind)


def _numbers(row: Record, column: str) -> list[int]:
    if not _NUMBERS.fullmatch(cell := one_line(row.text(column))):
        raise row.error(f"{column!r} must hold section numbers, not {cell!r:.60}")
    return list(map(int, cell.split(",")))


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
