"""Scores a memory on held-out streams: by a fact's age, late in a stream, and once updated."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxmem.errors import InputError
from jaxmem.study.config import Design


class Timeline(NamedTuple):
    """When the F facts of a stream hold, in updates."""

    born: Int[np.ndarray, " F"]
    last: Int[np.ndarray, " F"]  # When it is last true.
    replaces: Int[np.ndarray, " F"]  # The fact that it updates, or -1.
    natural: Bool[np.ndarray, " F"]
    updates: int


def probe_times(streams: Sequence[Timeline], design: Design) -> list[Int[np.ndarray, "A F"]]:
    """After how many updates to ask each fact, A times over; -1 not to ask."""
    if not any(_groups(facts, design)[0].any() for facts in streams):
        raise InputError("no held-out fact reaches the greatest age; raise study.rows or .chunks")
    return [_times(facts, design) for facts in streams]


def tally(
    streams: Sequence[Timeline], answered: Sequence[Bool[np.ndarray, "A F"]], design: Design
) -> dict[str, Any]:
    """`answered` tells which probes were right, at their `probe_times`."""

    def outcomes(facts: Timeline, right: Bool[np.ndarray, "A F"]) -> tuple[np.ndarray, ...]:
        cohort, late, updated = _groups(facts, design)
        new, old = right[-2, updated], right[-1, facts.replaces[updated]]
        return right[:-2, cohort].T, facts.natural[cohort], right[0, late], new, old

    each = zip(*map(outcomes, streams, answered), strict=True)
    by_age, natural, late, new_value, old_value = map(np.concatenate, each)
    scores = {
        **_by_age(by_age, design),
        "late": {"n": len(late), "accuracy": _share(late)},
        "updated": {"n": len(new_value), "accuracy": _share(new_value), "stale": _share(old_value)},
    }
    if natural.any() and not natural.all():
        scores["natural"] = _by_age(by_age[natural], design)
        scores["generated"] = _by_age(by_age[~natural], design)
    return scores


def _by_age(marks: Bool[np.ndarray, "cohort ages"], design: Design) -> dict[str, Any]:
    return {
        "initial_accuracy": _share(marks[:, 0]),
        "ages": [
            {
                "age": age,
                "n": len(right),
                "accuracy": _share(right),
                "retention": _share(right[marks[:, 0]]),
            }
            for age, right in zip(design.ages, marks.T, strict=True)
        ],
    }


def _groups(facts: Timeline, design: Design) -> tuple[Bool[np.ndarray, " F"], ...]:
    """Facts that stay true for the greatest age, those of the last third, and updated ones."""
    lifetime = facts.last - facts.born
    return (
        lifetime >= max(design.ages[-1], 1),
        (lifetime >= 0) & (3 * facts.born > 2 * facts.updates),
        (facts.replaces >= 0) & (lifetime >= design.updated_age),
    )


def _times(facts: Timeline, design: Design) -> Int[np.ndarray, "A F"]:
    """A row for each age. The last two ask at once for a fact and for the one it replaced."""
    cohort, late, updated = _groups(facts, design)
    asked = np.zeros((len(design.ages) + 2, len(cohort)), bool)
    asked[:-2], asked[-2] = cohort, updated
    asked[0, late] = asked[-1, facts.replaces[updated]] = True
    later = np.stack([facts.born, facts.last + 1]) + design.updated_age
    times = np.vstack([facts.born + np.array(design.ages)[:, None], later])
    return np.where(asked, times.clip(0, facts.updates), -1)


def _share(hits: Bool[np.ndarray, " N"]) -> float | None:
    return float(hits.mean()) if len(hits) else None
