"""An episodic memory's recall as a retriever."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from tqdm import tqdm

from jaxmem.errors import InputError
from jaxmem.memory import EpisodicMemory
from jaxmem.memory.episodic import slots, writing
from jaxmem.memory.episodic.finder import NOTHING
from jaxmem.retrieval.ranking import Ranking, top_k
from jaxmem.retrieval.retrievers import Query, group_by_candidates
from jaxmem.text.normalizing import normalize

_BLOCK = 256


class EpisodicRetriever:
    """Gives each set of candidates a state that holds it all; a document is its best sentence."""

    def __init__(self, memory: EpisodicMemory) -> None:
        if not isinstance(memory, EpisodicMemory):
            raise InputError("only an episodic memory ranks documents; use the memory `episodic`")
        self._memory, self._answerer = memory, memory.answerer

    def search(self, documents: Sequence[str], queries: Sequence[Query], k: int) -> list[Ranking]:
        rankings = {}
        with tqdm(None, "Recalling", len(queries), leave=False, delay=2, disable=None) as progress:
            for candidates, rows in group_by_candidates(queries, len(documents)):
                state, owners = self._state_of([documents[i] for i in candidates])
                contents = self._memory.contents(state)
                for row in rows:
                    scores = np.full(len(candidates), NOTHING)
                    if len(owners) and normalize(text := queries[row].text):
                        np.maximum.at(scores, owners, self._memory.chances(contents, text))
                    rankings[row] = top_k(candidates, scores, k)
                    progress.update()
        return [rankings[row] for row in range(len(queries))]

    def describe(self) -> dict[str, Any]:
        memory = self._memory
        arrays = [*jax.tree.leaves(self._answerer.finder), self._answerer.embeddings]
        described = memory.describe()
        return {
            "name": "episodic recall",
            "parameters": sum(array.size for array in arrays),
            **{key: described[key] for key in ("holds", "backbone", "fingerprint")},
        }

    def _state_of(
        self, texts: Sequence[str]
    ) -> tuple[slots.EpisodicState, Int[np.ndarray, " episodes"]]:
        """Their slots in order, and the number of each episode's text.

        This skips the update, which would keep only the last of a sentence that several
        documents have, and whose search for a slot to evict takes time quadratic in the corpus.
        """
        memory, owners, blocks = self._memory, [], []
        dimensions = (memory.config.key_dim, memory.backbone.config.vocab_size)
        blank = slots.blank_slots(_BLOCK, *dimensions)
        entries = (
            ((number, entry), entry.size, ("", "", ""))
            for number, text in enumerate(texts)
            for entry in writing.entries(memory.backbone.tokenizer, text)
        )
        for batch in writing.batches(slots.blank_state(0, *dimensions), entries):
            owners += [number for number, _ in batch]
            block = writing.to_slots([entry for _, entry in batch], blank)
            block = writing.described(self._answerer.finder, self._answerer.embeddings, block, True)
            blocks.append(jax.device_get(block))
        used = sum(np.count_nonzero(block.serial) for block in blocks)
        # Few sizes, since recall is compiled for each.
        state = slots.blank_state(max(_BLOCK, 1 << int(used).bit_length()), *dimensions)
        for number, table in enumerate(state.slots if blocks else ()):
            table[:used] = np.concatenate([block[number][block.serial > 0] for block in blocks])
        state.slots.serial[:used] = np.arange(1, used + 1)
        # Neighbours lend each other words unless their sources differ, and a corpus has no order.
        begins = state.slots.opens[:used] == slots.OPENS_TEXT
        state.slots.labels[:used, 2] = np.cumsum(begins) % 2
        return state, np.array(owners, int)
