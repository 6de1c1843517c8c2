"""STRATA's figures, from its items."""

import itertools
import math
import statistics
from collections.abc import Sequence

from jaxmem.evaluate.runs import Json, spending
from jaxmem.evaluate.statistics import grouped, mean_interval, share, with_interval


def summarise_strata(items: Sequence[Json], ages: Sequence[int]) -> Json:
    """The figures for all facts, then for each kind and each tag.

    `absent` questions appear under their kind alone: an empty state would score on them, and there
    is nothing in them to forget.
    """
    stated = [item for item in items if item["kind"] != "absent"]
    kinds = grouped(items, lambda item: item["kind"])
    tags = sorted({tag for item in stated for tag in item["tags"]})
    return {
        **_curve(stated, ages),
        "kinds": {kind: _curve(kinds[kind], ages) for kind in sorted(kinds)},
        "tags": {tag: _curve([x for x in stated if tag in x["tags"]], ages) for tag in tags},
        "probes": len(items),
        "truncated": sum(item["truncated"] for item in items),
        **spending(items),
    }


def fact_key(item: Json) -> tuple[int, int, int]:
    return item["stream"], item["chunk"], item["fact"]


def _curve(items: Sequence[Json], ages: Sequence[int]) -> Json:
    learnt = {fact_key(item) for item in items if item["age"] == 0 and item["correct"]}
    by_age = grouped(items, lambda item: item["age"])
    rows = [_row(age, by_age.get(age, []), learnt) for age in ages]
    initial = rows[0]["accuracy"]
    known = [row for row in rows if row["retention"] is not None]
    return {
        "facts": rows[0]["n"],
        "initial_accuracy": initial,
        "initial_accuracy_interval": rows[0]["accuracy_interval"],
        "learning_failure": None if initial is None else 1 - initial,
        "half_life": half_life([(row["age"], row["retention"]) for row in known]),
        "half_life_interval": _half_life_interval(known) if known else None,
        "ages": rows,
    }


def _row(age: int, probed: Sequence[Json], learnt: set[tuple[int, int, int]]) -> Json:
    items = [item for item in probed if not item["out_of_range"]]
    kept = [item for item in items if fact_key(item) in learnt]
    updated = [item for item in items if item["stale"] is not None]
    retention = _score("retention", kept, "correct")
    if age == 0 and kept:
        retention["retention_interval"] = (1.0, 1.0)  # It is 1 by definition, not by sampling.
    occupancies = [item["occupancy"] for item in items if item["occupancy"] is not None]
    return {
        "age": age,
        "n": len(items),
        **_score("accuracy", items, "correct"),
        "n_learnt": len(kept),
        **retention,
        "forgetting": 1 - retention["retention"] if kept else None,
        "n_updated": len(updated),
        **_score("stale_rate", updated, "stale"),
        "mention_rate": share([item["mentioned"] for item in items]),
        **_log_likelihood(items),
        "out_of_range": len(probed) - len(items),
        "occupancy": statistics.fmean(occupancies) if occupancies else None,
    }


def _score(name: str, items: Sequence[Json], field: str) -> Json:
    return with_interval(name, [item[field] for item in items], [item["stream"] for item in items])


def _log_likelihood(items: Sequence[Json]) -> Json:
    # The stored items of a resumed run may lack it, and a mean of the rest would mislead.
    is_whole = all("log_likelihood" in item for item in items)
    known = [item for item in items if is_whole and item["log_likelihood"] is not None]
    values, streams = ([item[key] for item in known] for key in ("log_likelihood", "stream"))
    return {
        "log_likelihood": statistics.fmean(values) if values else None,
        "log_likelihood_interval": mean_interval(values, streams),
    }


def _half_life_interval(rows: Sequence[Json]) -> list[int | None]:
    """The measured ages on either side of where the band crosses a half; None is past them all."""
    ages = [row["age"] for row in rows]
    lows, highs = ([row["retention_interval"][end] for row in rows] for end in (0, 1))
    return [
        next((age for age, low in zip(ages, lows[1:], strict=False) if low <= 0.5), None),
        next((age for age, high in zip(ages, highs, strict=True) if high <= 0.5), None),
    ]


def half_life(curve: Sequence[tuple[int, float]]) -> float | None:
    """The age at which a curve first falls to a half, straight in log(1 + age) between points."""
    for (young, high), (old, low) in itertools.pairwise(curve):
        if low <= 0.5:
            part = (high - 0.5) / (high - low)
            return round(math.expm1((1 - part) * math.log1p(young) + part * math.log1p(old)), 6)
    return None
