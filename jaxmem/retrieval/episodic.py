"""An episodic memory's recall as a retriever."""

from collections.abc import Sequence
from typing import Any

import jax
from tqdm import tqdm

from jaxmem.backbone.sentence_encoder import load_encoder
from jaxmem.errors import InputError
from jaxmem.memory import EpisodicMemory
from jaxmem.retrieval.ranking import Ranking, top_k
from jaxmem.retrieval.retrievers import Query, group_by_candidates


class Recall:
    """Gives each set of candidates a state that holds it all; a document is its best sentence."""

    def __init__(self, memory: EpisodicMemory) -> None:
        if not isinstance(memory, EpisodicMemory):
            raise InputError("only an episodic memory ranks documents; use the memory `episodic`")
        self._memory = memory

    def search(self, documents: Sequence[str], queries: Sequence[Query], k: int) -> list[Ranking]:
        rankings = {}
        with tqdm(None, "Recalling", len(queries), leave=False, delay=2, disable=None) as progress:
            for candidates, rows in group_by_candidates(queries, len(documents)):
                scores = self._memory.ranker([documents[i] for i in candidates])
                for row in rows:
                    rankings[row] = top_k(candidates, scores(queries[row].text), k)
                    progress.update()
        return [rankings[row] for row in range(len(queries))]

    def describe(self) -> dict[str, Any]:
        memory = self._memory
        arrays = jax.tree.leaves([memory.network.finder, memory.backbone.decoder.embeddings])
        if memory.config.encoder:
            arrays += jax.tree.leaves(load_encoder(memory.config.encoder).network)
        described = memory.describe()
        return {
            "name": "episodic recall",
            "parameters": sum(array.size for array in arrays),
            **{key: described[key] for key in ("holds", "backbone", "encoder", "fingerprint")},
        }
