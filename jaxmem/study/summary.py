"""From the records of runs to means over seeds, and GMR's paired differences."""

import itertools
import statistics
from collections.abc import Sequence
from typing import Any

from jaxmem.errors import InputError
from jaxmem.evaluate.statistics import grouped, student_interval
from jaxmem.study.config import Design, Sweep

Record = dict[str, Any]

ORIGINS = ("natural", "generated")
_SCORES = ("main", "initial_accuracy", "ages", "late", "updated", "cost")
_TRIAL = ("arm", "state_bytes", "retention", "margin")


def main_metric(scores: Record, ages: Sequence[int]) -> float:
    return statistics.fmean(row["accuracy"] for row in scores["ages"] if row["age"] in ages)


def summarise(records: Sequence[Record], design: Design) -> Record:
    """Every seed in `records` has all its runs."""
    runs = _runs(records, design)
    teacher = next((record["teacher"] for record in records if record["teacher"]), None)
    return {"teacher": teacher, **_compared(runs), "runs": runs}


def summarise_sweep(records: Sequence[Record], design: Sweep) -> Record:
    """`arms` and `differences` are at each size's initial accuracy; `curves` has every trial."""
    runs = _runs(records, design)
    curves = _grouped(runs, "arm", "state_bytes", "seed")
    least = {size.state_bytes: size.initial_accuracy for size in design.sizes}
    trials = _grouped([run | run["loss"] | {"arm": run["arm"]} for run in runs], *_TRIAL)
    return {
        **_compared([at_initial_accuracy(x, least[size]) for (_, size, _), x in curves.items()]),
        "curves": [dict(zip(_TRIAL, key, strict=True)) | _means(x) for key, x in trials.items()],
        "runs": runs,
    }


def at_initial_accuracy(curve: Sequence[Record], least: float) -> Record:
    """The best point with that much, on the line through these runs in the order of their weights.

    If the line has none, it is the run that comes nearest.
    """
    points = [run for run in curve if run["initial_accuracy"] >= least]
    for pair in itertools.pairwise(sorted(curve, key=lambda run: run["loss"]["retention"])):
        first, second = (run["initial_accuracy"] - least for run in pair)
        if first * second < 0:
            weights = abs(second), abs(first)
            points.append(pair[0] | {key: _mean(_of(pair, key), weights) for key in _SCORES})
    nearest = max(curve, key=lambda run: run["initial_accuracy"])
    return max(points, key=lambda run: run["main"], default=nearest)


def _runs(records: Sequence[Record], design: Design) -> list[Record]:
    starts = {((x["seed"], x["state_bytes"]), x["first_weights"]) for x in records}
    if len(starts) > len(dict(starts)):
        raise InputError(
            "the runs of one seed started from different warm-ups, so they are not paired; "
            "delete that seed's records, and run it in one place or copy its warm-up along"
        )
    main_ages = {size.state_bytes: size.main_ages for size in design.sizes}
    return [
        {
            **{key: record[key] for key in ("arm", "state_bytes", "seed")},
            **_with_main(record["scores"], main_ages[record["state_bytes"]]),
            **{key: record[key] for key in ("cost", "loss", "first_weights", "machine")},
            "implementation": record.get("implementation"),
        }
        for record in records
    ]


def _grouped(runs: Sequence[Record], *keys: str) -> dict[tuple[Any, ...], list[Record]]:
    """In the order in which they first come, but size by size."""
    sizes = _of(runs, "state_bytes")
    by_size = sorted(runs, key=lambda run: sizes.index(run["state_bytes"]))
    return grouped(by_size, lambda run: tuple(run[key] for key in keys))


def _compared(runs: Sequence[Record]) -> Record:
    groups = _grouped(runs, "arm", "state_bytes")
    return {
        "seeds": list(dict.fromkeys(run["seed"] for run in runs)),
        "differences": [
            _difference(groups[ours, size], group)
            for (arm, size), group in groups.items()
            # The mask is matched to GMR without a pool, so it is set against that too.
            for ours in (("gmr", "gmr_unpooled") if arm == "masked" else ("gmr",))
            if arm != ours and (ours, size) in groups
        ],
        "arms": list(map(_means, groups.values())),
    }


def _with_main(scores: Record, ages: Sequence[int]) -> Record:
    parts = {key: _with_main(scores[key], ages) for key in ORIGINS if key in scores}
    return {"main": main_metric(scores, ages), **scores, **parts}


def _difference(gmr: Sequence[Record], other: Sequence[Record]) -> Record:
    def paired(ours: Sequence[Record], theirs: Sequence[Record]) -> Record:
        gaps = [a["main"] - b["main"] for a, b in zip(ours, theirs, strict=True)]
        return {"mean": statistics.fmean(gaps), "interval": student_interval(gaps), "by_seed": gaps}

    return {
        "arm": gmr[0]["arm"],
        "against": other[0]["arm"],
        "state_bytes": other[0]["state_bytes"],
        **paired(gmr, other),
        **{key: paired(_of(gmr, key), _of(other, key)) for key in _origins(gmr)},
    }


def _means(runs: Sequence[Record]) -> Record:
    return {
        **{key: runs[0][key] for key in ("arm", "state_bytes")},
        **{key: _mean(_of(runs, key)) for key in (*_SCORES, *_origins(runs))},
        "retained_facts": _mean([run["loss"]["retained_facts"] for run in runs]),
    }


def _origins(runs: Sequence[Record]) -> list[str]:
    return [key for key in ORIGINS if all(key in run for run in runs)]


def _of(runs: Sequence[Record], key: str) -> list[Any]:
    return [run[key] for run in runs]


def _mean(values: Sequence[Any], weights: Sequence[float] | None = None) -> Any:
    """Of numbers, less any None; or of like records and lists, member by member."""
    if isinstance(first := values[0], dict):
        return {
            x: first[x] if x == "age" else _mean([each.get(x) for each in values], weights)
            for x in first
        }
    if isinstance(first, list):
        return [_mean(members, weights) for members in zip(*values, strict=True)]
    pairs = zip(values, weights or [1] * len(values), strict=True)
    known = [(value, weight) for value, weight in pairs if value is not None]
    return statistics.fmean(*zip(*known, strict=True)) if known else None
