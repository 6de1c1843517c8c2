"""BABILong's official files (Kuratov et al., 2024; Apache-2.0): one stream for each row.

They do not say where the facts are, so every question is `UNPLACED`.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.datasets.dataset import Contents, Entry
from jaxmem.data.datasets.lengths import length_name, parse_length
from jaxmem.data.datasets.passages import Cited, Passage, build_stream
from jaxmem.data.datasets.rereading import Rereader
from jaxmem.data.formats.records import read_records
from jaxmem.data.stream import Fact, Stream
from jaxmem.errors import InputError

BABILONG_TASKS = tuple(f"qa{number}" for number in range(1, 11))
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


def load_babilong(
    path: Path, chunk_words: int, tasks: Sequence[str] = (), lengths: Sequence[int] = ()
) -> Contents:
    files, entries = _choose_files(path, tasks, lengths), []
    for file in files:
        rows = Rereader(_read_rows, file.path)
        for number, _ in enumerate(rows.scan()):
            id_ = f"{file.task}/{file.length}/{number}"
            build = functools.partial(_stream, rows, number, id_, file, chunk_words)
            entries.append(Entry(build, {id_: f"{file.task} at {file.length}"}))
    return Contents(entries, {}, {"files": [f"{f.task}/{f.path.name}" for f in files]})


def _read_rows(path: Path) -> Iterator[_Row]:
    for record in read_records(path):
        if empty := [key for key in ("input", "question") if not record.text(key).strip()]:
            raise record.error(f"{empty[0]!r} is empty")
        if not _TARGET.fullmatch(target := record.text("target").strip()):
            raise record.error(f"'target' must be a label such as 'office', not {target!r:.60}")
        yield _Row(record.text("input"), " ".join(record.text("question").split()), target)


def _stream(rows: Rereader[_Row], number: int, id_: str, file: _File, chunk_words: int) -> Stream:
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
        if task not in (tasks or BABILONG_TASKS) or (lengths and tokens not in lengths):
            continue
        length = length_name(tokens) if tokens >= 0 else "any length"
        other = found.setdefault(
            (BABILONG_TASKS.index(task), tokens), _File(task, length, file)
        ).path
        if other != file:
            raise InputError(f"both {other} and {file} hold {task} at {length}; name one")
    for task in tasks or {file.task for file in found.values()} or ["qa1"]:
        present = [tokens for (_, tokens), file in found.items() if file.task == task]
        if not present or (missing := set(lengths) - set(present)):
            length = length_name(min(missing if present else lengths or [0]))
            raise FileNotFoundError(f"{path} has no file like {task}/{length}.json")
    return [found[key] for key in sorted(found)]
