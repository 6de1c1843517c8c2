"""The `Memory` object: text in, answers out."""

import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxmem import ops, settings
from jaxmem.backbone import Backbone, Completion
from jaxmem.errors import InputError
from jaxmem.files import sole_writer, user_path
from jaxmem.memory import storage, weights
from jaxmem.memory.associative import answering, writing
from jaxmem.memory.associative.config import MemoryConfig
from jaxmem.memory.associative.layout import Layout
from jaxmem.memory.associative.network import Network, abstract_network
from jaxmem.ops.registry import name_rule
from jaxmem.ops.rule import check_state
from jaxmem.text.tokens import Tokens, tokenize
from jaxmem.text.words import UNKNOWN

logger = logging.getLogger(__name__)

State = Any
"""A pytree of arrays of a fixed size. No method changes one."""

_PROMPT_TOKENS = 512


class Memory:
    """A trained memory on its backbone. It holds no text: that goes into states, which you keep.

    >>> memory = Memory.load("smollm2-135m")
    >>> state = memory.write(memory.empty(), "Project Kestrel uses Python 3.11.")
    >>> memory.ask(state, "What does Project Kestrel use?")
    """

    def __init__(self, config: MemoryConfig, backbone: Backbone, network: Network) -> None:
        self.config = config
        self.backbone = backbone
        self.rule = config.make_rule()
        self.network = network
        self._layout = Layout.of(backbone)
        self._chunker = self._layout.chunker(backbone.tokenizer, config.chunk_tokens)
        self._warned_full = False

    @classmethod
    def load(
        cls,
        name_or_path: str | os.PathLike[str],
        *,
        state_bytes: int | None = None,
        rule: str | type[ops.Rule] | None = None,
        rule_options: Mapping[str, Any] | None = None,
        backbone: str | Backbone | None = None,
        dtype: str = "float32",
        devices: int = 1,
        shard_weights: bool = False,
    ) -> "Memory":
        """Loads a shipped memory by name, an exported folder or a training workdir.

        Args:
            state_bytes: Another size of state for the same weights.
            rule: Another update rule for the same weights, which were not trained for it: a name,
                or a class of your own.
            rule_options: Values for the rule's own fields, in place of the recorded ones.
            backbone: Where the memory's backbone is, if it has moved, or one that is loaded
                already. It must be the same model.
            dtype, devices, shard_weights: As `load_backbone` takes them. A state stays as it is.
        """
        path = weights.find(name_or_path)
        arrays, header = storage.load(path, "memory")
        name = backbone.name if isinstance(backbone, Backbone) else backbone
        if rule is not None and not isinstance(rule, str):
            rule = name_rule(rule)
        if rule_options is None and rule not in (None, header["config"]["rule"]):
            rule_options = {}
        changes = {
            "state_bytes": state_bytes,
            "rule": rule,
            "rule_options": rule_options,
            "backbone": name,
        }
        values = header["config"] | {key: new for key, new in changes.items() if new is not None}
        config = settings.build(MemoryConfig, values)
        if not isinstance(backbone, Backbone):
            loading = {"dtype": dtype, "devices": devices, "shard_weights": shard_weights}
            backbone = weights.fetch_backbone(config.backbone, header, **loading)
        weights.check_backbone(backbone, header, path)
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        network = storage.fill(abstract_network(config, backbone.config.hidden_size), arrays, path)
        return cls(config, backbone, network)

    def save(self, folder: str | os.PathLike[str], *, half: bool = False) -> None:
        """Exports the memory, without its backbone, to a folder that `load` opens.

        `half` rounds the weights to float16. That makes another memory, with states of its own.
        """
        header = {
            "config": self.config.record() | {"backbone": self.backbone.name},
            **weights.backbone_record(self.backbone),
        }
        arrays = storage.named_arrays(self.network)
        if half:
            arrays = {name: array.astype(np.float16) for name, array in arrays.items()}
        storage.save(user_path(folder) / weights.WEIGHTS_FILE, "memory", arrays, header)

    def empty(self) -> State:
        """The state before anything is written."""
        return self.rule.init()

    def write(self, state: State, text: str) -> State:
        """The state after `text`, of any length, with one update for each sentence.

        The first write that finds no more room logs a warning.
        """
        state = self._write(state, _with_progress(self._chunker.sentences(text), len(text)))
        if not self._warned_full and text.strip() and self.occupancy(state) == 1:
            self._warned_full = True
            logger.warning(
                "The state is full, so writing evicts some of what it held, which is then lost. "
                "To keep it all, divide the text among several states."
            )
        return state

    def write_chunks(self, state: State, texts: Iterable[str]) -> State:
        """The state after one update for each text, or several for one that does not `fit`."""
        if isinstance(texts, str):
            raise InputError("write_chunks takes a list of texts; for one text, use write")
        return self._write(state, (piece for text in texts for piece in self._chunker.pieces(text)))

    def ask(self, state: State, question: str) -> str:
        """The answer from `state` alone, or "unknown", as for a reply that never came to an end."""
        [reply] = self.answer([state], [question])
        return UNKNOWN if reply.truncated or not reply.text else reply.text

    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int = 32
    ) -> list[Completion]:
        """Replies in batches, with one state for each question. None is longer than a chunk.

        Unlike `ask`, this gives a reply that ran out of tokens as it is, marked `truncated`.
        """
        if len(states) != len(questions):
            raise InputError(f"got {len(states)} states for {len(questions)} questions")
        if max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, but is {max_tokens}")
        for state in states:
            self._check(state)
        prompts = [self._prompt(question) for question in questions]
        allowance = min(max_tokens, self.chunk_tokens)
        return answering.answer(self.backbone, self.network, self.rule, states, prompts, allowance)

    def save_state(self, state: State, path: str | os.PathLike[str]) -> None:
        """Writes `state` to a file, replacing it in one step."""
        self._check(state)
        with sole_writer(file := user_path(path)):
            storage.save(file, "state", storage.named_arrays(state), self._state_header)

    def load_state(self, path: str | os.PathLike[str]) -> State:
        """Reads a state that this memory saved."""
        arrays, header = storage.load(user_path(path), "state")
        for key, ours in self._state_header.items():
            if header[key] != ours:
                raise InputError(
                    f"{path} belongs to another memory: its {key} is {header[key]}, not {ours}"
                )
        return storage.fill(jax.eval_shape(self.rule.init), arrays, Path(path))

    def write_to_file(self, path: str | os.PathLike[str], texts: Iterable[str]) -> State:
        """Adds texts to a state file, new or not. Writers take turns, so none loses its text."""
        file, texts = user_path(path).resolve(), [texts] if isinstance(texts, str) else texts
        with sole_writer(file):
            state = self.load_state(file) if file.exists() else self.empty()
            state = functools.reduce(self.write, texts, state)
            storage.save(file, "state", storage.named_arrays(state), self._state_header)
        return state

    @property
    def chunk_tokens(self) -> int:
        return self.config.chunk_tokens

    @functools.cached_property
    def state_bytes(self) -> int:
        return ops.state_bytes(self.rule)

    def fits(self, text: str) -> bool:
        """Whether `text` makes a single update."""
        return len(self._chunker.pieces(text)) <= 1

    def occupancy(self, state: State) -> float | None:
        """The share of slots in use, or None for a dense state."""
        share = self.rule.occupancy(state)
        return None if share is None else round(float(share), 6)  # So that full is exactly 1.

    def describe(self) -> dict[str, Any]:
        """What identifies this memory in results, and which implementation of its rule runs."""
        return self.config.record() | {
            "backbone_revision": self.backbone.revision,
            "fingerprint": self._state_header["fingerprint"],
            "state_bytes": self.state_bytes,
            "implementation": self.config.implementation(self.backbone.placement.size),
        }

    @functools.cached_property
    def _state_header(self) -> dict[str, Any]:
        fingerprint = storage.digest(storage.named_arrays(self.network), {})
        return {"fingerprint": fingerprint, "rule": self.config.rule, "size": self.rule.size}

    def _check(self, state: State) -> None:
        try:
            check_state(self.rule, state)
        except InputError as error:
            raise InputError(
                "that is not a state of this memory; start from memory.empty()"
            ) from error

    def _write(self, state: State, updates: Iterable[Tokens]) -> State:
        self._check(state)
        chunks = (self._layout.chunk(update.ids) for update in updates)
        decoder, placement = self.backbone.decoder, self.backbone.placement
        return writing.write(
            decoder, self.network, self.rule, state, chunks, self.chunk_tokens, placement
        )

    def _prompt(self, question: str) -> list[int]:
        tokens = tokenize(self.backbone.tokenizer, question)
        if not tokens.text:
            raise InputError("the question is empty")
        if len(ids := self._layout.prompt(tokens.ids)) > _PROMPT_TOKENS:
            raise InputError(f"a question may have {_PROMPT_TOKENS} tokens, not {len(ids)}")
        return ids


def _with_progress(updates: Iterable[Tokens], characters: int) -> Iterator[Tokens]:
    # Shown on a terminal only, and only once the wait is noticeable.
    bar = tqdm(None, "writing", characters, leave=False, unit_scale=True, delay=3, disable=None)
    with bar:
        for update in updates:
            yield update
            bar.update(len(update.text))
