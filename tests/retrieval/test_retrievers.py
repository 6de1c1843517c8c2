import shutil
import types
from pathlib import Path

import numpy as np
import pytest

from jaxmem import InputError
from jaxmem.retrieval import BM25, retrievers
from jaxmem.retrieval.ranking import Ranking
from jaxmem.retrieval.retrievers import Dense, Fusion, Query
from tests.retrieval.helpers import DOCUMENTS, BagOfWords

TEXTS = list(DOCUMENTS.values())
KINDS = {
    "bm25": BM25,
    "dense": lambda: Dense(BagOfWords()),
    "fusion": lambda: Fusion(BM25(), Dense(BagOfWords())),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMEM_CACHE", str(tmp_path))
    return tmp_path / "embeddings"


def positions(rankings):
    return [ranking.positions.tolist() for ranking in rankings]


@pytest.mark.parametrize("kind", KINDS)
def test_every_retriever_honours_candidates_and_gives_ties_to_the_later_document(kind):
    queries = [
        Query("pear"),
        Query("pear", np.array([0, 2])),
        Query("pear", np.array([], int)),
        Query(""),
    ]
    assert positions(KINDS[kind]().search(TEXTS, queries, 3)) == [[1, 3, 2], [2, 0], [], [3, 2, 1]]


def test_bm25_stems_drops_stop_words_and_ignores_instructions():
    [ranking] = BM25().search(["apples", "the the", "plum"], [Query("the apple", None, "plum")], 3)
    assert ranking.positions[0] == 0
    assert (ranking.scores > 0).tolist() == [True, False, False]


def test_bm25_takes_its_statistics_from_the_whole_corpus():
    documents = ["rare", "common", "common thing", "common other"]
    assert positions(BM25().search(documents, [Query("rare common", np.arange(2))], 1)) == [[0]]


def test_bm25_accepts_a_corpus_without_words():
    assert positions(BM25().search(["", "a"], [Query("apple")], 5)) == [[1, 0]]


def test_blockwise_search_equals_one_big_product(monkeypatch):
    monkeypatch.setattr(retrievers, "_DOCUMENT_BLOCK", 7)
    monkeypatch.setattr(retrievers, "_QUERY_BLOCK", 2)
    random = np.random.default_rng(0)
    table = random.normal(size=(60, 8)).astype(np.float32)
    encoder = types.SimpleNamespace(encode=lambda texts: table[list(map(int, texts))])
    shared = np.arange(10, 30)
    lists = [None] * 3 + [shared] * 3 + [np.flatnonzero(random.random(50) < p) for p in (0.1, 0.6)]
    queries = [Query(str(50 + number), candidates) for number, candidates in enumerate(lists)]
    found = Dense(encoder).search(list(map(str, range(50))), queries, 6)
    unit = table / np.linalg.norm(table, axis=1, keepdims=True)
    for query, ranking in zip(queries, found, strict=True):
        cosines = unit[:50] @ unit[int(query.text)]
        allowed = range(50) if query.candidates is None else query.candidates
        expected = sorted(allowed, key=lambda position: -cosines[position])[:6]
        assert ranking.positions.tolist() == expected
        np.testing.assert_allclose(ranking.scores, cosines[expected], atol=1e-6)


@pytest.mark.parametrize(
    ("prefix", "instruction", "expected"),
    [
        ("query: ", "", "query: pear"),
        ("", "Find fruit", "Instruct: Find fruit\nQuery:pear"),
        ("query: ", "Find fruit", "query: Instruct: Find fruit\nQuery:pear"),
        ("Instruct: Search\nQuery:", "Find fruit", "Instruct: Find fruit\nQuery:pear"),
    ],
)
def test_prefixes_and_instructions_reach_the_encoder_with_candidates_only(
    prefix, instruction, expected
):
    encoder = BagOfWords()
    Dense(encoder, prefix, "passage: ").search(TEXTS, [Query("pear", np.arange(1), instruction)], 1)
    assert encoder.seen == [expected, "passage: red apple"]


def test_a_killed_search_keeps_what_it_encoded(monkeypatch):
    monkeypatch.setattr(retrievers, "_TEXTS_PER_SAVE", 2)

    class Dying(BagOfWords):
        def encode(self, texts):
            if len(self.seen) >= 3:
                raise KeyboardInterrupt
            return super().encode(texts)

    first, second, queries = Dying("v1"), BagOfWords("v1"), [Query("pear")]
    with pytest.raises(KeyboardInterrupt):
        Dense(first).search(TEXTS, queries, 4)
    assert positions(Dense(second).search(TEXTS, queries, 4)) == [[1, 3, 2, 0]]
    assert len(second.seen) == 2
    assert sorted(first.seen + second.seen) == sorted([*TEXTS, "pear"])


@pytest.mark.parametrize(("fingerprint", "use"), [("v2", True), (None, True), ("v1", False)])
def test_the_cache_serves_only_the_same_encoder_when_asked_to(fingerprint, use):
    for earlier in ("v1", None):
        Dense(BagOfWords(earlier)).search(TEXTS, [Query("pear")], 1)
    Dense(encoder := BagOfWords(fingerprint), cache=use).search(TEXTS, [Query("pear")], 1)
    assert len(encoder.seen) == 5


def test_a_stored_cache_of_version_1_still_reads(cache):
    shutil.copytree(Path(__file__).parent / "samples/embeddings", cache)
    encoder = BagOfWords("sample")
    [ranking] = Dense(encoder).search(["east", "north-east"], [Query("north")], 2)
    assert not encoder.seen
    np.testing.assert_allclose(ranking.scores, [0.8, 0], atol=1e-6)


def test_a_damaged_cache_is_named(cache):
    Dense(BagOfWords("v1")).search(TEXTS, [Query("pear")], 1)
    [file] = cache.iterdir()
    file.write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=f"{file.name}.*delete it"):
        Dense(BagOfWords("v1")).search(TEXTS, [Query("pear")], 1)


@pytest.mark.parametrize(
    ("output", "message"), [([1.0, 2.0], r"shape \(1, width\)"), ([[np.nan]], "NaN .* 'pear'")]
)
def test_a_faulty_encoder_is_refused(output, message):
    with pytest.raises(InputError, match=message):
        Dense(types.SimpleNamespace(encode=lambda texts: output)).search(TEXTS, [Query("pear")], 1)


@pytest.mark.parametrize("thing", ["a/model", object()])
def test_dense_needs_an_encoder(thing):
    with pytest.raises(InputError, match="encode"):
        Dense(thing)


def test_fusion_adds_scores_on_a_common_scale():
    def fixed(order, scores):
        ranking = Ranking(np.array(order), np.array(scores))
        return types.SimpleNamespace(search=lambda *_: [ranking])

    fusion = Fusion(fixed([0, 1, 2], [100.0, 80, 0]), fixed([2, 1, 0], [0.5, 0.4, 0.3]))
    [ranking] = fusion.search(TEXTS, [Query("")], 3)
    assert ranking.positions.tolist() == [1, 2, 0]
    np.testing.assert_allclose(ranking.scores, [1.3, 1, 1], atol=1e-6)
