"""From the records of runs to means over seeds, and GMR's paired differences."""

import collections
import statistics
from collections.abc import Sequence
from typing import Any

from jaxmem.errors import InputError
from jaxmem.evaluate.statistics import student_interval
from jaxmem.study.config import Design

Record = dict[str, Any]

ORIGINS = ("natural", "generated")


def main_metric(scores: Record, ages: Sequence[int]) -> float:
    return statistics.fmean(row["accuracy"] for row in scores["ages"] if row["age"] in ages)


def summarise(records: Sequence[Record], design: Design) -> Record:
    """Every seed in `records` has all its runs."""
    starts = {(record["seed"], record["first_weights"]) for record in records}
    if len(starts) > len(dict(starts)):
        raise InputError(
            "the runs of one seed started from different warm-ups, so they are not paired; "
            "delete that seed's records, and run it in one place or copy its warm-up along"
        )
    main_ages = {size.state_bytes: size.main_ages for size in design.sizes}
    runs = [
        {
            **{key: record[key] for key in ("arm", "state_bytes", "seed")},
            **_with_main(record["scores"], main_ages[record["state_bytes"]]),
            **{key: record[key] for key in ("cost", "loss", "first_weights", "machine")},
            "implementation": record.get("implementation"),
        }
        for record in records
    ]
    groups = collections.defaultdict(list)
    for run in sorted(runs, key=lambda run: list(main_ages).index(run["state_bytes"])):
        groups[run["arm"], run["state_bytes"]].append(run)
    return {
        "seeds": list(dict.fromkeys(run["seed"] for run in runs)),
        "teacher": next((record["teacher"] for record in records if record["teacher"]), None),
        "differences": [
            _difference(groups[ours, size], group)
            for (arm, size), group in groups.items()
            # The mask is matched to GMR without a pool, so it is set against that too.
            for ours in (("gmr", "gmr_unpooled") if arm == "masked" else ("gmr",))
            if arm != ours and (ours, size) in groups
        ],
        "arms": list(map(_means, groups.values())),
        "runs": runs,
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
    scores = ("main", "initial_accuracy", "ages", *_origins(runs), "late", "updated", "cost")
    return {
        **{key: runs[0][key] for key in ("arm", "state_bytes")},
        **{key: _mean(_of(runs, key)) for key in scores},
        "retained_facts": _mean([run["loss"]["retained_facts"] for run in runs]),
    }


def _origins(runs: Sequence[Record]) -> list[str]:
    return [key for key in ORIGINS if all(key in run for run in runs)]


def _of(runs: Sequence[Record], key: str) -> list[Any]:
    return [run[key] for run in runs]


def _mean(values: Sequence[Any]) -> Any:
    """Of numbers, less any None; or of like records and lists, member by member."""
    if isinstance(first := values[0], dict):
        return {
            x: first[x] if x == "age" else _mean([each.get(x) for each in values]) for x in first
        }
    if isinstance(first, list):
        return [_mean(members) for members in zip(*values, strict=True)]
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
