"""What ranks documents: BM25, any encoder by cosine, and a fusion of several."""

import dataclasses
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from jaxmem.errors import InputError
from jaxmem.evaluate.statistics import grouped
from jaxmem.retrieval.cache import EmbeddingCache
from jaxmem.retrieval.ranking import Positions, Ranking, TopK, top_k

_INSTRUCTION_MARK = "Instruct: "
_DOCUMENT_BLOCK = 8192
_QUERY_BLOCK = 128
_TEXTS_PER_SAVE = 512
_FUSION_DEPTH = 1000


class Query(NamedTuple):
    """A query, and the ascending positions of the documents it may return (None for all)."""

    text: str
    candidates: Positions | None = None
    instruction: str = ""


@runtime_checkable
class Retriever(Protocol):
    def search(self, documents: Sequence[str], queries: Sequence[Query], k: int) -> list[Ranking]:
        """The best `k` candidates of each query, or all of them if there are fewer."""

    def describe(self) -> dict[str, Any]:
        """A `name`, a count of `parameters` or None, and all else that decides its rankings."""


class Encoder(Protocol):
    """Anything with `encode`, such as a `SentenceTransformer`.

    It may also have `describe()`, as a retriever does. Its embeddings are cached and its runs
    resume if the description has a `fingerprint`: a string that changes whenever they would.
    """

    def encode(self, texts: list[str], /) -> Any:
        """One row of numbers for each text, as anything that NumPy can read."""


class BM25:
    """LMEB's lexical baseline: bm25s with English stop words and stemming, and no instructions."""

    def search(self, documents: Sequence[str], queries: Sequence[Query], k: int) -> list[Ranking]:
        import bm25s  # Importing it starts JAX.
        import Stemmer

        options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
        corpus = bm25s.tokenize(list(documents), **options)
        index = bm25s.BM25()
        if has_words := any(corpus.vocab):
            index.index(corpus, show_progress=False)
        all_words = bm25s.tokenize([query.text for query in queries], return_ids=False, **options)
        everything = np.arange(len(documents))
        rankings = []
        for query, words in zip(queries, all_words, strict=True):
            known = [word for word in words if word and word in corpus.vocab]
            scores = index.get_scores(known) if has_words and known else np.zeros(len(documents))
            positions = everything if query.candidates is None else query.candidates
            rankings.append(top_k(positions, scores[positions], k))
        return rankings

    def describe(self) -> dict[str, Any]:
        return {"name": "bm25", "parameters": None}


@dataclasses.dataclass(frozen=True)
class Dense:
    """Ranks by the cosine of embeddings, holding one block of the corpus at a time.

    Attributes:
        query_prefix: Goes before each query, as `query: ` must for E5. None takes the encoder's
            attribute of this name, if it has one. `document_prefix` is alike.
        cache: Whether to keep embeddings on disk, for an encoder that has a fingerprint.
    """

    encoder: Encoder
    query_prefix: str | None = None
    document_prefix: str | None = None
    cache: bool = True
    _instance: str = dataclasses.field(default_factory=lambda: secrets.token_hex(4), init=False)

    def __post_init__(self) -> None:
        if isinstance(self.encoder, str):  # It has an `encode` of another kind.
            raise InputError(f"expected an encoder, such as load_encoder({self.encoder!r})")
        if not callable(getattr(self.encoder, "encode", None)):
            raise InputError(f"a {type(self.encoder).__name__} has no method `encode`")

    def search(self, documents: Sequence[str], queries: Sequence[Query], k: int) -> list[Ranking]:
        if not queries:
            return []
        settings = self.describe()
        vectors = self._embed([_query_text(query, settings["query_prefix"]) for query in queries])
        groups = group_by_candidates(queries, len(documents))
        needed = np.zeros(len(documents), bool)
        for candidates, _ in groups:
            needed[candidates] = True
        wanted = np.flatnonzero(needed)
        best = TopK(len(queries), k)
        for start in _progress(range(0, len(wanted), _DOCUMENT_BLOCK), "Ranking", "block"):
            block = wanted[start : start + _DOCUMENT_BLOCK]
            embedded = self._embed([settings["document_prefix"] + documents[i] for i in block])
            for candidates, rows in groups:
                low, high = np.searchsorted(candidates, [block[0], block[-1] + 1])
                positions = candidates[low:high]
                chosen = embedded[np.searchsorted(block, positions)]
                for first in range(0, len(rows), _QUERY_BLOCK):
                    some = rows[first : first + _QUERY_BLOCK]
                    best.add(some, positions, vectors[some] @ chosen.T)
        return best.rankings()

    def describe(self) -> dict[str, Any]:
        prefixes = {
            name: getattr(self.encoder, name, "") if chosen is None else chosen
            for name, chosen in [
                ("query_prefix", self.query_prefix),
                ("document_prefix", self.document_prefix),
            ]
        }
        own = self.encoder.describe() if hasattr(self.encoder, "describe") else {}
        if "fingerprint" not in own:
            # It may have changed since an earlier run, which therefore must not be resumed.
            own = {**own, "encoder_without_fingerprint": self._instance}
        return {"name": type(self.encoder).__name__, "parameters": None, **own, **prefixes}

    def _embed(self, texts: list[str]) -> Float[np.ndarray, "texts width"]:
        """Unit vectors, in float64 so that equal documents tie wherever they fall in a product."""
        fingerprint = self.describe().get("fingerprint") if self.cache else None
        with EmbeddingCache(fingerprint) as cache:
            found = cache.read(texts)
            missing = sorted((text for text in dict.fromkeys(texts) if text not in found), key=len)
            for start in _progress(range(0, len(missing), _TEXTS_PER_SAVE), "Encoding", "batch"):
                batch = missing[start : start + _TEXTS_PER_SAVE]
                fresh = dict(zip(batch, _encode(self.encoder, batch), strict=True))
                cache.write(fresh)
                found |= fresh
        vectors = np.array([found[text] for text in texts], np.float64)
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


class Fusion:
    """Adds up retrievers' scores, each rescaled to 0-1 over its best 1,000 for the query."""

    def __init__(self, *retrievers: Retriever) -> None:
        self.retrievers = retrievers

    def search(self, documents: Sequence[str], queries: Sequence[Query], k: int) -> list[Ranking]:
        depth = max(k, _FUSION_DEPTH)
        parts = [retriever.search(documents, queries, depth) for retriever in self.retrievers]
        return [_fuse(rankings, k) for rankings in zip(*parts, strict=True)]

    def describe(self) -> dict[str, Any]:
        parts = [retriever.describe() for retriever in self.retrievers]
        return {
            "name": " + ".join(part["name"] for part in parts),
            "parameters": sum(part["parameters"] or 0 for part in parts) or None,
            "parts": {str(number): part for number, part in enumerate(parts, 1)},
        }


def _query_text(query: Query, prefix: str) -> str:
    if not query.instruction.strip():
        return prefix + query.text
    if prefix.startswith(_INSTRUCTION_MARK):
        prefix = ""  # The task's instruction takes the place of the checkpoint's general one.
    return f"{prefix}{_INSTRUCTION_MARK}{query.instruction}\nQuery:{query.text}"


def group_by_candidates(queries: Sequence[Query], size: int) -> list[tuple[Positions, list[int]]]:
    """Each array of candidates with the numbers of the queries that share it."""
    rows = grouped(range(len(queries)), lambda row: id(queries[row].candidates))
    shared = [(queries[group[0]].candidates, group) for group in rows.values()]
    return [(np.arange(size) if array is None else array, group) for array, group in shared]


def _encode(encoder: Encoder, texts: list[str]) -> Float[np.ndarray, "texts width"]:
    vectors = np.asarray(encoder.encode(texts), np.float32)
    name = f"{type(encoder).__name__}.encode"
    if vectors.ndim != 2 or len(vectors) != len(texts):
        raise InputError(f"{name} must return shape ({len(texts)}, width), not {vectors.shape}")
    if (broken := np.flatnonzero(~np.isfinite(vectors).all(axis=1))).size:
        raise InputError(f"{name} returned NaN or infinity for {texts[broken[0]]!r:.80}")
    return vectors


def _fuse(rankings: Sequence[Ranking], k: int) -> Ranking:
    positions, slots = np.unique(
        np.concatenate([ranking.positions for ranking in rankings]), return_inverse=True
    )
    rescaled = [
        (scores - scores[-1]) / (scores[0] - scores[-1] or 1) if len(scores) else scores
        for _, scores in rankings
    ]
    return top_k(positions, np.bincount(slots, np.concatenate(rescaled)), k)


def _progress(steps: range, label: str, unit: str) -> Iterable[int]:
    return tqdm(steps, label, unit=unit, leave=False, delay=2, disable=None)
