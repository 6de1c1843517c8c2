"""A recurrent state's rivals: a plain model, shown some of the text that it has read."""

import abc
import collections
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmem.errors import InputError
from jaxmem.evaluate.readers.prompting import Prompter, Prompts
from jaxmem.evaluate.readers.reader import Reader, Reply, State
from jaxmem.evaluate.wording import content_stems

if TYPE_CHECKING:
    from jaxmem.backbone import Backbone, ServedModel


class _ContextReader(Reader[State]):
    def __init__(self, backbone: "Backbone | ServedModel", prompts: Prompts | None = None) -> None:
        # These import JAX, which a reader without a model does not need.
        from jaxmem.backbone import ServedModel
        from jaxmem.evaluate.readers.served_prompting import ServedPrompter

        self._prompts = prompts or Prompts()
        self._recurrent_bytes = 0 if isinstance(backbone, ServedModel) else backbone.cache_bytes(0)
        self._prompter: Prompter | ServedPrompter = (
            ServedPrompter(backbone, self._prompts.system)
            if isinstance(backbone, ServedModel)
            else Prompter(backbone, self._prompts.system)
        )

    @abc.abstractmethod
    def _text(self, state: State) -> str:
        """All the text that the state holds."""

    def _contexts(self, states: Sequence[State], questions: Sequence[str]) -> list[str]:
        """The text to show with each question."""
        texts = {id(state): state for state in states}
        joined = {key: self._text(state) for key, state in texts.items()}
        return [joined[id(state)] for state in states]

    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int
    ) -> list[Reply]:
        pairs = list(zip(self._contexts(states, questions), questions, strict=True))
        return self._prompter.ask(self._prompts.question, pairs, max_tokens, together=False)

    def recite(
        self, states: Sequence[State], requests: Sequence[str], max_tokens: int
    ) -> list[Reply]:
        pairs = list(zip(map(self._text, states), requests, strict=True))
        return self._prompter.ask(self._prompts.recital, pairs, max_tokens, together=True)

    def copy_state(self, state: State) -> State:
        return state

    def describe(self) -> dict[str, Any]:
        return {
            **self._prompter.describe(),
            "decoding": "greedy",
            "prompts": dataclasses.asdict(self._prompts),
        }


class FullContext(_ContextReader[tuple[str, ...]]):
    """Shows everything. Past the model's window its replies are out of range; nothing is cut."""

    name = "full context"

    def empty(self) -> tuple[str, ...]:
        return ()

    def write(self, state: tuple[str, ...], chunks: Sequence[str]) -> tuple[str, ...]:
        return (*state, *chunks)

    def _text(self, state: tuple[str, ...]) -> str:
        return "\n".join(state)

    @property
    def state_bytes(self) -> int | None:
        window, each = self._prompter.window, self._prompter.bytes_per_token
        return self._recurrent_bytes + window * each if window and each else None

    def capacity_tokens(self, sample: str) -> int | None:
        return self._prompter.window


class NoContext(_ContextReader[None]):
    """Shows nothing: the score that guessing and prior knowledge earn."""

    name = "no context"
    state_bytes = 0

    def empty(self) -> None:
        return None

    def write(self, state: None, chunks: Sequence[str]) -> None:
        return None

    def _text(self, state: None) -> str:
        return ""

    def capacity_tokens(self, sample: str) -> int:
        return 0


class SlidingWindow(_ContextReader[tuple[int, ...]]):
    """Shows the last `tokens` tokens. Its size in bytes is that of the model's cache."""

    def __init__(
        self, backbone: "Backbone", tokens: int = 1024, prompts: Prompts | None = None
    ) -> None:
        if tokens < 1:
            raise InputError(f"a window needs at least 1 token, not {tokens}")
        super().__init__(backbone, prompts)
        self._backbone, self._tokens = backbone, tokens

    def empty(self) -> tuple[int, ...]:
        return ()

    def write(self, state: tuple[int, ...], chunks: Sequence[str]) -> tuple[int, ...]:
        encode = self._backbone.tokenizer.encode
        new = (token for chunk in chunks for token in encode(f"\n{chunk}"))
        return (*state, *new)[-self._tokens :]

    def _text(self, state: tuple[int, ...]) -> str:
        return self._backbone.tokenizer.decode(state).removeprefix("\n")

    @property
    def name(self) -> str:
        return f"window of {self._tokens:,} tokens"

    @property
    def state_bytes(self) -> int:
        return self._backbone.cache_bytes(self._tokens)

    def capacity_tokens(self, sample: str) -> int:
        return self._tokens

    def occupancy(self, state: tuple[int, ...]) -> float:
        return len(state) / self._tokens


class _Entry(NamedTuple):
    text: str
    size: int
    terms: list[str]


class TextStore(_ContextReader[tuple[_Entry, ...]]):
    """Keeps the newest `state_bytes` of UTF-8 text, and shows the `hits` best chunks by BM25.

    The index can be rebuilt from the text, so it does not count towards the size.
    """

    name = "text store"

    def __init__(
        self,
        backbone: "Backbone | ServedModel",
        state_bytes: int = 4 * 2**20,
        hits: int = 3,
        prompts: Prompts | None = None,
    ) -> None:
        if state_bytes < 1 or hits < 1:
            raise InputError(f"a text store needs a byte and a hit, not {state_bytes} and {hits}")
        super().__init__(backbone, prompts)
        self._bytes, self._hits = state_bytes, hits

    def empty(self) -> tuple[_Entry, ...]:
        return ()

    def write(self, state: tuple[_Entry, ...], chunks: Sequence[str]) -> tuple[_Entry, ...]:
        entries = collections.deque(state)
        entries += (_Entry(text, len(text.encode()), content_stems(text)) for text in chunks)
        size = sum(entry.size for entry in entries)
        while size > self._bytes:
            size -= entries.popleft().size
        return tuple(entries)

    def _text(self, state: tuple[_Entry, ...]) -> str:
        return "\n".join(entry.text for entry in state)

    def _contexts(
        self, states: Sequence[tuple[_Entry, ...]], questions: Sequence[str]
    ) -> list[str]:
        contexts, indexed, index = [], None, None
        for state, question in zip(states, questions, strict=True):
            if state is not indexed:
                indexed, index = state, _bm25_index(state)
            terms = content_stems(question)
            scores = index.get_scores(terms) if index and terms else np.zeros(len(state))
            # Ties go to the newer chunk. Hits keep their order, so that updates come last.
            best = sorted(np.argsort(scores, kind="stable")[-self._hits :])
            contexts.append("\n".join(state[i].text for i in best if scores[i] > 0))
        return contexts

    @property
    def state_bytes(self) -> int:
        return self._bytes

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"hits": self._hits}

    def capacity_tokens(self, sample: str) -> int | None:
        tokens = self._prompter.count(sample)
        return tokens and self._bytes * tokens // max(len(sample.encode()), 1)

    def occupancy(self, state: tuple[_Entry, ...]) -> float:
        return sum(entry.size for entry in state) / self._bytes


def _bm25_index(entries: Sequence[_Entry]) -> Any:
    import bm25s

    if not any(entry.terms for entry in entries):
        return None
    index = bm25s.BM25()
    index.index([entry.terms for entry in entries], show_progress=False)
    return index
