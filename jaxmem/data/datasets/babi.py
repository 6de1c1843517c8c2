"""bAbI's tasks qa1 to qa5: one stream for each question, bare or lengthened with books."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.datasets.books import books_of_split
from jaxmem.data.datasets.dataset import Entry, LazyChunks, Loaded, Notes
from jaxmem.data.datasets.download import Download
from jaxmem.data.datasets.haystack import hide, length_name
from jaxmem.data.datasets.passages import count_words, split_words
from jaxmem.data.formats.prose import read_prose
from jaxmem.data.formats.records import read_lines
from jaxmem.data.stream import Evidence, Fact, Stream
from jaxmem.errors import InputError

CREDIT = "bAbI, Weston et al. (2015), CC BY 3.0"
TASKS = ("qa1", "qa2", "qa3", "qa4", "qa5")
_FILE = re.compile(r"(qa\d+)_(?:.*_)?(train|test)\.txt")
_FOLDERS = ("en-10k", "en")  # In order of preference. Their test files are the same.
_HELD_OUT = 10  # The last story in this many, as in bAbI's own `en-valid`.
_LINE = re.compile(r"\s*(\d{1,9})\s+(\S.*)")
# Editors turn tabs into spaces, so the question mark and the numbers divide the fields.
_QUESTION = re.compile(r"([^?]+\?) (\S+)((?: \d{1,9})+)")
_MOVEMENT = re.compile(r"(\w+) (?:moved|went|went back|journeyed|travelled) to the (\w+)\.")
_THING, _PERSON = re.compile(r"\bthe (\w+)"), re.compile(r" ([A-Z]\w+)")


class Question(NamedTuple):
    """A question with all that its story has said so far.

    Attributes:
        story: Its story's number in the file, from 0.
        supports: Indices into `statements`. The file's line numbers count questions too.
    """

    story: int
    statements: tuple[str, ...]
    text: str
    answer: str
    supports: tuple[int, ...]


def downloads() -> list[Download]:
    name = "tasks_1-20_v1-2"
    return [Download(f"https://github.com/booydar/babilong/raw/main/data/{name}.zip", name)]


def load(
    path: Path,
    chunk_words: int,
    notes: Notes,
    seed: int,
    split: str | None = None,
    tasks: Sequence[str] = (),
    lengths: Sequence[int] = (0,),
    books: Path | None = None,
) -> Loaded:
    split, files = _choose_files(path, split, tasks)
    volumes = books_of_split(books, split) if any(lengths) else []
    maker = functools.partial(_stream, _read_books(volumes, chunk_words), chunk_words)
    entries: list[Entry] = []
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
                build = functools.partial(
                    maker, question, id_, tokens, tags[number], f"{seed}/{split}"
                )
                entries.append(Entry(build, {id_: f"{task} at {length}"}))
    source = {
        "files": [f"{file.parent.name}/{file.name}" for file, _ in files.values()],
        "split": split,
        "lengths": list(map(length_name, lengths)),
        "books": [volume.name for volume in volumes],
        "seed": seed,
    }
    return Loaded(entries, source)


def _stream(
    prose: Sequence[str],
    chunk_words: int,
    question: Question,
    id_: str,
    tokens: int,
    tags: tuple[str, ...],
    seed: str,
) -> Stream:
    facts = story_facts(question, id_, id_.partition("/")[0], (length_name(tokens), *tags))
    story = (question.statements, facts, prose, tokens, f"{seed}/{id_}")
    return Stream(id_, LazyChunks(functools.partial(hide, *story, chunk_words)))


def read_babi(path: Path) -> Iterator[Question]:
    story, previous = -1, 0
    statements: list[str] = []
    indices: dict[int, int] = {}
    for line, content in read_lines(path):
        place = f"{path}, line {line}"
        if not (numbered := _LINE.fullmatch(content)):
            raise InputError(f"{place}: expected a number and a sentence, not {content!r:.60}")
        number, text = int(numbered[1]), " ".join(numbered[2].split())
        if number == 1:
            story, statements, indices = story + 1, [], {}
        elif number != previous + 1:
            raise InputError(f"{place}: numbered {number}, where {previous + 1} or 1 should be")
        previous = number
        if "?" not in text and "\t" not in numbered[2].rstrip():
            indices[number] = len(statements)
            statements.append(text)
            continue
        if not (asked := _QUESTION.fullmatch(text)):
            raise InputError(f"{place}: expected a question, its answer and its supporting lines")
        supports = [int(support) for support in asked[3].split()]
        if missing := [support for support in supports if support not in indices]:
            raise InputError(f"{place}: line {missing[0]} is no earlier statement of this story")
        yield Question(
            story, tuple(statements), asked[1], asked[2], tuple(indices[s] for s in supports)
        )


def story_facts(question: Question, id_: str, task: str, tags: tuple[str, ...]) -> list[list[Fact]]:
    """The facts that each statement completes, as if it were a chunk of its own.

    Every movement answers "Where is ...?", so that training sees values being replaced.
    """
    facts: list[list[Fact]] = [[] for _ in question.statements]
    moved = set()
    for index, statement in enumerate(question.statements):
        if move := _MOVEMENT.fullmatch(statement):
            kind = "updated" if move[1] in moved else "once"
            spans = (Evidence(index, *move.span(2)),)
            facts[index].append(Fact(f"Where is {move[1]}?", move[2], kind, move[1], False, spans))
            moved.add(move[1])
    named = _THING.search(question.text) or _PERSON.search(question.text)
    subject = named[1] if named else ""
    asked = Fact(question.text, question.answer, task, subject, True, _hops(question), tags, id_)
    last = max(question.supports)
    facts[last] = [*(fact for fact in facts[last] if fact.question != asked.question), asked]
    return facts


def _hops(question: Question) -> tuple[Evidence, ...]:
    """What each supporting statement adds: who holds the thing, or where someone went."""
    *bridges, final = question.supports
    answer = re.search(rf"\b{re.escape(question.answer)}\b", question.statements[final])
    if not answer:
        return ()
    hops = []
    for index in bridges:
        statement = question.statements[index]
        move = _MOVEMENT.fullmatch(statement)
        hops.append(Evidence(index, *(move.span(2) if move else (0, len(statement.split()[0])))))
    return (*hops, Evidence(final, *answer.span()))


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
    elif (named := _FILE.fullmatch(path.name)) and named[1] in TASKS:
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
    tasks = tasks or [task for task in TASKS if (task, part) in found] or TASKS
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
