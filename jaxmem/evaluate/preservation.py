"""SRRM's figures, from its items."""

import statistics
from collections.abc import Sequence

from jaxmem.evaluate.runs import Json
from jaxmem.evaluate.statistics import average_interval, ratio_interval, share, share_interval
from jaxmem.evaluate.timing import spending

_SCORES = ("retrieval", "reconstruction")
_RATES = ("omission_rate", "confusion_rate", "repetition_rate", "invention_rate", "mention_rate")
_COUNTS = ("questions", "reconstructions", "truncated", "out_of_range")


def summarise_srrm(items: Sequence[Json], loads: Sequence[int]) -> Json:
    """The figures for each load, and their plain means over the loads that have both scores."""
    rows = [_load(load, [item for item in items if item["load"] == load]) for load in loads]
    whole = [row for row in rows if all(row[name] is not None for name in _SCORES)]
    overall: Json = {}
    for name in (*_SCORES, *_RATES):
        values = [row[name] for row in whole if row[name] is not None]
        overall[name] = statistics.fmean(values) if values else None
        if name in _SCORES:
            intervals = [row[f"{name}_interval"] for row in whole]
            overall[f"{name}_interval"] = average_interval(values, intervals) if whole else None
    counts = {name: sum(row[name] for row in rows) for name in _COUNTS}
    return {**overall, **_mpr(overall), **counts, **spending(items), "loads": rows}


def _load(load: int, items: Sequence[Json]) -> Json:
    asked = [item for item in items if not item["out_of_range"]]
    answers = [item for item in asked if item["task"] == "retrieval"]
    recitals = [item for item in asked if item["task"] == "reconstruction"]
    correct = [item["correct"] for item in answers]
    outcomes = [outcome for item in recitals for outcome in item["outcomes"]]
    restated = [outcome == "restated" for outcome in outcomes]
    trials = [item["trial"] for item in recitals for _ in item["outcomes"]]
    statements = sum(item["statements"] for item in recitals)

    def of_statements(field: str) -> float | None:
        return sum(item[field] for item in recitals) / statements if statements else None

    scores = {
        "retrieval": share(correct),
        "retrieval_interval": share_interval(correct, [item["trial"] for item in answers]),
        "reconstruction": share(restated),
        "reconstruction_interval": share_interval(restated, trials),
    }
    return {
        "facts": load,
        **scores,
        **_mpr(scores),
        "omission_rate": share([outcome == "omitted" for outcome in outcomes]),
        "confusion_rate": share([outcome == "confused" for outcome in outcomes]),
        "repetition_rate": of_statements("repeated"),
        "invention_rate": of_statements("invented"),
        "mention_rate": share([item["mentioned"] for item in answers]),
        "questions": len(answers),
        "reconstructions": len(recitals),
        "truncated": sum(item["truncated"] for item in recitals),
        "out_of_range": len(items) - len(asked),
        **spending(items),
    }


def _mpr(scores: Json) -> Json:
    top, bottom = scores["reconstruction"], scores["retrieval"]
    if top is None or not bottom:
        return {"mpr": None, "mpr_interval": None}
    interval = ratio_interval(
        top, scores["reconstruction_interval"], bottom, scores["retrieval_interval"]
    )
    return {"mpr": top / bottom, "mpr_interval": interval}
