"""From queries' scores to LMEB's means: subset, data set, memory type, unweighted at each step."""

import operator
import statistics
from collections.abc import Iterable, Mapping, Sequence

from jaxmem.evaluate.runs import Json
from jaxmem.evaluate.statistics import average_interval, grouped, mean_interval
from jaxmem.retrieval.catalog import LMEB_DATASETS, TASKS
from jaxmem.retrieval.metrics import METRICS

_WITH_INTERVALS = ("ndcg_at_10", "capped_recall_at_10")


def summarise(items: Iterable[Json], about: Mapping[str, Json]) -> Json:
    """The scores of results.json. `about` has each data set's `memory_type` and `origin`."""
    datasets = [
        _dataset(name, queries, about[name]) for name, queries in _group(items, "dataset").items()
    ]
    types = [
        {"name": name, **_mean_of_means(members)}
        for name, members in _group(datasets, "memory_type").items()
    ]
    official = [dataset for dataset in datasets if dataset["origin"] == "lmeb"]
    whole = [dataset for dataset in official if dataset["complete"]]
    complete = len(whole) == len(LMEB_DATASETS)
    return {
        **_mean_of_means(datasets),
        "complete": complete,
        "lmeb_mean_dataset": _mean_of_means(whole) if complete else None,
        "lmeb_mean_type": _mean_of_types(whole) if complete else None,
        "coverage": {
            "lmeb_tasks": sum(len(dataset["subsets"]) for dataset in official),
            "of": TASKS,
            "tasks": [f"{d['name']}/{s['name']}" for d in datasets for s in d["subsets"]],
        },
        "memory_types": types,
        "datasets": datasets,
    }


def _dataset(name: str, queries: Sequence[Json], about: Json) -> Json:
    subsets = [
        {"name": subset, **_mean_of_queries(members)}
        for subset, members in _group(queries, "subset").items()
    ]
    return {
        "name": name,
        **about,
        "complete": about["origin"] == "lmeb" and len(subsets) == LMEB_DATASETS[name].subsets,
        **_mean_of_means(subsets),
        "subsets": subsets,
        "ages": _by_age(queries),
    }


def _by_age(queries: Sequence[Json]) -> list[Json]:
    """The mean over queries whose evidence is of age 0, 1, 2-3, 4-7 and so on."""
    dated = (query for query in queries if query["age"] is not None)
    bands = grouped(dated, lambda query: query["age"].bit_length())
    return [
        {"min_age": 2**bits // 2, "max_age": 2**bits - 1, **_mean_of_queries(members)}
        for bits, members in sorted(bands.items())
    ]


def _mean_of_queries(queries: Sequence[Json]) -> Json:
    scores: Json = {"n": len(queries)}
    for metric in METRICS:
        values = [query[metric] for query in queries if query[metric] is not None]
        scores[metric] = statistics.fmean(values) if values else None
        if metric in _WITH_INTERVALS:
            scores[f"{metric}_interval"] = mean_interval(values)
    return scores


def _mean_of_means(parts: Sequence[Json]) -> Json:
    scores: Json = {"n": sum(part["n"] for part in parts)}
    for metric in METRICS:
        defined = [part for part in parts if part[metric] is not None]
        means = [part[metric] for part in defined]
        scores[metric] = statistics.fmean(means) if means else None
        if metric in _WITH_INTERVALS:
            intervals = [part[f"{metric}_interval"] for part in defined]
            # A subset of one query has no interval, and its true mean may be anywhere.
            widest = [interval or (0.0, 1.0) for interval in intervals]
            scores[f"{metric}_interval"] = (
                average_interval(means, widest) if any(intervals) else None
            )
    return scores


def _mean_of_types(datasets: Sequence[Json]) -> Json:
    return _mean_of_means([_mean_of_means(d) for d in _group(datasets, "memory_type").values()])


def _group(rows: Iterable[Json], key: str) -> dict[str, list[Json]]:
    return grouped(rows, operator.itemgetter(key))
