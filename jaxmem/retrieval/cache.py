"""Embeddings on disk: one SQLite file for each encoder, one row for each text."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxmem.errors import InputError
from jaxmem.files import cache_dir

FORMAT_VERSION = 1
Vector = Float[np.ndarray, " width"]

_SECONDS_TO_WAIT_FOR_OTHER_RUNS = 120


class EmbeddingCache(contextlib.AbstractContextManager):
    """The embeddings of the encoder with this fingerprint; with None, nothing is kept.

    Each write is one transaction, so a killed run keeps whole vectors only, and runs can share it.
    """

    def __init__(self, fingerprint: str | None) -> None:
        name = f"{_digest(fingerprint or '').hex()}.v{FORMAT_VERSION}.sqlite"
        self._path = cache_dir() / "embeddings" / name if fingerprint else None

    def __enter__(self) -> Self:
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._explaining_errors():
            self._database = sqlite3.connect(
                self._path or ":memory:", timeout=_SECONDS_TO_WAIT_FOR_OTHER_RUNS
            )
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS embeddings (digest BLOB PRIMARY KEY, vector BLOB)"
            )
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()

    def read(self, texts: Iterable[str]) -> dict[str, Vector]:
        """The vectors of those texts that have one."""
        select = "SELECT vector FROM embeddings WHERE digest = ?"
        with self._explaining_errors(), self._database:
            self._database.execute("BEGIN")  # One lock for all the look-ups.
            return {
                text: np.frombuffer(vector, "<f4")
                for text in texts
                for (vector,) in self._database.execute(select, [_digest(text)])
            }

    def write(self, vectors: Mapping[str, Vector]) -> None:
        rows = [(_digest(text), row.astype("<f4").tobytes()) for text, row in vectors.items()]
        with self._explaining_errors(), self._database:
            self._database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"cannot use the embedding cache {self._path}: {error}; "
                "delete it, or set JAXMEM_CACHE to another folder"
            ) from error


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
