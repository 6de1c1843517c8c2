"""A corpus with the queries that search it, joined by LMEB's rules for ids that do not match."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxmem.retrieval.catalog import CandidateKey
from jaxmem.retrieval.ranking import Positions

ODDITIES = {
    "unknown_qrels_documents": "judged documents missing from the corpus (in the ideal ranking)",
    "unknown_qrels_queries": "judged queries missing from the queries (ignored)",
    "unknown_candidates": "candidates missing from the corpus (ignored)",
    "unjudged_queries": "queries without a judgement (left out)",
    "queries_without_list": "queries without a candidate list (ranked over the whole corpus)",
    "queries_without_candidates": "queries with no candidate in the corpus (scored 0)",
    "unreachable_documents": "relevant documents that are not candidates (in the ideal ranking)",
    "trivial_queries": "queries whose candidates are all relevant (any ranking is right)",
    "documents_without_text": "documents with no text (searched by their titles alone)",
    "repeated_ids": "repeated ids and judgements (the last one counts)",
    "malformed_evidence": "questions with empty or malformed evidence (left out)",
}
"""What is counted in the data, and how it is treated."""


class Document(NamedTuple):
    text: str
    time: float | None = None


class Subset(NamedTuple):
    """The queries of one task by id, and for each the relevance of documents by id."""

    queries: dict[str, str]
    qrels: dict[str, dict[str, int]]


class JudgedQuery(NamedTuple):
    subset: str
    id: str
    text: str
    relevance: Mapping[str, int]
    candidates: Positions | None
    age: int | None
    """How many candidates are later than the latest relevant one, if they have times."""


@dataclasses.dataclass(frozen=True)
class Collection:
    """Documents in order of id, so that a tie goes to the larger id as in trec_eval."""

    ids: Sequence[str]
    texts: Sequence[str]
    queries: Sequence[JudgedQuery]
    oddities: collections.Counter[str]


@dataclasses.dataclass(frozen=True)
class CollectionFiles:
    """A collection that has been found but not yet read.

    Attributes:
        origin: `lmeb` for one of the 22 data sets in its own layout, `converted` for one rebuilt
            from its original file, `own` for any other.
        load: Reads it. Given true, it takes the order of the corpus file for the order in time.
    """

    dataset: str
    memory_type: str
    origin: str
    files: Sequence[Path]
    load: Callable[[bool], Collection]


def assemble(
    documents: Mapping[str, Document],
    subsets: Mapping[str, Subset],
    lists: Mapping[str, Sequence[str]],
    key: CandidateKey | None,
    oddities: collections.Counter[str],
) -> Collection:
    """Joins the parts by id, adding to `oddities`. `key` says how a query finds its list."""
    ids = sorted(documents)
    position = {id_: number for number, id_ in enumerate(ids)}
    times = np.array([documents[id_].time for id_ in ids], float)  # None becomes NaN.
    candidates_of = _resolve(lists, position, oddities)
    queries = []
    for name, (texts, qrels) in subsets.items():
        oddities["unknown_qrels_queries"] += len(qrels.keys() - texts.keys())
        for id_, text in texts.items():
            if not (relevance := qrels.get(id_)):
                oddities["unjudged_queries"] += 1
                continue
            candidates = _find_list(candidates_of, id_, key)
            relevant = [
                position[d] for d, grade in relevance.items() if grade > 0 and d in position
            ]
            reachable = np.array(relevant, int)
            if candidates is not None:
                reachable = reachable[np.isin(reachable, candidates)]
                oddities["queries_without_candidates"] += not len(candidates)
                oddities["trivial_queries"] += 0 < len(reachable) == len(candidates)
            oddities["queries_without_list"] += key is not None and candidates is None
            oddities["unknown_qrels_documents"] += sum(d not in position for d in relevance)
            oddities["unreachable_documents"] += len(relevant) - len(reachable)
            age = _age(times, reachable, candidates)
            queries.append(JudgedQuery(name, id_, text, relevance, candidates, age))
    return Collection(ids, [documents[id_].text for id_ in ids], queries, +oddities)


def _resolve(
    lists: Mapping[str, Sequence[str]],
    position: Mapping[str, int],
    oddities: collections.Counter[str],
) -> dict[str, Positions]:
    """Lists of ids as positions. Equal lists share an array, and so their queries one product."""
    distinct: dict[bytes, Positions] = {}
    resolved = {}
    for name, listed in lists.items():
        unique = set(listed)
        known = np.array(sorted(position[id_] for id_ in unique if id_ in position), int)
        oddities["unknown_candidates"] += len(unique) - len(known)
        resolved[name] = distinct.setdefault(known.tobytes(), known)
    return resolved


def _find_list(
    lists: Mapping[str, Positions], query_id: str, key: CandidateKey | None
) -> Positions | None:
    if key == "query" or (key == "either" and query_id in lists):
        return lists.get(query_id)
    return lists.get("_".join(query_id.split("_")[:2]))


def _age(
    times: Float[np.ndarray, " documents"], relevant: Positions, candidates: Positions | None
) -> int | None:
    if not len(relevant) or np.isnan(latest := times[relevant].max()):
        return None
    return int(np.sum((times if candidates is None else times[candidates]) > latest))
