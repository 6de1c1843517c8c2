"""The associative memory, as `Memory` uses it."""

import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxmem import ops
from jaxmem.backbone import Backbone, Completion
from jaxmem.errors import InputError
from jaxmem.memory import storage
from jaxmem.memory.associative import answering, writing
from jaxmem.memory.associative.config import MemoryConfig
from jaxmem.memory.associative.layout import Layout
from jaxmem.memory.associative.network import Network
from jaxmem.memory.kind import State
from jaxmem.memory.progress import with_progress
from jaxmem.ops.rule import check_state
from jaxmem.text.tokens import Tokens, tokenize

logger = logging.getLogger(__name__)

_PROMPT_TOKENS = 512


class Associative:
    def __init__(
        self, config: MemoryConfig, backbone: Backbone, network: Network, rule: ops.Rule | None
    ) -> None:
        self._config, self._backbone, self._network = config, backbone, network
        self.rule = config.make_rule() if rule is None else rule
        self.chunk_tokens = config.chunk_tokens
        self.state_header = {"rule": config.rule, "size": self.rule.size}
        self._layout = Layout.of(backbone)
        self._chunker = self._layout.chunker(backbone.tokenizer, config.chunk_tokens)
        self._warned_full = False

    @functools.cached_property
    def state_bytes(self) -> int:
        return ops.state_bytes(self.rule)

    def empty(self) -> State:
        return self.rule.init()

    def is_state(self, state: Any) -> bool:
        try:
            check_state(self.rule, state)
        except InputError:
            return False
        return True

    def write(self, state: State, text: str) -> State:
        updates = with_progress(self._chunker.sentences(text), text, lambda update: update.text)
        state = self._write(state, updates)
        if not self._warned_full and text.strip() and self.occupancy(state) == 1:
            self._warned_full = True
            logger.warning(
                "The state is full, so writing evicts some of what it held, which is then lost. "
                "To keep it all, divide the text among several states."
            )
        return state

    def write_chunks(self, state: State, texts: Iterable[str]) -> State:
        return self._write(state, (piece for text in texts for piece in self._chunker.pieces(text)))

    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int
    ) -> list[Completion]:
        prompts = [self._prompt(question) for question in questions]
        allowance = min(max_tokens, self.chunk_tokens)
        return answering.answer(
            self._backbone, self._network, self.rule, states, prompts, allowance
        )

    def fits(self, text: str) -> bool:
        return len(self._chunker.pieces(text)) <= 1

    def occupancy(self, state: State) -> float | None:
        share = self.rule.occupancy(state)
        return None if share is None else round(float(share), 6)  # So that full is exactly 1.

    def describe(self) -> dict[str, Any]:
        return {"implementation": self._config.implementation(self._backbone.placement.size)}

    def to_arrays(self, state: State) -> storage.Arrays:
        return storage.named_arrays(state)

    def from_arrays(self, arrays: storage.Arrays, path: Path) -> State:
        return storage.fill(jax.eval_shape(self.rule.init), arrays, path)

    def _write(self, state: State, updates: Iterable[Tokens]) -> State:
        chunks = (self._layout.chunk(update.ids) for update in updates)
        decoder, placement = self._backbone.decoder, self._backbone.placement
        return writing.write(
            decoder, self._network, self.rule, state, chunks, self.chunk_tokens, placement
        )

    def _prompt(self, question: str) -> list[int]:
        tokens = tokenize(self._backbone.tokenizer, question)
        if not tokens.text:
            raise InputError("the question is empty")
        if len(ids := self._layout.prompt(tokens.ids)) > _PROMPT_TOKENS:
            raise InputError(f"a question may have {_PROMPT_TOKENS} tokens, not {len(ids)}")
        return ids
