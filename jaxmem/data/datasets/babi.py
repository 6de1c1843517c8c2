"""bAbI's tasks qa1 to qa5: one stream for each question, bare or lengthened with books."""

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from jaxmem.data.datasets.books import books_of_split
from jaxmem.data.datasets.dataset import Contents, Entry, LazyChunks
from jaxmem.data.datasets.haystack import hide, story_facts
from jaxmem.data.datasets.lengths import length_name
from jaxmem.data.datasets.passages import count_words, split_words
from jaxmem.data.formats.babi_files import Question, read_babi
from jaxmem.data.formats.prose import read_prose
from jaxmem.data.stream import Stream
from jaxmem.errors import InputError

BABI_TASKS = ("qa1", "qa2", "qa3", "qa4", "qa5")
_FILE = re.compile(r"(qa\d+)_(?:.*_)?(train|test)\.txt")
_FOLDERS = ("en-10k", "en")  # In order of preference. Their test files are the same.
_HELD_OUT = 10  # The last story in this many, as in bAbI's own `en-valid`.


def load_babi(
    path: Path,
    chunk_words: int,
    seed: int,
    split: str | None = None,
    tasks: Sequence[str] = (),
    lengths: Sequence[int] = (0,),
    books: Path | None = None,
) -> Contents:
    split, files = _choose_files(path, split, tasks)
    volumes = books_of_split(books, split) if any(lengths) else []
    maker = _Maker(_read_books(volumes, chunk_words), chunk_words, f"{seed}/{split}")
    entries: list[Entry] = []
    notes: collections.Counter[str] = collections.Counter()
    for task, (file, training_file) in files.items():
        questions, trained = _read_split(file, training_file, split)
        seen = {(question.statements, question.text) for question in trained}
        tags = [
            ("seen_in_training" if (q.statements, q.text) in seen else "unseen",) if seen else ()
            for q in questions
        ]
        notes["seen_in_training"] += tags.count(("seen_in_training",))
        for tokens in lengths:
            length = length_name(tokens)
            for number, question in enumerate(questions):
                id_ = f"{task}/{length}/{number}"
                build = functools.partial(maker, question, id_, task, tokens, tags[number])
                entries.append(Entry(build, {id_: f"{task} at {length}"}))
    source = {
        "files": [f"{file.parent.name}/{file.name}" for file, _ in files.values()],
        "split": split,
        "lengths": list(map(length_name, lengths)),
        "books": [volume.name for volume in volumes],
        "seed": seed,
    }
    return Contents(entries, notes, source)


@dataclasses.dataclass(frozen=True)
class _Maker:
    prose: Sequence[str]
    chunk_words: int
    seed: str

    def __call__(
        self, question: Question, id_: str, task: str, tokens: int, tags: tuple[str, ...]
    ) -> Stream:
        facts = story_facts(question, id_, task, (length_name(tokens), *tags))
        story = (question.statements, facts, self.prose, tokens, f"{self.seed}/{id_}")
        return Stream(id_, LazyChunks(functools.partial(hide, *story, self.chunk_words)))


def _read_books(volumes: Sequence[Path], chunk_words: int) -> list[str]:
    """Their sentences, with any that is longer than a chunk cut up."""
    pieces = []
    for sentence in (sentence for volume in volumes for sentence in read_prose(volume)):
        fits = count_words(sentence) <= chunk_words
        pieces += [sentence] if fits else split_words(sentence, chunk_words)
    return pieces


def _read_split(
    file: Path, training_file: Path | None, split: str
) -> tuple[list[Question], list[Question]]:
    """The questions of a split, and those that a model tested on it may have trained on."""
    if not (questions := list(read_babi(file))):
        raise InputError(f"{file} has no questions")
    if split == "test":
        return questions, list(read_babi(training_file)) if training_file else []
    stories = questions[-1].story + 1
    first_held = stories - max(stories // _HELD_OUT, stories > 1)
    train = [question for question in questions if question.story < first_held]
    return (train, []) if split == "train" else (questions[len(train) :], train)


def _choose_files(
    path: Path, split: str | None, tasks: Sequence[str]
) -> tuple[str, dict[str, tuple[Path, Path | None]]]:
    """The split, and for each task the file that holds it and the training file."""
    if path.is_dir():
        found = _task_files(path)
    elif (named := _FILE.fullmatch(path.name)) and named[1] in BABI_TASKS:
        beside = path.parent.parent if path.parent.name in _FOLDERS else None
        found = _task_files(beside) if beside else _task_files(path.parent, "*.txt")
        found[named[1], named[2]] = path
        split, tasks = split or named[2], tasks or [named[1]]
        if set(tasks) != {named[1]} or (split == "test") != (named[2] == "test"):
            raise InputError(f"{path} holds only the {named[2]} questions of {named[1]}")
    else:
        raise InputError(f"{path} is not named as bAbI's qa1 to qa5 are, such as qa1_test.txt")
    split = split or "test"
    part = "test" if split == "test" else "train"
    tasks = tasks or [task for task in BABI_TASKS if (task, part) in found] or BABI_TASKS
    if missing := [task for task in tasks if (task, part) not in found]:
        raise FileNotFoundError(f"{path} has no file like {missing[0]}_*_{part}.txt")
    return split, {task: (found[task, part], found.get((task, "train"))) for task in tasks}


def _task_files(folder: Path, pattern: str = "**/*.txt") -> dict[tuple[str, str], Path]:
    files = sorted(folder.glob(pattern))
    # The archive also has Hindi and shuffled versions under the same file names.
    english = [file for name in _FOLDERS for file in files if file.parent.name == name]
    found: dict[tuple[str, str], Path] = {}
    for file in english or files:
        if named := _FILE.fullmatch(file.name):
            found.setdefault((named[1], named[2]), file)
    return found
