"""From the records of runs to means over seeds, and GMR's paired differences."""

import collections
import statistics
from collections.abc import Iterable, Sequence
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
    def over_seeds(parts: Sequence[Record]) -> Record:
        return {key: _mean(part.get(key) for part in parts) for key in parts[0]}

    def scores(runs: Sequence[Record]) -> Record:
        by_age = zip(*_of(runs, "ages"), strict=True)
        return {
            **{key: _mean(_of(runs, key)) for key in ("main", "initial_accuracy")},
            "ages": [over_seeds(rows) | {"age": rows[0]["age"]} for rows in by_age],
        }

    return {
        "arm": runs[0]["arm"],
        "state_bytes": runs[0]["state_bytes"],
        **scores(runs),
        **{key: scores(_of(runs, key)) for key in _origins(runs)},
        **{key: over_seeds(_of(runs, key)) for key in ("late", "updated", "cost")},
        "retained_facts": _mean(run["loss"]["retained_facts"] for run in runs),
    }


def _origins(runs: Sequence[Record]) -> list[str]:
    return [key for key in ORIGINS if all(key in run for run in runs)]


def _of(runs: Sequence[Record], key: str) -> list[Any]:
    return [run[key] for run in runs]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
