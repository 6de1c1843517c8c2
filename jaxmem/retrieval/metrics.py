"""LMEB's two scores for one query. `relevance` has all its judgements, reachable or not."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

CUTOFFS = (1, 5, 10, 25, 50)


def ndcg(ranked: Sequence[str], relevance: Mapping[str, int], k: int = 10) -> float:
    """nDCG@k as trec_eval defines it: the gain is the relevance, and zero where it is negative."""
    ideal = _discounted(sorted(relevance.values(), reverse=True)[:k])
    return _discounted(relevance.get(id_, 0) for id_ in ranked[:k]) / ideal if ideal else 0.0


def capped_recall(ranked: Sequence[str], relevance: Mapping[str, int], k: int = 10) -> float | None:
    """Relevant documents in the top k, over as many as would fit; None if none is relevant."""
    relevant = {id_ for id_, grade in relevance.items() if grade > 0}
    return len(relevant.intersection(ranked[:k])) / min(k, len(relevant)) if relevant else None


METRICS = {
    f"{metric.__name__}_at_{k}": functools.partial(metric, k=k)
    for metric in (ndcg, capped_recall)
    for k in CUTOFFS
}
"""Both scores at every cut-off, under the names that results.json gives them."""


def _discounted(gains: Iterable[int]) -> float:
    return sum(max(gain, 0) / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
