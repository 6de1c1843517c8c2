"""SRRM's figures, from its items."""

import statistics
from collections.abc import Callable, Sequence

from jaxmem.evaluate.runs import Json, spending
from jaxmem.evaluate.statistics import (
    average_interval,
    grouped,
    ratio_interval,
    student_interval,
    with_interval,
)

_SCORES = ("retrieval", "reconstruction")
_COUNTS = ("questions", "reconstructions", "truncated", "out_of_range")


def _outcome(name: str) -> Callable[[Json], list[bool]]:
    return lambda item: [outcome == name for outcome in item["outcomes"]]


def _of_statements(field: str) -> Callable[[Json], list[bool]]:
    return lambda item: [number < item[field] for number in range(item["statements"])]


# Each share's task, and the hits and misses that one item adds to it.
_SHARES: dict[str, tuple[str, Callable[[Json], list[bool]]]] = {
    "retrieval": ("retrieval", lambda item: [item["correct"]]),
    "reconstruction": ("reconstruction", _outcome("restated")),
    "omission_rate": ("reconstruction", _outcome("omitted")),
    "confusion_rate": ("reconstruction", _outcome("confused")),
    "repetition_rate": ("reconstruction", _of_statements("repeated")),
    "invention_rate": ("reconstruction", _of_statements("invented")),
    "mention_rate": ("retrieval", lambda item: [item["mentioned"]]),
}


def summarise_srrm(items: Sequence[Json], loads: Sequence[int]) -> Json:
    """The figures for each load, and their plain means over the loads that have both scores."""
    rows = [_load(load, [item for item in items if item["load"] == load]) for load in loads]
    whole = [row for row in rows if all(row[name] is not None for name in _SCORES)]
    overall: Json = {}
    for name in _SHARES:
        known = [row for row in whole if row[name] is not None]
        values, intervals = ([row[key] for row in known] for key in (name, f"{name}_interval"))
        overall[name] = statistics.fmean(values) if known else None
        overall[f"{name}_interval"] = average_interval(values, intervals) if known else None
    counts = {name: sum(row[name] for row in rows) for name in _COUNTS}
    return {**overall, **_mpr(overall), **counts, **_cost(items), "loads": rows}


def _load(load: int, items: Sequence[Json]) -> Json:
    asked = {
        task: [item for item in items if item["task"] == task and not item["out_of_range"]]
        for task in _SCORES
    }
    shares: Json = {}
    for name, (task, hits_of) in _SHARES.items():
        hits = [hit for item in asked[task] for hit in hits_of(item)]
        trials = [item["trial"] for item in asked[task] for _ in hits_of(item)]
        shares |= with_interval(name, hits, trials)
    return {
        "facts": load,
        **shares,
        **_mpr(shares),
        "questions": len(asked["retrieval"]),
        "reconstructions": len(asked["reconstruction"]),
        "truncated": sum(item["truncated"] for item in asked["reconstruction"]),
        "out_of_range": sum(item["out_of_range"] for item in items),
        **_cost(items),
    }


def _cost(items: Sequence[Json]) -> Json:
    """The totals, and the means for a trial: one list at each load, with its questions."""
    by_trial = grouped(items, lambda item: item["trial"])
    cost = spending(items)
    for name in ("tokens", "seconds"):
        each = [spent for trial in by_trial.values() if (spent := spending(trial)[name])]
        interval = student_interval(each)
        cost[f"{name}_a_trial"] = statistics.fmean(each) if each else None
        cost[f"{name}_a_trial_interval"] = interval and (max(interval[0], 0.0), interval[1])
    return cost


def _mpr(scores: Json) -> Json:
    top, bottom = scores["reconstruction"], scores["retrieval"]
    if top is None or not bottom:
        return {"mpr": None, "mpr_interval": None}
    interval = ratio_interval(
        top, scores["reconstruction_interval"], bottom, scores["retrieval_interval"]
    )
    return {"mpr": top / bottom, "mpr_interval": interval}
