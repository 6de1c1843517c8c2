"""The figures of a QA run, from its items."""

import statistics
from collections.abc import Sequence

from jaxmem.data.stream import UNPLACED
from jaxmem.evaluate.qa.scoring import Scoring
from jaxmem.evaluate.runs import Json, spending
from jaxmem.evaluate.statistics import average_interval, mean_interval, share, share_interval


def summarise_qa(items: Sequence[Json], scoring: Scoring, categories: Sequence[str]) -> Json:
    """The figures for all questions, then for each category and each tag.

    A category has its own `tags`, which sets apart the items that were seen in training.
    """
    by_category: dict[str, Json] = {}
    for category in categories if scoring.by_category else sorted(categories):  # 4k before 16k.
        members = [item for item in items if item["category"] == category]
        by_category[category] = _figures(members, scoring) | {"tags": _by_tag(members, scoring)}
    overall = _figures(items, scoring)
    scored = [row for row in by_category.values() if row["n"]]
    category_mean = statistics.fmean(row["score"] for row in scored) if scored else None
    if scoring.by_category and scored:
        scores, intervals = ([row[key] for row in scored] for key in ("score", "score_interval"))
        overall |= {"score": category_mean, "score_interval": average_interval(scores, intervals)}
    # A reader that always abstains scores on the others, having remembered nothing.
    answerable = [item for item in items if item["kind"] != "absent"]
    return {
        "metric": scoring.metric,
        "metric_remark": scoring.remark,
        **overall,
        "category_mean": category_mean,
        "answerable": _figures(answerable, scoring) if len(answerable) < len(items) else None,
        "categories": by_category,
        "tags": _by_tag(items, scoring),
        "truncated": sum(item["truncated"] for item in items),
        **spending(items),
    }


def _by_tag(items: Sequence[Json], scoring: Scoring) -> Json:
    tags = sorted({tag for item in items for tag in item["tags"]} - {UNPLACED})
    return {tag: _figures([item for item in items if tag in item["tags"]], scoring) for tag in tags}


def _figures(asked: Sequence[Json], scoring: Scoring) -> Json:
    items = [item for item in asked if not item["out_of_range"]]
    # The stored items of a resumed run may lack a metric.
    names = (name for name in scoring.metrics if all(name in item["scores"] for item in items))
    scores = {name: [item["scores"][name] for item in items] for name in names}
    means = {name: statistics.fmean(values) if items else None for name, values in scores.items()}
    headline, groups = scores[scoring.metric], [item["stream"] for item in items]
    if scoring.graded:  # Resampling equal values would claim certainty.
        interval = mean_interval(headline, groups) if len(set(headline)) > 1 else None
    else:
        interval = share_interval(headline, groups)
    return {
        "score": means.pop(scoring.metric),
        "score_interval": interval,
        "n": len(items),
        "other_scores": means,
        "abstention_rate": share([item["abstained"] for item in items]),
        "out_of_range": len(asked) - len(items),
    }
