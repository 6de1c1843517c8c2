"""Access by index to the records of a file that may be too large to hold."""

import itertools
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from jaxmem.errors import InputError

Item = TypeVar("Item")

_HELD_FILE_BYTES = 16 * 2**20


class IndexedFile(Generic[Item]):
    """Holds a small file's records. A large one is read again, so take its records in order."""

    def __init__(self, read: Callable[[Path], Iterator[Item]], path: Path) -> None:
        self._read, self._path = read, path
        self._held = list(read(path)) if path.stat().st_size <= _HELD_FILE_BYTES else None
        self._lock = threading.Lock()  # Input pipelines index from several threads.
        self._rest: Iterator[Item] = iter(())
        self._next = -1

    def scan(self) -> Iterator[Item]:
        return self._read(self._path) if self._held is None else iter(self._held)

    def __getitem__(self, index: int) -> Item:
        if self._held is not None:
            return self._held[index]
        with self._lock:
            if not 0 <= self._next <= index:
                self._rest, self._next = self.scan(), 0
            skipped, self._next = index - self._next, index + 1
            for item in itertools.islice(self._rest, skipped, None):
                return item
        raise InputError(f"{self._path} has changed since it was opened")
