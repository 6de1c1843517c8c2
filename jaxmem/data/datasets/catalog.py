"""The one way in to every data set.

A data set is a module with a `CREDIT` and two functions. `load(path, chunk_words, notes, ...)`
takes the options that it has, and raises `FileNotFoundError` for what a download could supply.
`downloads(...)` takes those that choose among its files.
"""

import collections
import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmem.data.datasets import (
    babi,
    babilong,
    fairytaleqa,
    friendsqa,
    locomo,
    longmemeval,
    molweni,
    qed,
    squad,
)
from jaxmem.data.datasets.dataset import Dataset, Loaded, Notes
from jaxmem.data.datasets.download import advice, data_dir, fetch
from jaxmem.data.datasets.haystack import parse_length
from jaxmem.data.synthetic.lexicon import SPLITS
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import user_path

DATASETS = {
    module.__name__.rpartition(".")[2]: module
    for module in (babi, babilong, fairytaleqa, friendsqa, locomo, longmemeval, molweni, qed, squad)
}
_FEWEST_CHUNK_WORDS = 8


def open_dataset(
    name: str,
    path: str | os.PathLike[str] | None = None,
    *,
    split: str | None = None,
    tasks: Sequence[str] = (),
    lengths: Sequence[int | str] = (),
    books: str | os.PathLike[str] | None = None,
    variant: str | None = None,
    chunk_words: int = 60,
    seed: int = 0,
) -> Dataset:
    """One of `DATASETS`, checked and indexed. Its streams are built as they are used.

    Args:
        path: One file or a folder; by default the folder `name` in `JAXMEM_DATA`, into which
            missing files are fetched from their public home.
        split: `train`, `validation` or `test`, the default. `babi`, `fairytaleqa` and `squad`
            have all three, and `molweni` has `train`. A file in SQuAD's layout is taken whole.
        tasks: For `babi` and `babilong`, such as `["qa1", "qa2"]`; by default all that are there.
        lengths: For the same two, in tokens, such as `[0, 500, "4k"]`. `babi` makes every question
            at every length, by default 0k; `babilong` chooses among its files.
        books: What lengthens `babi`: a folder, which is dealt among the splits, or one text file.
            By default the folder `books` in `JAXMEM_DATA`.
        variant: Which of `longmemeval`'s files to take from a folder: `oracle`, `s` or `m`.
        chunk_words: The most words in a chunk. Chunks end at sentences where they can.
        seed: Chooses `babi`'s stretches of prose, and where in them the statements go.
    """
    if name not in DATASETS:
        raise unknown_name("data set", name, DATASETS)
    if split is not None and split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    if chunk_words < _FEWEST_CHUNK_WORDS:
        raise InputError(f"a chunk needs {_FEWEST_CHUNK_WORDS} words or more, not {chunk_words}")
    if isinstance(tasks, str) or isinstance(lengths, str | int):
        raise InputError('tasks and lengths are lists, such as ["qa1"] and ["4k"]')
    if path == "":
        raise InputError(f"the path of {name} is empty")
    module = DATASETS[name]
    accepted = inspect.signature(module.load).parameters
    given: dict[str, Any] = {
        "split": split if split != "test" or "split" in accepted else None,
        "tasks": list(dict.fromkeys(tasks)),
        "lengths": list(dict.fromkeys(map(parse_length, lengths))),
        "books": books and user_path(books),
        "variant": variant and variant.lower(),
    }
    options = {option: value for option, value in given.items() if value}
    if unused := [option for option in options if option not in accepted]:
        raise InputError(f"{name} has no choice of {unused[0]}")
    if unknown := [task for task in tasks if task not in module.TASKS]:
        raise unknown_name("task", unknown[0], module.TASKS)
    if name == "babilong" and path is None:  # Not just those that earlier runs have fetched.
        options.setdefault("tasks", babilong.DEFAULT_TASKS)
    if "seed" in accepted:
        options["seed"] = seed
    place = data_dir() / name if path is None else user_path(path)
    (entries, source), counts = _load(name, place, chunk_words, options, may_fetch=path is None)
    ids = collections.Counter(id_ for entry in entries for id_ in entry.categories)
    if not ids:
        raise InputError(f"{place} has no questions")
    if repeated := [id_ for id_, count in ids.items() if count > 1]:
        raise InputError(f"{place} has the question {repeated[0]!r} more than once")
    notes = {cause: count for cause, count in sorted(counts.items()) if count}
    return Dataset(name, entries, notes, {"dataset": name, **source, "chunk_words": chunk_words})


def _load(
    name: str, place: Path, chunk_words: int, options: dict[str, Any], *, may_fetch: bool
) -> tuple[Loaded, Notes]:
    module, notes = DATASETS[name], Notes()
    choosing = inspect.signature(module.downloads).parameters
    wanted = module.downloads(**{key: options[key] for key in choosing if key in options})
    try:
        if not place.exists():
            raise FileNotFoundError(f"{place} does not exist")
        return module.load(place, chunk_words, notes, **options), notes
    except FileNotFoundError as error:
        if not may_fetch:
            by_hand = advice(wanted, place if place.is_dir() else data_dir() / name)
            raise InputError(
                f"{error}; leave out the path to have it fetched, or {by_hand}"
            ) from None
    fetch(wanted, place, module.CREDIT)
    return _load(name, place, chunk_words, options, may_fetch=False)
