"""The episodic memory, as `Memory` uses it."""

import datetime
import functools
import logging
import numbers
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.errors import InputError
from jaxmem.memory import storage
from jaxmem.memory.episodic import editing, labels, recall, slots, writing
from jaxmem.memory.episodic.answering import Answer, Answerer
from jaxmem.memory.episodic.chat import Chat
from jaxmem.memory.episodic.config import KIND, EpisodicConfig
from jaxmem.memory.episodic.contents import Contents, Episode
from jaxmem.memory.episodic.network import EpisodicNetwork
from jaxmem.memory.episodic.slots import State
from jaxmem.memory.progress import with_progress

logger = logging.getLogger(__name__)

Time = str | datetime.date


class Episodic:
    chunk_tokens = slots.EPISODE_TOKENS

    def __init__(
        self, config: EpisodicConfig, backbone: Backbone, network: EpisodicNetwork
    ) -> None:
        self._config, self._backbone = config, backbone
        self._answerer = Answerer(backbone, network)
        dimensions = (config.key_dim, backbone.config.vocab_size)
        self.size = slots.size_within(config.state_bytes, *dimensions)
        self._blank = slots.blank_state(self.size, *dimensions)
        self.state_bytes = slots.count_bytes(self._blank)
        self.state_header = {"rule": KIND, "size": self.size}
        self._warned_full = False

    def empty(self) -> State:
        return jax.device_put(self._blank)

    def is_state(self, state: Any) -> bool:
        def forms(tree: Any) -> Any:
            return [(np.shape(x), getattr(x, "dtype", None)) for x in jax.tree.leaves(tree)]

        return isinstance(state, State) and forms(state) == forms(self._blank)

    def write(
        self,
        state: State,
        text: str,
        speaker: str | None = None,
        time: Time | None = None,
        source: str | None = None,
    ) -> State:
        if isinstance(time, datetime.datetime):
            time = time.replace(microsecond=0)
        if isinstance(time, datetime.date):
            time = time.isoformat()
        given = (
            labels.checked("speaker", speaker),
            labels.checked("time", time),
            labels.checked("source", source),
        )
        if time and not editing.moment(time):
            raise InputError(
                f"time must be an unambiguous date with its year, like 2025-03-14, not {time!r}"
            )
        entries = writing.entries(self._backbone.tokenizer, text, given)
        shown = with_progress(entries, text, lambda entry: entry.tokens.text)
        return self._warning_once(*self._write(state, shown))

    def write_chunks(self, state: State, texts: Iterable[str]) -> State:
        entries = functools.partial(writing.entries, self._backbone.tokenizer)
        return self._write(state, (entry for text in texts for entry in entries(text)))[0]

    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int
    ) -> list[Answer]:
        answers, last, contents = [], None, None
        for state, question in zip(states, questions, strict=True):
            if contents is None or state is not last:
                last, contents = state, self.contents(state)
            answers.append(self._answerer.answer(contents, question, max_tokens))
        return answers

    @functools.cached_property
    def chat(self) -> Chat:
        return Chat(self._answerer)

    def contents(self, state: State) -> Contents:
        return Contents(state, self._backbone.tokenizer)

    def chances(self, contents: Contents, query: str) -> np.ndarray:
        """For each of `contents.places`, the log-probability that `query` is about it."""
        finder, embeddings = self._answerer.finder, self._answerer.embeddings
        found = recall.search(finder, embeddings, contents.on_device, self._answerer.query(query))
        return np.asarray(found.chances)[contents.places]

    def recall(self, state: State, query: str, limit: int) -> list[Episode]:
        if not isinstance(limit, numbers.Integral) or limit < 1:
            raise InputError(f"limit must be at least 1, and a whole number, but is {limit!r}")
        contents = self.contents(state)
        chances = self.chances(contents, query)
        best = np.argsort(chances, stable=True)[::-1][:limit]  # Of equals, the later first.
        return [contents.episode(contents.places[i], float(np.exp(chances[i]))) for i in best]

    def episodes(self, state: State) -> list[Episode]:
        contents = self.contents(state)
        return [contents.episode(place) for place in contents.places]

    def merge(self, state: State, other: State) -> State:
        both = self.contents(state), self.contents(other)
        return self._warning_once(*editing.merge(self.empty(), *both))

    def fits(self, text: str) -> bool:
        return True  # A chunk is always stored by the sentence.

    def occupancy(self, state: State) -> float:
        return np.count_nonzero(state.slots.serial) / self.size

    def describe(self) -> dict[str, Any]:
        return {"holds": "token ids", "slots": self.size}

    def to_arrays(self, state: State) -> storage.Arrays:
        """Only the slots in use, and the names that they use."""
        state = jax.device_get(labels.tidied(state))
        rows = np.flatnonzero(state.slots.serial).astype(np.int32)
        held = jax.tree.map(lambda table: table[rows], state.slots)
        used = State(held, np.trim_zeros(state.names, "b"), state.written)
        return storage.named_arrays(used) | {"rows": rows}

    def from_arrays(self, arrays: storage.Arrays, path: Path) -> State:
        whole = {name: array.copy() for name, array in storage.named_arrays(self._blank).items()}
        try:
            whole["names"][: len(arrays["names"])] = arrays["names"]
            whole["written"][...] = arrays["written"]
            for name in whole.keys() - {"names", "written"}:
                whole[name][arrays["rows"]] = arrays[name]
        except (KeyError, IndexError, ValueError) as error:
            raise InputError(
                f"{path} does not hold an episodic state's arrays ({error})"
            ) from error
        return storage.fill(self._blank, whole, path)

    def _write(self, state: State, entries: Iterable[writing.Entry]) -> tuple[State, int]:
        finder, embeddings = self._answerer.finder, self._answerer.embeddings
        return writing.write(finder, embeddings, state, entries, self._config.forgets != "oldest")

    def _warning_once(self, state: State, evicted: int) -> State:
        if evicted and not self._warned_full:
            self._warned_full = True
            logger.warning(
                "The state is full, of text or of labels, and evicted the %d sentences that seemed "
                "least worth keeping. To keep it all, use a larger state, or several.",
                evicted,
            )
        return state
