"""`EpisodicMemory`, whose state holds sentences as token ids."""

import dataclasses
import datetime
import functools
import logging
import numbers
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np

from jaxmem import ops, settings
from jaxmem.backbone import Backbone, Completion
from jaxmem.errors import InputError
from jaxmem.memory import storage
from jaxmem.memory.episodic import editing, labels, recall, slots, writing
from jaxmem.memory.episodic.answering import Answer, Answerer, within
from jaxmem.memory.episodic.chat import REPLY_TOKENS, Chat, Listener, Model
from jaxmem.memory.episodic.config import KIND, EpisodicConfig
from jaxmem.memory.episodic.contents import Contents, Episode
from jaxmem.memory.episodic.network import EpisodicNetwork, abstract_network
from jaxmem.memory.episodic.slots import EpisodicState
from jaxmem.memory.memory import Memory
from jaxmem.memory.progress import with_progress

logger = logging.getLogger(__name__)

Time = str | datetime.date


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EpisodicMemory(Memory):
    """It recalls a few sentences for a question, and copies its answer from them."""

    config: EpisodicConfig
    network: EpisodicNetwork

    decoding: ClassVar = {"decoding": "copied spans", "recites": "by copying"}
    answer_tokens = 4096  # More than is ever recalled, so that no answer is cut.
    chunk_tokens = slots.EPISODE_TOKENS
    _refusal = "an episodic memory, and an associative one is needed"

    def __post_init__(self) -> None:
        _ = self.size  # A size that is refused should not wait for a write.

    @property
    def size(self) -> int:
        """The slots of `empty()`."""
        return slots.size_within(self.config.state_bytes, *self._dimensions)

    @property
    def state_bytes(self) -> int:
        return slots.count_bytes(self._blank(self.size))

    def empty(self) -> EpisodicState:
        return jax.device_put(self._blank(self.size))

    def write(
        self,
        state: EpisodicState,
        text: str,
        speaker: str | None = None,
        time: Time | None = None,
        source: str | None = None,
    ) -> EpisodicState:
        """Keeps the labels with each sentence, or else takes them from lines like "Ann: ...".

        Args:
            time: A date, or text that spells one with its year.
            source: Any name, by which the text can be cited and forgotten.
        """
        if not isinstance(text, str):
            raise InputError(f"write takes text, not {type(text).__name__}")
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
        entries = writing.entries(self.backbone.tokenizer, text, given)
        shown = with_progress(entries, text, lambda entry: entry.tokens.text)
        return _reported(*self._write(state, shown))

    def feed(self, state: EpisodicState, chunks: Iterable[str]) -> EpisodicState:
        entries = functools.partial(writing.entries, self.backbone.tokenizer)
        return self._write(state, (entry for text in chunks for entry in entries(text)))[0]

    def occupancy(self, state: EpisodicState) -> float:
        return np.count_nonzero(state.slots.serial) / len(state.slots.serial)

    def answer(
        self, states: Sequence[EpisodicState], questions: Sequence[str], max_tokens: int = 32
    ) -> list[Answer]:
        self._check_questions(states, questions, max_tokens)
        answers, last, contents = [], None, None
        for state, question in zip(states, questions, strict=True):
            if contents is None or state is not last:
                last, contents = state, self.contents(state)
            answers.append(self.answerer.answer(contents, question, max_tokens))
        return answers

    def recite(
        self, states: Sequence[EpisodicState], requests: Sequence[str], max_tokens: int
    ) -> list[Completion]:
        held = ("\n".join(each.text for each in self.episodes(state)) for state in states)
        return [Completion(*within(self.backbone, text, max_tokens)) for text in held]

    def recall(self, state: EpisodicState, query: str, limit: int = 5) -> list[Episode]:
        """The episodes that best match `query`, best first."""
        if not isinstance(limit, numbers.Integral) or limit < 1:
            raise InputError(f"limit must be at least 1, and a whole number, but is {limit!r}")
        contents = self.contents(state)
        chances = self.chances(contents, query)
        best = np.argsort(chances, stable=True)[::-1][:limit]  # Of equals, the later first.
        return [contents.episode(contents.places[i], float(np.exp(chances[i]))) for i in best]

    def episodes(self, state: EpisodicState) -> list[Episode]:
        """All that the state holds, oldest first."""
        contents = self.contents(state)
        return [contents.episode(place) for place in contents.places]

    def forget(
        self,
        state: EpisodicState,
        ids: Iterable[int] | int | None = None,
        source: str | None = None,
    ) -> EpisodicState:
        """The state without those episodes, or all from that source, and with no trace of them."""
        return editing.forget(self._checked(state), ids, source)

    def merge(self, state: EpisodicState, other: EpisodicState) -> EpisodicState:
        """One state with the episodes of both in order of time, under new ids.

        An episode without a date takes that of the one before it. On a tie, `state` comes first.
        """
        both = self.contents(state), self.contents(other)
        return _reported(*editing.merge(self._blank(len(state.slots.serial)), *both))

    def chat(
        self,
        state: EpisodicState,
        messages: Sequence[Mapping[str, str]],
        model: Model = None,
        *,
        max_tokens: int = REPLY_TOKENS,
        on_text: Listener | None = None,
    ) -> str:
        """A chat model's reply to the last message, given what is recalled. It writes nothing.

        Args:
            messages: Each has a `role` and a `content`, and the last is the user's.
            model: A name or a folder, loaded once, or a loaded one. By default SmolLM2-360M.
            on_text: Called with each piece of the reply as it comes.
        """
        return self.chatter.reply(self._checked(state), messages, model, max_tokens, on_text)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"holds": "token ids", "slots": self.size}

    @functools.cached_property
    def answerer(self) -> Answerer:
        return Answerer(self.backbone, self.network)

    @functools.cached_property
    def chatter(self) -> Chat:
        return Chat(self.answerer)

    def contents(self, state: EpisodicState) -> Contents:
        return Contents(self._checked(state), self.backbone.tokenizer)

    def chances(self, contents: Contents, query: str) -> np.ndarray:
        """For each of `contents.places`, the log-probability that `query` is about it."""
        finder, embeddings = self.answerer.finder, self.answerer.embeddings
        found = recall.search(finder, embeddings, contents.on_device, self.answerer.query(query))
        return np.asarray(found.chances)[contents.places]

    @property
    def _dimensions(self) -> tuple[int, int]:
        return self.config.key_dim, self.backbone.config.vocab_size

    def _blank(self, size: int) -> EpisodicState:
        return slots.blank_state(size, *self._dimensions)

    def _write(
        self, state: EpisodicState, entries: Iterable[writing.Entry]
    ) -> tuple[EpisodicState, int]:
        parts = (self.answerer.finder, self.answerer.embeddings, self._checked(state))
        return writing.write(*parts, entries, self.config.forgets != "oldest")

    @staticmethod
    def _build_config(
        values: dict[str, Any], rule: str | type[ops.Rule] | None, options: Mapping[str, Any] | None
    ) -> EpisodicConfig:
        if rule or options:
            raise InputError("that is an episodic memory, which has no choice of rule")
        return settings.build(EpisodicConfig, values)

    @staticmethod
    def _abstract_network(config: EpisodicConfig, backbone: Backbone) -> EpisodicNetwork:
        return abstract_network(config, backbone.decoder)

    def _is_state(self, state: Any) -> bool:
        def forms(tree: Any) -> Any:
            return [(np.shape(x), getattr(x, "dtype", None)) for x in jax.tree.leaves(tree)]

        return isinstance(state, EpisodicState) and forms(state) == forms(
            self._blank(len(state.slots.serial))
        )

    def _to_file(self, state: EpisodicState) -> tuple[storage.Arrays, dict[str, Any]]:
        """Only the slots in use, and the names that they use."""
        state = jax.device_get(labels.tidied(state))
        rows = np.flatnonzero(state.slots.serial).astype(np.int32)
        held = jax.tree.map(lambda table: table[rows], state.slots)
        used = EpisodicState(held, np.trim_zeros(state.names, "b"), state.written)
        header = {"rule": KIND, "size": len(state.slots.serial)}
        return storage.named_arrays(used) | {"rows": rows}, header

    def _from_file(
        self, arrays: storage.Arrays, header: dict[str, Any], path: Path
    ) -> EpisodicState:
        whole = storage.named_arrays(blank := self._blank(header["size"]))
        try:
            whole["names"][: len(arrays["names"])] = arrays["names"]
            whole["written"] = arrays["written"]
            for name in whole.keys() - {"names", "written"}:
                whole[name][arrays["rows"]] = arrays[name]
        except (KeyError, IndexError, ValueError) as error:
            raise InputError(
                f"{path} does not hold an episodic state's arrays ({error})"
            ) from error
        return storage.fill(blank, whole, path)


def _reported(state: EpisodicState, evicted: int) -> EpisodicState:
    if evicted:
        logger.warning(
            "The state is full, of text or of labels, and evicted the %d sentences that seemed "
            "least worth keeping. To keep it all, use a larger state, or several.",
            evicted,
        )
    return state
