"""Exact top-k over blocks of scores, in memory that does not grow with the corpus."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Positions = Int[np.ndarray, " documents"]
"""Indices into a corpus."""

_NOTHING = np.iinfo(np.int64).min


class Ranking(NamedTuple):
    """One query's best documents, best first. Of two equal scores the later position wins."""

    positions: Positions
    scores: Float[np.ndarray, " documents"]


class TopK:
    """The `k` best documents so far for each of `queries` queries.

    A score and its position share one integer that sorts as the pair does, so a plain partition
    settles ties exactly, in whatever order the blocks arrive.
    """

    def __init__(self, queries: int, k: int) -> None:
        self._keys = np.full((queries, k), _NOTHING)

    def add(
        self,
        rows: Sequence[int],
        positions: Positions,
        scores: Float[np.ndarray, "rows documents"],
    ) -> None:
        """Offers the documents at `positions` to the queries numbered `rows`."""
        # Adding zero turns -0.0, whose bits differ, into 0.0.
        bits = (scores.astype(np.float32) + np.float32(0)).view(np.int32)
        keys = _flip_negative(bits).astype(np.int64) << 32 | positions
        keys = np.concatenate([self._keys[rows], keys], axis=1)
        keys.partition(-self._keys.shape[1], axis=1)
        self._keys[rows] = keys[:, len(positions) :]

    def rankings(self) -> list[Ranking]:
        return [_unpack(np.sort(keys[keys != _NOTHING])[::-1]) for keys in self._keys]


def top_k(positions: Positions, scores: Float[np.ndarray, " documents"], k: int) -> Ranking:
    """The ranking of one query, given all its scores at once."""
    best = TopK(1, k)
    best.add([0], positions, scores[None])
    return best.rankings()[0]


def _unpack(keys: Int[np.ndarray, " documents"]) -> Ranking:
    scores = _flip_negative((keys >> 32).astype(np.int32)).view(np.float32)
    return Ranking(keys & 0xFFFFFFFF, scores)


def _flip_negative(bits: Int[np.ndarray, "..."]) -> Int[np.ndarray, "..."]:
    """Makes the bits of floats sort as the floats do. It is its own inverse."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
