"""The one way in to every data set."""

import collections
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.data.datasets.babi import BABI_TASKS, load_babi
from jaxmem.data.datasets.babilong import BABILONG_TASKS, load_babilong
from jaxmem.data.datasets.dataset import Contents, Dataset
from jaxmem.data.datasets.download import advice, fetch
from jaxmem.data.datasets.fairytaleqa import load_fairytaleqa
from jaxmem.data.datasets.friendsqa import load_friendsqa
from jaxmem.data.datasets.homes import CREDITS, LONGMEMEVAL_FILES, data_dir, downloads
from jaxmem.data.datasets.lengths import parse_length
from jaxmem.data.datasets.locomo import load_locomo
from jaxmem.data.datasets.longmemeval import load_longmemeval
from jaxmem.data.datasets.molweni import load_molweni
from jaxmem.data.datasets.qed import load_qed
from jaxmem.data.datasets.squad import load_squad
from jaxmem.data.synthetic.lexicon import SPLITS
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import user_path

CHUNK_WORDS = 60
_FEWEST_CHUNK_WORDS = 8
_CHOOSE_FILES = ("tasks", "lengths", "variant", "split")


class _Loader(NamedTuple):
    """`file_names` are the official ones, for a data set that is a single file."""

    load: Callable[..., Contents]
    options: tuple[str, ...] = ()
    file_names: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    suffix: str = ".json"


_LOADERS = {
    "babi": _Loader(load_babi, ("split", "tasks", "lengths", "books", "seed"), tasks=BABI_TASKS),
    "babilong": _Loader(load_babilong, ("tasks", "lengths"), tasks=BABILONG_TASKS),
    "fairytaleqa": _Loader(load_fairytaleqa, ("split",)),
    "friendsqa": _Loader(load_friendsqa, file_names=("friendsqa_dev",)),
    "locomo": _Loader(load_locomo, file_names=("locomo10",)),
    "longmemeval": _Loader(load_longmemeval, ("variant",), tuple(LONGMEMEVAL_FILES.values())),
    "molweni": _Loader(load_molweni, file_names=("test",)),
    "qed": _Loader(load_qed, file_names=("qed-dev",), suffix=".jsonlines"),
    "squad": _Loader(load_squad, ("split",)),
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
    variant: str | None = None,
    chunk_words: int = CHUNK_WORDS,
    seed: int = 0,
) -> Dataset:
    """One of `DATASETS`, checked and indexed. Its streams are built as they are used.

    Args:
        path: One file or a folder; by default the folder `name` in `JAXMEM_DATA`, into which
            missing files are fetched from their public home.
        split: `train`, `validation` or `test`, the default. Only `babi`, `fairytaleqa` and
            `squad` have the first two. A file in SQuAD's layout is taken whole.
        tasks: For `babi` and `babilong`, such as `["qa1", "qa2"]`; by default all that are there.
        lengths: For the same two, in tokens, such as `[0, 500, "4k"]`. `babi` makes every question
            at every length, by default 0k; `babilong` chooses among its files.
        books: What lengthens `babi`: a folder, which is dealt among the splits, or one text file.
            By default the folder `books` in `JAXMEM_DATA`.
        variant: Which of `longmemeval`'s files to take from a folder: `oracle`, `s` or `m`.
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
    if path == "":
        raise InputError(f"the path of {name} is empty")
    loader = _LOADERS[name]
    given: dict[str, Any] = {
        "split": split if split != "test" or "split" in loader.options else None,
        "tasks": list(dict.fromkeys(tasks)),
        "lengths": list(dict.fromkeys(map(parse_length, lengths))),
        "books": books and user_path(books),
        "variant": variant and variant.lower(),
    }
    options = {option: value for option, value in given.items() if value}
    if unused := [option for option in options if option not in loader.options]:
        raise InputError(f"{name} has no choice of {unused[0]}")
    if options.get("variant", "oracle") not in LONGMEMEVAL_FILES:
        raise unknown_name("variant", options["variant"], LONGMEMEVAL_FILES)
    if unknown := [task for task in tasks if task not in loader.tasks]:
        raise unknown_name("task", unknown[0], loader.tasks)
    if name == "babilong" and path is None:  # Not just those that earlier runs have fetched.
        options.setdefault("tasks", BABI_TASKS)
    if "seed" in loader.options:
        options["seed"] = seed
    place = data_dir() / name if path is None else user_path(path)
    entries, notes, source = _load(name, place, chunk_words, options, may_fetch=path is None)
    ids = collections.Counter(id_ for entry in entries for id_ in entry.categories)
    if not ids:
        raise InputError(f"{place} has no questions")
    if repeated := [id_ for id_, count in ids.items() if count > 1]:
        raise InputError(f"{place} has the question {repeated[0]!r} more than once")
    notes = {cause: count for cause, count in sorted(notes.items()) if count}
    return Dataset(name, entries, notes, {"dataset": name, **source, "chunk_words": chunk_words})


def _load(
    name: str, place: Path, chunk_words: int, options: dict[str, Any], *, may_fetch: bool
) -> Contents:
    """A loader raises `FileNotFoundError` for what a download could supply."""
    loader, arguments = _LOADERS[name], dict(options)
    try:
        located = _locate(place, loader, arguments.pop("variant", None))
        return loader.load(located, chunk_words, **arguments)
    except FileNotFoundError as error:
        choice = {key: options[key] for key in _CHOOSE_FILES if key in options}
        wanted = downloads(name, **choice)
        if not may_fetch:
            by_hand = advice(wanted, place if place.is_dir() else data_dir() / name)
            raise InputError(
                f"{error}; leave out the path to have it fetched, or {by_hand}"
            ) from None
    fetch(wanted, place, CREDITS[name])
    return _load(name, place, chunk_words, options, may_fetch=False)


def _locate(place: Path, loader: _Loader, variant: str | None) -> Path:
    names: Sequence[str] = loader.file_names
    if not place.exists():
        raise FileNotFoundError(f"{place} does not exist")
    if variant and not place.is_dir():
        raise InputError(f"a variant is chosen from a folder, and {place} is a file")
    if not (names and place.is_dir()):
        return place
    names = [LONGMEMEVAL_FILES[variant]] if variant else names
    found = sorted(file for gz in ("", ".gz") for file in place.rglob(f"[!.]*{loader.suffix}{gz}"))
    files = [file for file in found if file.name.partition(".")[0] in names]
    if not (files := files if files or variant else found):
        raise FileNotFoundError(f"{place} has no {names[0]}{loader.suffix}")
    if len(files) > 1:
        raise InputError(f"{place} holds both {files[0].name} and {files[1].name}; choose one")
    return files[0]
