"""The `Memory` object: text in, answers out."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from tqdm import tqdm

from jaxmem import ops, settings
from jaxmem.backbone import Backbone, Completion, load_backbone
from jaxmem.backbone.batching import bucket
from jaxmem.data import split_text
from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.memory import storage
from jaxmem.memory.associative import reading, writing
from jaxmem.memory.associative.config import MemoryConfig
from jaxmem.memory.associative.network import Network, abstract_network
from jaxmem.memory.layout import HOP, Layout, closed, spaced

logger = logging.getLogger(__name__)

State = Any
"""A pytree of arrays of a fixed size. No method changes one."""

WEIGHTS_FILE = "memory.safetensors"
_SHIPPED = Path(__file__).parent / "shipped"
_BATCHES = (1, 8, 32)  # Each size is compiled apart, which takes longer than some padding does.
_BATCH = _BATCHES[-1]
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

    @classmethod
    def load(
        cls,
        name_or_path: str | os.PathLike[str],
        *,
        state_bytes: int | None = None,
        rule: str | None = None,
        backbone: str | Backbone | None = None,
        dtype: str = "float32",
        devices: int = 1,
        shard_weights: bool = False,
    ) -> "Memory":
        """Loads a shipped memory by name, an exported folder or a training workdir.

        Args:
            state_bytes: Another size of state for the same weights.
            rule: Another update rule for the same weights, which were not trained for it.
            backbone: Where the memory's backbone is, if it has moved, or one that is loaded
                already. It must be the same model.
            dtype, devices, shard_weights: As `load_backbone` takes them. A state stays as it is.
        """
        path = _find(name_or_path)
        arrays, header = storage.load(path, "memory")
        name = backbone.name if isinstance(backbone, Backbone) else backbone
        changes = {"state_bytes": state_bytes, "rule": rule, "backbone": name}
        values = header["config"] | {key: new for key, new in changes.items() if new is not None}
        config = settings.build(MemoryConfig, values)
        if isinstance(backbone, Backbone):
            model = backbone
        else:
            model = load_backbone(
                config.backbone, dtype, devices=devices, shard_weights=shard_weights
            )
        if model.digest != header["backbone_digest"]:
            raise InputError(
                f"{config.backbone} is not the model that {path} was trained on, which is "
                f"{header['config']['backbone']} at revision {header['backbone_revision']}"
            )
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        network = storage.fill(abstract_network(config, model.config.hidden_size), arrays, path)
        return cls(config, model, network)

    def save(self, folder: str | os.PathLike[str], *, half: bool = False) -> None:
        """Exports the memory, without its backbone, to a folder that `load` opens.

        `half` rounds the weights to float16. That makes another memory, with states of its own.
        """
        header = {
            "config": dataclasses.asdict(self.config) | {"backbone": self.backbone.name},
            "backbone_revision": self.backbone.revision,
            "backbone_digest": self.backbone.digest,
        }
        arrays = storage.named_arrays(self.network)
        if half:
            arrays = {name: array.astype(np.float16) for name, array in arrays.items()}
        storage.save(user_path(folder) / WEIGHTS_FILE, "memory", arrays, header)

    def empty(self) -> State:
        """The state before anything is written."""
        return self.rule.init()

    def write(self, state: State, text: str) -> State:
        """The state after `text`, of any length, with one update for each sentence."""
        chunks = self._sentences(text)
        # Shown on a terminal only, and only once the wait is noticeable.
        with tqdm(chunks, "writing", unit="chunk", leave=False, delay=3, disable=None) as progress:
            return self.write_chunks(state, progress)

    def write_chunks(self, state: State, texts: Iterable[str]) -> State:
        """The state after one update for each text, or several for one that does not `fit`."""
        if isinstance(texts, str):
            raise InputError("write_chunks takes a list of texts; for one text, use write")
        self._check(state)
        chunks = self._encode_chunks(texts)
        decoder, placement = self.backbone.decoder, self.backbone.placement
        return writing.write(
            decoder, self.network, self.rule, state, chunks, self.chunk_tokens, placement
        )

    def ask(self, state: State, question: str) -> str:
        """The answer from `state` alone, or "unknown"."""
        return self.answer([state], [question])[0].text

    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int = 32
    ) -> list[Completion]:
        """`ask` in batches, with one state for each question. No answer is longer than a chunk."""
        if len(states) != len(questions):
            raise InputError(f"got {len(states)} states for {len(questions)} questions")
        if max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, but is {max_tokens}")
        for state in states:
            self._check(state)
        prompts = [self._encode_prompt(question) for question in questions]
        allowance = min(max_tokens, self.chunk_tokens)
        return [
            completion
            for at in range(0, len(prompts), _BATCH)
            for completion in self._decode(
                list(states[at : at + _BATCH]), prompts[at : at + _BATCH], allowance
            )
        ]

    def save_state(self, state: State, path: str | os.PathLike[str]) -> None:
        """Writes `state` to a file, replacing it in one step."""
        self._check(state)
        storage.save(user_path(path), "state", storage.named_arrays(state), self._state_header)

    def load_state(self, path: str | os.PathLike[str]) -> State:
        """Reads a state that this memory saved."""
        arrays, header = storage.load(user_path(path), "state")
        for key, ours in self._state_header.items():
            if header[key] != ours:
                raise InputError(
                    f"{path} belongs to another memory: its {key} is {header[key]}, not {ours}"
                )
        return storage.fill(self._state_shapes, arrays, Path(path))

    def write_to_file(self, path: str | os.PathLike[str], texts: Iterable[str]) -> State:
        """Adds texts to a state file, new or not. Writers take turns, so none loses its text."""
        file, texts = user_path(path).resolve(), [texts] if isinstance(texts, str) else texts
        lock = filelock.FileLock(file.with_name(f".{file.name}.lock"))
        try:
            turn = lock.acquire(blocking=False)
        except filelock.Timeout:
            logger.info("Waiting for another writer of %s.", path)
            turn = lock.acquire()
        with turn:
            state = self.load_state(file) if file.exists() else self.empty()
            state = functools.reduce(self.write, texts, state)
            self.save_state(state, file)
        return state

    @property
    def chunk_tokens(self) -> int:
        return self.config.chunk_tokens

    @functools.cached_property
    def state_bytes(self) -> int:
        return ops.state_bytes(self.rule)

    def fits(self, text: str) -> bool:
        """Whether `text` makes a single update."""
        return len(self._encode_chunk(text)) <= self.chunk_tokens

    def occupancy(self, state: State) -> float | None:
        """The share of slots in use, or None for a dense state."""
        share = self.rule.occupancy(state)
        return None if share is None else float(share)

    def describe(self) -> dict[str, Any]:
        """What identifies this memory in results."""
        return dataclasses.asdict(self.config) | {
            "backbone_revision": self.backbone.revision,
            "fingerprint": self._state_header["fingerprint"],
            "state_bytes": self.state_bytes,
        }

    @functools.cached_property
    def _state_header(self) -> dict[str, Any]:
        fingerprint = storage.digest(storage.named_arrays(self.network), {})
        return {"fingerprint": fingerprint, "rule": self.config.rule, "size": self.rule.size}

    @functools.cached_property
    def _state_shapes(self) -> State:
        return jax.eval_shape(self.rule.init)

    def _check(self, state: State) -> None:
        expected = self._state_shapes
        if type(state) is not type(expected) or any(
            ours.shape != theirs.shape for ours, theirs in zip(expected, state, strict=True)
        ):
            raise InputError("that is not a state of this memory; start from memory.empty()")

    def _encode_chunk(self, text: str) -> list[int]:
        return self._layout.chunk(self.backbone.tokenizer.encode(spaced(closed(text))))

    def _sentences(self, text: str) -> list[str]:
        # Facts that share a chunk get confused with each other more often.
        return self._split(text, target=1)

    def _split(self, text: str, target: int) -> list[str]:
        return split_text(
            text, lambda piece: len(self._encode_chunk(piece)), target, self.chunk_tokens
        )

    def _encode_chunks(self, texts: Iterable[str]) -> Iterator[list[int]]:
        for text in texts:
            if len(ids := self._encode_chunk(text)) <= self.chunk_tokens:
                yield ids
            else:
                yield from map(self._encode_chunk, self._split(text, target=self.chunk_tokens))

    def _encode_prompt(self, question: str) -> list[int]:
        if not question.strip():
            raise InputError("the question is empty")
        ids = self._layout.prompt(self.backbone.tokenizer.encode(spaced(question)))
        if len(ids) > _PROMPT_TOKENS:
            raise InputError(f"a question may have {_PROMPT_TOKENS} tokens, not {len(ids)}")
        return ids

    def _decode(
        self, states: list[State], prompts: list[list[int]], allowance: int
    ) -> list[Completion]:
        count, length = len(prompts), bucket(max(map(len, prompts)), 32)
        rows = [min(row, count - 1) for row in range(min(n for n in _BATCHES if n >= count))]
        ids = np.array([[-1] * (length - len(prompts[row])) + prompts[row] for row in rows])
        shared = all(state is states[0] for state in states)  # Then a step searches it once.
        generated = reading.decode(
            self.backbone.decoder,
            self.network,
            self.rule,
            states[:1] if shared else [states[row] for row in rows],
            *self.backbone.placement.split((ids.clip(min=0), ids >= 0)),
            allowance,
            max_tokens=bucket(allowance, 32),
            end_ids=self.backbone.end_ids,
            vocab_size=self.backbone.tokenizer.size,
        )
        completions = []
        for tokens, size, ended in zip(*jax.device_get(generated), strict=True):
            said = self.backbone.tokenizer.decode(tokens[:size])
            completions.append(Completion(said.split(HOP)[-1].strip(), int(size), not ended))
        return completions[:count]


def _find(name_or_path: str | os.PathLike[str]) -> Path:
    path = user_path(name_or_path)
    for folder in (path, path / "memory", _SHIPPED / path):
        if (folder / WEIGHTS_FILE).is_file():
            return folder / WEIGHTS_FILE
    if (path / "checkpoints").is_dir():
        raise InputError(f"the training in {path} is unfinished; repeat its command to resume it")
    shipped = ", ".join(sorted(file.parent.name for file in _SHIPPED.glob(f"*/{WEIGHTS_FILE}")))
    raise InputError(
        f"no memory at {name_or_path}: expected a training workdir, a folder with {WEIGHTS_FILE}, "
        f"or a shipped memory ({shipped})"
    )
