"""Deals a folder of books among the splits, so that no two splits share one."""

from pathlib import Path

from jaxmem.data.datasets.download import fetch
from jaxmem.data.datasets.homes import CREDITS, data_dir, downloads
from jaxmem.errors import InputError

_HELD_OUT = 10  # One book in this many goes to each of validation and test.


def books_of_split(path: Path | None, split: str) -> list[Path]:
    """The books for `split`. A path that names one file is used as it is.

    A folder with a subfolder for the split gives that subfolder's books. In any other, by order of
    name, the last tenth is for test, the tenth before it for validation and the rest for training.
    """
    if path is None:
        path = data_dir() / "books"
        defaults = downloads("books")
        if {book.name for book in path.glob("[!.]*")} <= {book.target for book in defaults}:
            fetch(defaults, path, CREDITS["books"])  # Never among a user's own books.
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


def _texts(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("[!.]*") if path.suffix.lower() == ".txt")
    return sorted(filter(Path.is_file, found), key=lambda path: path.name.casefold())
