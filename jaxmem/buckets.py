"""Folders in Google Cloud Storage. A bucket cannot lock, rename or append, so work is on a copy."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.files import cache_dir, write_atomically

_PREFIX = "gs://"


def is_bucket(place: str | os.PathLike[str]) -> bool:
    return os.fspath(place).startswith(_PREFIX)


class Bucket:
    """A `gs://` folder, and `copy`, the folder that stands for it on this host.

    Files go by their paths within either. An upload is whole or absent.
    """

    def __init__(self, place: str | os.PathLike[str]) -> None:
        from etils import epath

        self.url = os.fspath(place).rstrip("/")
        if not is_bucket(self.url):
            raise InputError(f"{place} names no bucket")
        self.copy: Path = (
            cache_dir() / "buckets" / hashlib.sha256(self.url.encode()).hexdigest()[:16]
        )
        self._root = epath.Path(self.url)

    def has(self, name: str = "") -> bool:
        with self._reaching():
            return (self._root / name).exists()

    def names(self, folder: str = "") -> list[str]:
        """Of all the files below `folder`."""
        with self._reaching():
            found = []
            for child in (self._root / folder).iterdir() if self.has(folder) else ():
                name = f"{folder}/{child.name}".removeprefix("/")
                if child.name not in ("", ".", ".."):  # An object may have any name.
                    found += self.names(name) if child.is_dir() else [name]
            return found

    def fetch(self, name: str) -> Path:
        with self._reaching():
            content = (self._root / name).read_bytes()
        write_atomically(self.copy / name, content)
        return self.copy / name

    def send(self, name: str) -> None:
        content = (self.copy / name).read_bytes()
        with self._reaching():
            (self._root / name).write_bytes(content)

    def remove(self, name: str) -> None:
        with self._reaching():
            (self._root / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except ImportError as error:
            raise InputError(f"{self.url} needs the `gcs` extra of jaxmem ({error})") from error
        except Exception as error:  # The back ends and their credentials have their own kinds.
            raise InputError(f"cannot use {self.url}: {type(error).__name__}: {error}") from error
