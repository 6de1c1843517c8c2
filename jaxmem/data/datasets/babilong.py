"""BABILong's official files: one stream for each row.

They do not say where the facts are, so every question is `UNPLACED`.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.datasets.dataset import Entry, Loaded, Notes
from jaxmem.data.datasets.download import Download, hub_url
from jaxmem.data.datasets.haystack import length_name, parse_length
from jaxmem.data.datasets.indexing import IndexedFile
from jaxmem.data.datasets.passages import Cited, Passage, build_stream
from jaxmem.data.formats.records import read_records
from jaxmem.data.stream import Fact, Stream
from jaxmem.errors import InputError

CREDIT = "BABILong, Kuratov et al. (2024), Apache-2.0"
TASKS = tuple(f"qa{number}" for number in range(1, 11))
DEFAULT_TASKS = TASKS[:5]
_HOME = "RMT-team/babilong/resolve/ee0d588794c7ac098062ee0d247c733d62e94fe2"
_TASK = re.compile(r"(?<![a-z\d])qa\d+")
_TARGET = re.compile(r"[A-Za-z]+(?:,[A-Za-z]+)*")
_LENGTH = re.compile(r"(?<![a-z\d])\d{1,4}[km](?![a-z\d])")


class _Row(NamedTuple):
    text: str
    question: str
    target: str


class _File(NamedTuple):
    task: str
    length: str
    path: Path


def downloads(
    tasks: Sequence[str] = DEFAULT_TASKS, lengths: Sequence[int] = (0,)
) -> list[Download]:
    files = (f"data/{task}/{length_name(tokens)}.json" for task in tasks for tokens in lengths)
    return [Download(hub_url(f"{_HOME}/{file}"), file) for file in files]


def load(
    path: Path,
    chunk_words: int,
    notes: Notes,
    tasks: Sequence[str] = (),
    lengths: Sequence[int] = (),
) -> Loaded:
    files, entries = _choose_files(path, tasks, lengths), []
    for file in files:
        rows = IndexedFile(_read_rows, file.path)
        for number, _ in enumerate(rows.scan()):
            id_ = f"{file.task}/{file.length}/{number}"
            build = functools.partial(_stream, rows, number, id_, file, chunk_words)
            entries.append(Entry(build, {id_: f"{file.task} at {file.length}"}))
    return Loaded(entries, {"files": [f"{f.task}/{f.path.name}" for f in files]})


def _read_rows(path: Path) -> Iterator[_Row]:
    for record in read_records(path):
        if not _TARGET.fullmatch(target := record.text("target").strip()):
            raise record.error(f"'target' must be a label such as 'office', not {target!r:.60}")
        yield _Row(record.filled("input"), " ".join(record.filled("question").split()), target)


def _stream(
    rows: IndexedFile[_Row], number: int, id_: str, file: _File, chunk_words: int
) -> Stream:
    text, question, target = rows[number]
    fact = Fact(question, target, file.task, tags=(file.length,), id=id_)
    # The book's line breaks fall anywhere, and a fact may follow a heading without a stop.
    return build_stream(id_, [Passage(" ".join(text.split()))], [Cited(fact, ())], chunk_words)


def _choose_files(path: Path, tasks: Sequence[str], lengths: Sequence[int]) -> list[_File]:
    paths = [*path.rglob("[!.]*.json"), *path.rglob("[!.]*.json.gz")] if path.is_dir() else [path]
    found: dict[tuple[int, int], _File] = {}
    for file in sorted(paths):
        name = f"{file.name} {file.absolute().parent.name}".lower()
        task = next(iter(_TASK.findall(name)), "")
        if file == path and not task:
            if len(tasks) != 1:
                raise InputError(f"the name of {path} gives no task; name one, as in --tasks=qa1")
            task = tasks[0]
        tokens = next(map(parse_length, _LENGTH.findall(name)), -1)
        if task not in (tasks or TASKS) or (lengths and tokens not in lengths):
            continue
        length = length_name(tokens) if tokens >= 0 else "any length"
        other = found.setdefault((TASKS.index(task), tokens), _File(task, length, file)).path
        if other != file:
            raise InputError(f"both {other} and {file} hold {task} at {length}; name one")
    for task in tasks or {file.task for file in found.values()} or ["qa1"]:
        present = [tokens for (_, tokens), file in found.items() if file.task == task]
        if not present or (missing := set(lengths) - set(present)):
            length = length_name(min(missing if present else lengths or [0]))
            raise FileNotFoundError(f"{path} has no file like {task}/{length}.json")
    return [found[key] for key in sorted(found)]
