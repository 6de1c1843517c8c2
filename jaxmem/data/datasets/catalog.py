"""The one way in to every data set."""

import collections
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.data.datasets.babi import load_babi
from jaxmem.data.datasets.babilong import load_babilong
from jaxmem.data.datasets.dataset import Contents, Dataset
from jaxmem.data.datasets.fairytaleqa import load_fairytaleqa
from jaxmem.data.datasets.homes import data_dir
from jaxmem.data.datasets.lengths import parse_length
from jaxmem.data.datasets.locomo import load_locomo
from jaxmem.data.datasets.longmemeval import load_longmemeval
from jaxmem.data.lexicon import SPLITS
from jaxmem.errors import InputError, unknown_name

CHUNK_WORDS = 60
_FEWEST_CHUNK_WORDS = 8


class _Loader(NamedTuple):
    """`file_names` are the official ones, for a data set that is a single file."""

    load: Callable[..., Contents]
    options: tuple[str, ...] = ()
    file_names: tuple[str, ...] = ()


_LOADERS = {
    "babi": _Loader(load_babi, ("split", "tasks", "lengths", "books", "seed")),
    "babilong": _Loader(load_babilong, ("tasks", "lengths")),
    "fairytaleqa": _Loader(load_fairytaleqa, ("split",)),
    "locomo": _Loader(load_locomo, file_names=("locomo10",)),
    "longmemeval": _Loader(
        load_longmemeval,
        file_names=("longmemeval_oracle", "longmemeval_s_cleaned", "longmemeval_m_cleaned"),
    ),
}
DATASETS = tuple(_LOADERS)


def open_dataset(
    name: str,
    path: str | os.PathLike[str] | None = None,
    *,
    split: str | None = None,
    tasks: Sequence[str] = (),
    lengths: Sequence[int | str] = (),
    books: str | os.PathLike[str] | None = None,
    chunk_words: int = CHUNK_WORDS,
    seed: int = 0,
) -> Dataset:
    """One of `DATASETS`, checked and indexed. Its streams are built as they are used.

    Args:
        path: One file or a folder; by default the folder `name` in `JAXMEM_DATA`.
        split: `train`, `validation` or `test`, the default. Only `babi` and `fairytaleqa` have
            the first two.
        tasks: For `babi` and `babilong`, such as `["qa1", "qa2"]`; by default all that are there.
        lengths: For the same two, in tokens, such as `[0, 500, "4k"]`. `babi` makes every question
            at every length, by default 0k; `babilong` chooses among its files.
        books: What lengthens `babi`: a folder, which is dealt among the splits, or one text file.
            By default the folder `books` in `JAXMEM_DATA`.
        chunk_words: The most words in a chunk. Chunks end at sentences where they can.
        seed: Chooses `babi`'s stretches of prose, and where in them the statements go.
    """
    if name not in _LOADERS:
        raise unknown_name("data set", name, DATASETS)
    if split is not None and split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    if chunk_words < _FEWEST_CHUNK_WORDS:
        raise InputError(f"a chunk needs {_FEWEST_CHUNK_WORDS} words or more, not {chunk_words}")
    if isinstance(tasks, str) or isinstance(lengths, str | int):
        raise InputError('tasks and lengths are lists, such as ["qa1"] and ["4k"]')
    loader = _LOADERS[name]
    given: dict[str, Any] = {
        "split": split if split != "test" or "split" in loader.options else None,
        "tasks": list(dict.fromkeys(tasks)),
        "lengths": list(dict.fromkeys(map(parse_length, lengths))),
        "books": books and Path(books).expanduser(),
    }
    options = {option: value for option, value in given.items() if value}
    if unused := [option for option in options if option not in loader.options]:
        raise InputError(f"{name} has no choice of {unused[0]}")
    if "seed" in loader.options:
        options["seed"] = seed
    place = data_dir() / name if path is None else Path(path).expanduser()
    try:
        entries, notes, source = loader.load(_locate(place, loader), chunk_words, **options)
    except FileNotFoundError as error:
        raise InputError(str(error)) from None
    ids = collections.Counter(id_ for entry in entries for id_ in entry.categories)
    if not ids:
        raise InputError(f"{place} has no questions")
    if repeated := [id_ for id_, count in ids.items() if count > 1]:
        raise InputError(f"{place} has the question {repeated[0]!r} more than once")
    notes = {cause: count for cause, count in sorted(notes.items()) if count}
    return Dataset(name, entries, notes, {"dataset": name, **source, "chunk_words": chunk_words})


def _locate(place: Path, loader: _Loader) -> Path:
    if not place.exists():
        raise FileNotFoundError(f"{place} does not exist")
    if not (loader.file_names and place.is_dir()):
        return place
    files = sorted([*place.rglob("[!.]*.json"), *place.rglob("[!.]*.json.gz")])
    files = [file for file in files if file.name.partition(".")[0] in loader.file_names] or files
    if not files:
        raise FileNotFoundError(f"{place} has no {loader.file_names[0]}.json")
    if len(files) > 1:
        raise InputError(f"{place} holds both {files[0].name} and {files[1].name}; name one file")
    return files[0]
