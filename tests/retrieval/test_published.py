"""The real files, against the scores in github.com/embeddings-benchmark/results."""

import collections

import pytest

from jaxmem.data.datasets.longmemeval import read_instances
from jaxmem.retrieval import BM25, load_encoder, run_lmeb

pytestmark = pytest.mark.real


def test_bm25_on_locomo(real_data, tmp_path):
    results = run_lmeb(BM25(), real_data / "locomo", tmp_path).results
    assert results["ndcg_at_10"] == pytest.approx(0.4216, abs=0.001)
    assert results["capped_recall_at_10"] == pytest.approx(0.5402, abs=0.001)
    assert {row["name"]: row["n"] for row in results["datasets"][0]["subsets"]} == {
        "single_hop": 840,
        "multi_hop": 280,
        "temporal_reasoning": 321,
        "open_domain": 89,
        "adversarial": 446,
    }


@pytest.mark.long
def test_minilm_on_locomo(real_data, tmp_path):
    encoder = load_encoder("sentence-transformers/all-MiniLM-L6-v2")
    results = run_lmeb(encoder, real_data / "locomo", tmp_path).results
    assert results["ndcg_at_10"] == pytest.approx(0.2586, abs=0.005)


def test_longmemevals_oracle_loads_and_is_reported_as_trivial(real_data, tmp_path):
    path = real_data / "longmemeval/longmemeval_oracle.json.gz"
    instances = list(read_instances(path))
    types = collections.Counter(instance.question_type for instance in instances)
    assert sorted(types.values()) == [30, 56, 70, 78, 133, 133]
    assert sum(instance.id.endswith("_abs") for instance in instances) == 30
    run = run_lmeb(BM25(), path, tmp_path)
    assert sum(len(item["relevance"]) for item in run.items()) == 948
    assert run.results["datasets"][0]["oddities"] == {"trivial_queries": 500}
