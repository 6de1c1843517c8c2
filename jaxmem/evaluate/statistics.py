"""95% intervals for scores whose items come in groups, such as the facts of one stream."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float
from scipy import special

Interval = tuple[float, float]
_Item = TypeVar("_Item")
_Key = TypeVar("_Key")

_TAIL = 0.025
_RESAMPLES = 2000


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def with_interval(name: str, hits: Sequence[bool], groups: Sequence[Hashable]) -> dict[str, Any]:
    """The share of hits and its interval, as results.json has them."""
    return {name: share(hits), f"{name}_interval": share_interval(hits, groups)}


def share_interval(hits: Sequence[bool], groups: Sequence[Hashable]) -> Interval | None:
    """Wilson's interval for the share of hits, at the sample size that the grouping leaves.

    The effective size is that of Korn and Graubard (1998): it shrinks when groups differ by more
    than chance, and when there are few of them. Unlike a bootstrap, the interval has a width at 0%
    and at 100%. A single group says nothing about how groups vary, so its items count as
    independent.
    """
    if not len(hits):
        return None
    sums, counts = _totals(hits, groups)
    size, rate = float(counts.sum()), float(sums.sum() / counts.sum())
    if (count := len(counts)) > 1:
        variance = count / (count - 1) * np.square(sums - rate * counts).sum() / size**2
        scarcity = (_critical(size - 1) / _critical(count - 1)) ** 2
        independent = rate * (1 - rate) / variance if variance > 0 else size
        size = min(size, float(independent)) * scarcity
    weight = float(special.ndtri(_TAIL)) ** 2 / size
    centre = (rate + weight / 2) / (1 + weight)
    radius = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return (centre - radius if rate > 0 else 0.0, centre + radius if rate < 1 else 1.0)


def share(hits: Sequence[bool]) -> float | None:
    return sum(hits) / len(hits) if hits else None


def mean_interval(
    values: Sequence[float], groups: Sequence[Hashable] | None = None
) -> Interval | None:
    """A bootstrap interval for the mean, resampling whole groups; None for fewer than two.

    Without `groups`, each value is its own. The percentiles are widened as in Hesterberg (2015),
    because plain ones are too narrow when groups are few.
    """
    sums, counts = _totals(values, range(len(values)) if groups is None else groups)
    if (count := len(counts)) < 2:
        return None
    generator = np.random.default_rng(0)
    draws = (generator.integers(count, size=count) for _ in range(_RESAMPLES))
    means = [sums[draw].sum() / counts[draw].sum() for draw in draws]
    tail = special.ndtr(-math.sqrt(count / (count - 1)) * _critical(count - 1))
    low, high = np.quantile(means, [tail, 1 - tail])
    return float(low), float(high)


def student_interval(values: Sequence[float]) -> Interval | None:
    """Student's interval for the mean of a few independent values; None for fewer than two."""
    if (count := len(values)) < 2:
        return None
    radius = _critical(count - 1) * float(np.std(values, ddof=1)) / math.sqrt(count)
    return float(np.mean(values)) - radius, float(np.mean(values)) + radius


def average_interval(scores: Sequence[float], intervals: Sequence[Interval]) -> Interval:
    """An interval for the plain mean of independent scores, from one for each (MOVER)."""
    distances = np.square(np.asarray(intervals) - np.asarray(scores)[:, None])
    below, above = np.sqrt(distances.sum(axis=0)) / len(scores)
    return max(float(np.mean(scores) - below), 0.0), min(float(np.mean(scores) + above), 1.0)


def ratio_interval(
    top: float, top_interval: Interval, bottom: float, bottom_interval: Interval
) -> Interval | None:
    """An interval for `top / bottom` from one for each; None if `bottom` may be zero.

    This is the MOVER method of Donner and Zou (2012). It takes the two estimates as independent,
    which errs on the wide side when they rise and fall together.
    """
    if bottom_interval[0] <= 0:
        return None

    def limit(top_limit: float, bottom_limit: float, sign: int) -> float:
        # A root of (top - r bottom)^2 = (top - top_limit)^2 + r^2 (bottom - bottom_limit)^2.
        constant = top_limit * (2 * top - top_limit)
        square = bottom_limit * (2 * bottom - bottom_limit)
        middle = top * bottom
        root = math.sqrt(max(middle**2 - constant * square, 0.0))
        if sign > 0:
            return (middle + root) / square
        return constant / (middle + root) if constant > 0 else 0.0

    (top_low, top_high), (bottom_low, bottom_high) = top_interval, bottom_interval
    return limit(top_low, bottom_high, -1), limit(top_high, bottom_low, +1)


def _critical(degrees_of_freedom: float) -> float:
    return float(special.stdtrit(degrees_of_freedom, 1 - _TAIL))


def _totals(
    values: Sequence[float], groups: Sequence[Hashable]
) -> tuple[Float[np.ndarray, " G"], Float[np.ndarray, " G"]]:
    """The sum and the number of the values in each group."""
    numbers: dict[Hashable, int] = {}
    index = np.array([numbers.setdefault(group, len(numbers)) for group in groups], dtype=int)
    return np.bincount(index, np.asarray(values, dtype=float)), np.bincount(index).astype(float)
