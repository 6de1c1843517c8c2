import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.retrieval.metrics import CUTOFFS, capped_recall, ndcg
from jaxmem.retrieval.ranking import TopK, top_k

SCORES = st.one_of(st.sampled_from([-1.0, -0.0, 0.0, 0.5]), st.floats(allow_nan=False, width=32))


@given(st.lists(SCORES, max_size=40), st.integers(1, 12), st.integers(1, 9), st.randoms())
def test_blocks_in_any_order_equal_a_full_sort(scores, k, block, random):
    best, order = TopK(1, k), random.sample(range(len(scores)), len(scores))
    for start in range(0, len(order), block):
        positions = np.array(order[start : start + block])
        best.add([0], positions, np.array(scores)[None, positions])
    expected = sorted(zip(scores, range(len(scores)), strict=True), reverse=True)[:k]
    [ranking] = best.rankings()
    assert list(zip(ranking.scores, ranking.positions, strict=True)) == expected


def test_ndcg_counts_unreachable_documents_in_the_ideal():
    expected = (1 / math.log2(3)) / (2 + 1 / math.log2(3))
    assert ndcg(["x", "a"], {"a": 1, "absent": 2, "x": 0}) == pytest.approx(expected)
    assert ndcg(["x"], {"x": 0}) == 0


def test_recall_is_capped_at_k_and_undefined_without_relevant_documents():
    relevance = dict.fromkeys("abcde", 1)
    assert capped_recall(["a", "x", "b"], relevance, k=2) == 1 / 2
    assert capped_recall(["a", "x", "b"], relevance, k=10) == 2 / 5
    assert capped_recall(["a"], {"a": 0}) is None


@pytest.mark.peers
def test_ndcg_equals_pytrec_eval_on_random_rankings_with_ties():
    pytrec_eval = pytest.importorskip("pytrec_eval")
    random = np.random.default_rng(0)
    for _ in range(300):
        ids = sorted(f"d{number}" for number in range(random.integers(1, 120)))
        scores = random.integers(-2, 4, len(ids)) / 3
        judged = random.choice([*ids, "absent"], random.integers(1, 15))
        relevance = {str(id_): int(random.integers(-1, 4)) for id_ in judged}
        ranked = [ids[i] for i in top_k(np.arange(len(ids)), scores, max(CUTOFFS)).positions]
        measure = f"ndcg_cut.{','.join(map(str, CUTOFFS))}"
        evaluator = pytrec_eval.RelevanceEvaluator({"q": relevance}, {measure})
        expected = evaluator.evaluate({"q": dict(zip(ids, scores.tolist(), strict=True))})["q"]
        for k in CUTOFFS:
            assert ndcg(ranked, relevance, k) == pytest.approx(expected[f"ndcg_cut_{k}"], abs=1e-12)
