"""Finding and reading data in LMEB's four layouts."""

import collections
import contextlib
import datetime
import functools
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from jaxmem.data.formats.records import Record, read_record_lines
from jaxmem.data.formats.tables import split_rows
from jaxmem.errors import InputError
from jaxmem.retrieval.catalog import LMEB_DATASETS, MEMORY_TYPES, CandidateKey, Layout
from jaxmem.retrieval.collection import Collection, CollectionFiles, Document, Subset, assemble
from jaxmem.text.decoding import read_text

QUERIES, QRELS = "queries.jsonl", "qrels.tsv"
CORPUS, CANDIDATES = "corpus.jsonl", "candidates.jsonl"

_CORPUS_KEYS = ("id", "_id", "title", "text", "timestamp")

_T = TypeVar("_T")


class _Home(NamedTuple):
    """The corpus that a folder of queries searches, and the data set that it belongs to."""

    dataset: str
    memory_type: str
    origin: str
    corpus_folder: Path
    key: CandidateKey | None


def folder_sources(root: Path) -> list[CollectionFiles]:
    """A source for each corpus that a `queries.jsonl` at or below the absolute `root` searches."""
    homes: dict[_Home, dict[str, Path]] = collections.defaultdict(dict)
    seen: dict[tuple[str, str], Path] = {}
    for folder in _task_folders(root):
        home, subset = _official_task(folder) or _own_task(folder, root)
        if (other := seen.setdefault((home.dataset, subset), folder)) != folder:
            raise InputError(f"both {other} and {folder} are the task {home.dataset}/{subset}")
        homes[home][subset] = folder
    return [_source(home, folders) for home, folders in homes.items()]


def _task_folders(root: Path) -> Iterator[Path]:
    visited = set()
    for name, children, files in os.walk(root, followlinks=True):
        folder = Path(name)
        is_new = folder.resolve() not in visited  # A link may lead in a circle.
        visited.add(folder.resolve())
        children[:] = sorted(child for child in children if is_new and not _is_hidden(child))
        if is_new and (QUERIES in files or QRELS in files):
            yield folder


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _official_task(folder: Path) -> tuple[_Home, str] | None:
    """The task, if the folder lies where the layout of a data set of that name puts one."""
    lineage = [folder, *folder.parents]
    for dataset in LMEB_DATASETS.values():
        corpus_depth, depth = dataset.layout.value
        if depth >= len(lineage) or lineage[depth].name != dataset.folder:
            continue
        corpus_folder = lineage[depth - corpus_depth]
        if corpus_folder != folder and (folder / CORPUS).exists():
            continue
        subset = folder.relative_to(lineage[depth]).as_posix()
        if dataset.layout is Layout.FLAT:
            subset = dataset.name if dataset.name == "LMEB_SciFact" else dataset.folder
        key = dataset.candidates
        return _Home(dataset.name, dataset.memory_type, "lmeb", corpus_folder, key), subset
    return None


def _own_task(folder: Path, root: Path) -> tuple[_Home, str]:
    """A task of the data set `root`, or of `<Type>/<Name>` where the folders are named so."""
    corpus_folder = next((f for f in (folder, folder.parent) if (f / CORPUS).exists()), None)
    if corpus_folder is None:
        raise InputError(f"there is no {CORPUS} in {folder} or in the folder above it")
    top, memory_type = min(root, corpus_folder), "other"
    for above in (corpus_folder, *corpus_folder.parents):
        if above.is_relative_to(top) and above.parent.name.lower() in MEMORY_TYPES:
            top, memory_type = above, above.parent.name.lower()
    name = f"{top.name} (own)" if top.name in LMEB_DATASETS else top.name
    subset = top.name if folder == top else folder.relative_to(top).as_posix()
    key: CandidateKey | None = "either" if (corpus_folder / CANDIDATES).exists() else None
    return _Home(name, memory_type, "own", corpus_folder, key), subset


def _source(home: _Home, folders: Mapping[str, Path]) -> CollectionFiles:
    files = [home.corpus_folder / name for name in ([CORPUS, CANDIDATES] if home.key else [CORPUS])]
    files += [folder / name for folder in folders.values() for name in (QUERIES, QRELS)]
    for file in files:
        if not file.is_file():
            raise InputError(f"{file} is missing, and {home.dataset} cannot be scored without it")
    load = functools.partial(_load, home, folders)
    return CollectionFiles(home.dataset, home.memory_type, home.origin, files, load)


def _load(home: _Home, folders: Mapping[str, Path], in_order: bool) -> Collection:
    oddities: collections.Counter[str] = collections.Counter()

    def by_id(pairs: Iterator[tuple[str, _T]]) -> dict[str, _T]:
        listed = list(pairs)
        oddities["repeated_ids"] += len(listed) - len(found := dict(listed))
        return found

    documents = by_id(_read_corpus(home, in_order, oddities))
    records = read_record_lines(home.corpus_folder / CANDIDATES) if home.key else ()
    lists = by_id(
        (record.text("scene_id"), record.texts("candidate_doc_ids")) for record in records
    )
    subsets = {}
    for name, folder in folders.items():
        records = read_record_lines(folder / QUERIES)
        queries = by_id((record.text("id"), record.text("text")) for record in records)
        qrels: dict[str, dict[str, int]] = {}
        for query, document, relevance in _read_qrels(folder / QRELS):
            oddities["repeated_ids"] += document in qrels.setdefault(query, {})
            qrels[query][document] = relevance
        if not qrels.keys() & queries.keys():
            raise InputError(f"{folder / QRELS} judges none of the queries in {QUERIES}")
        subsets[name] = Subset(queries, qrels)
    return assemble(documents, subsets, lists, home.key, oddities)


def _read_corpus(
    home: _Home, in_order: bool, oddities: collections.Counter[str]
) -> Iterator[tuple[str, Document]]:
    """A document may lack its `text`, unless it has a key that seems to stand in its place."""
    path, has_text = home.corpus_folder / CORPUS, False
    beside_text: set[str] = set()
    without_text: dict[str, Record] = {}
    for number, record in enumerate(read_record_lines(path)):
        title, body = (record.optional_text(key) or "" for key in ("title", "text"))
        if body.strip():
            beside_text.update(key for key, value in record.fields.items() if value)
        else:
            oddities["documents_without_text"] += 1
            for key, value in record.fields.items():
                if key not in _CORPUS_KEYS and value and isinstance(value, str | list | dict):
                    without_text.setdefault(key, record)
        text = f"{title} {body}".strip()
        has_text = has_text or bool(text)
        time = number if in_order else _time(record) if home.origin == "own" else None
        yield record.text("id"), Document(text, time)
    if not has_text:
        raise InputError(f"{path} has no document with a 'title' or a 'text'")
    if keys := [key for key in without_text if key not in beside_text]:
        raise without_text[keys[0]].error(
            f"the document has no 'text', and its {', '.join(map(repr, keys)):.120} would not be "
            "searched; put the body under 'text', or remove what is not the body"
        )


def _time(record: Record) -> float | None:
    """The optional `timestamp` of a user's document, which is no part of LMEB's format."""
    if (text := record.optional_text("timestamp")) is None:
        return None
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        cause = f"'timestamp' must be a number or like 2023-05-28T13:56, not {text!r:.60}"
        raise record.error(cause) from None
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()


def _read_qrels(path: Path) -> Iterator[tuple[str, str, int]]:
    lines = [line.rstrip() for line in read_text(path).split("\n")]
    for count, (place, row, line) in enumerate(split_rows(lines, "\t", path)):
        cells = [cell.strip() for cell in row]
        if len(cells) == 3 and all(cells) and re.fullmatch(r"[+-]?\d{1,9}(\.0*)?", cells[2]):
            yield cells[0], cells[1], int(float(cells[2]))
        elif count or len(cells) != 3 or not re.match("score|rel|label|grade", cells[2], re.I):
            raise InputError(  # Anything but a header row, which BEIR's files have.
                f"{place}: expected a query id, a document id and a whole number, "
                f"separated by tabs, not {line!r:.80}"
            )
