"""Deals a folder of books among the splits, so that no two splits share one."""

from pathlib import Path

from jaxmem.data.datasets.download import Download, data_dir, fetch
from jaxmem.errors import InputError

_CREDIT = "books from Project Gutenberg, public domain in the United States"
_HOME = "https://github.com/GITenberg"
_BOOKS = (
    Download(
        f"{_HOME}/Pride-and-Prejudice_1342/raw/81db45c9c48c592f0b77f01fc59e677ad0a5634e/1342-0.txt",
        "pride-and-prejudice.txt",
        "48e0522844402a86a3ea98f0947ba85ea54838db3c59022299298ed968a5a163",
    ),
    Download(
        f"{_HOME}/The-Time-Machine_35/raw/154a5c628743bd7d35d1af0fc4bcc017f0e111e1/35-0.txt",
        "the-time-machine.txt",
        "0eb70818a4c7e2e04f91be807bad37ca5c1475cd51cec2a7b620c4db2b595ce4",
    ),
    Download(
        f"{_HOME}/Treasure-Island_120/raw/46f38f7b63dbda34415ce29ef5548023a8ba8dda/120-0.txt",
        "treasure-island.txt",
        "0fee2fef1b2ffde22e2c962bd8bc2b75ea1ae9b02b3fe85ef08d44f4cc1bb2de",
    ),
)
_HELD_OUT = 10  # One book in this many goes to each of validation and test.


def books_of_split(path: Path | None, split: str) -> list[Path]:
    """The books for `split`. A path that names one file is used as it is.

    A folder with a subfolder for the split gives that subfolder's books. In any other, by order of
    name, the last tenth is for test, the tenth before it for validation and the rest for training.
    """
    if path is None:
        path = data_dir() / "books"
        if {book.name for book in path.glob("[!.]*")} <= {book.target for book in _BOOKS}:
            fetch(_BOOKS, path, _CREDIT)  # Never among a user's own books.
    if path.is_file():
        return [path]
    if books := _texts(path / split):
        return books
    if len(books := _texts(path)) < 3:
        raise InputError(
            f"streams longer than 0k need books, and {path} has {len(books)}: put three or more "
            ".txt files there (Project Gutenberg's will do), one for each split, or name one book"
        )
    held = max(len(books) // _HELD_OUT, 1)
    shares = {"train": books[: -2 * held], "validation": books[-2 * held : -held]}
    return shares.get(split, books[-held:])


def fetch_if_ours(path: Path) -> None:
    """Fetches the book that a config names, if it is one of ours in its usual place."""
    if not path.exists() and path.parent == data_dir() / "books":
        fetch([book for book in _BOOKS if book.target == path.name], path.parent, _CREDIT)


def _texts(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("[!.]*") if path.suffix.lower() == ".txt")
    return sorted(filter(Path.is_file, found), key=lambda path: path.name.casefold())
