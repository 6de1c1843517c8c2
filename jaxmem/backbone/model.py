"""A loaded model: lists of ids in, logits or text out, through a few compiled shapes."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone import hub
from jaxmem.backbone.cache import Cache
from jaxmem.backbone.checkpoint import load_decoder
from jaxmem.backbone.config import DecoderConfig
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.generate import Generated, greedy_loop
from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.errors import InputError, unknown_name

_DTYPES = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}
_BLOCK = 256  # Tokens a row in one pass. Attention scores take this times the context.


@dataclasses.dataclass(frozen=True)
class Completion:
    text: str
    tokens: int  # The end token is not counted.
    truncated: bool  # The allowance ran out before the model ended its answer.


@dataclasses.dataclass(frozen=True, eq=False)
class Prefix:
    """A context that the model has read once, for many prompts to follow. It never changes."""

    length: int
    cache: Cache = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """A frozen language model. `load_backbone` makes one.

    Attributes:
        name: the hub name, or the absolute path of the folder.
        revision: the hub commit, or a fingerprint of the folder's content.
        folder: where its files are.
        end_ids: the tokens that end generation. The first is the one that ends a turn.
    """

    name: str
    revision: str
    folder: Path
    end_ids: tuple[int, ...]
    decoder: Decoder = dataclasses.field(repr=False)

    @property
    def config(self) -> DecoderConfig:
        return self.decoder.config

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.folder)

    @property
    def kv_bytes_per_token(self) -> int:
        """What one token of context takes in the cache."""
        cache = jax.eval_shape(lambda: self.decoder.init_cache(1, 1))
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(cache.layers))

    def logits(
        self, ids: ArrayLike | Sequence[Sequence[int]], mask: ArrayLike | None = None
    ) -> Float[Array, "B T V"]:
        """Float32 logits for `[B, T]` ids. `mask` is false at padding, on either side."""
        if not isinstance(ids, jax.core.Tracer):
            ids = self._checked_ids(ids, rank=2)
        ids = jnp.asarray(ids)
        mask = jnp.ones(ids.shape, bool) if mask is None else jnp.asarray(mask, bool)
        if mask.shape != ids.shape:
            raise InputError(f"the mask has shape {mask.shape}, but the ids have {ids.shape}")
        self._check_window(ids.shape[1])
        return _logits(self.decoder, ids, mask)

    def prefill(self, ids: Sequence[int], prefix: Prefix | None = None) -> Prefix:
        """Reads a context, after `prefix` if given, a block at a time so that memory is bounded."""
        if prefix is None:
            prefix = Prefix(0, self.decoder.init_cache(1, _BLOCK))
        if len(ids) == 0:
            return prefix
        tokens = self._checked_ids(ids, rank=1)
        self._check_window(prefix.length + len(tokens))
        cache = prefix.cache
        for start in range(0, len(tokens), _BLOCK):
            block = tokens[start : start + _BLOCK]
            width = _BLOCK if len(block) > _BLOCK // 4 else _BLOCK // 4
            slots = _bucket(prefix.length + start + width)
            if slots > cache.mask.shape[1]:
                cache = cache.grown(slots)
            padded = np.pad(block, (0, width - len(block)))[None]
            cache = _extend(self.decoder, cache, padded, np.arange(width)[None] < len(block))
        return Prefix(prefix.length + len(tokens), cache)

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_tokens: int,
        *,
        prefix: Prefix | None = None,
        stop_ids: Sequence[int] = (),
        batch_size: int = 16,
    ) -> list[Completion]:
        """Continues each prompt greedily.

        Args:
            prompts: token ids, at least one in each.
            max_tokens: the most to generate for a prompt, its end token included.
            prefix: a context that comes before every prompt.
            stop_ids: tokens that end an answer as `end_ids` do, such as newlines.
            batch_size: the most prompts to run at once.
        """
        for name, value in (("max_tokens", max_tokens), ("batch_size", batch_size)):
            if value < 1:
                raise InputError(f"{name} must be at least 1, not {value}")
        rows = [self._checked_ids(prompt, rank=1) for prompt in prompts]
        for row in rows:
            self._check_window(len(row) + (prefix.length if prefix else 0), max_tokens)
        end_ids = np.array([*self.end_ids, *stop_ids], np.int32)
        # Prompts of like length share a batch, so that little of it is padding.
        order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
        height = min(batch_size, _bucket(len(rows)))
        completions = {}
        for start in range(0, len(rows), height):
            chosen = order[start : start + height]
            batch = self._generate([rows[i] for i in chosen], height, max_tokens, prefix, end_ids)
            for i, tokens, length, ended in zip(chosen, *batch, strict=False):
                text = self.tokenizer.decode(tokens[:length])
                completions[i] = Completion(text, int(length), truncated=not ended)
        return [completions[i] for i in range(len(rows))]

    def _generate(
        self,
        rows: Sequence[np.ndarray],
        height: int,
        max_tokens: int,
        prefix: Prefix | None,
        end_ids: np.ndarray,
    ) -> Generated:
        longest = max(map(len, rows))
        block = min(_bucket(max(longest, 16)), _BLOCK)
        width = -(-longest // block) * block
        ids, mask = np.zeros((height, width), np.int32), np.zeros((height, width), bool)
        for i, row in enumerate(rows):
            ids[i, -len(row) :], mask[i, -len(row) :] = row, True
        slots = _bucket(width + max(max_tokens, 32))
        cache = _empty_cache(self.decoder, height, slots)
        shared = prefix.cache if prefix else None
        for start in range(0, width, block):
            span = np.s_[:, start : start + block]
            last, cache = _read(self.decoder, cache, shared, ids[span], mask[span])
        vocab_size = self.tokenizer.size
        return jax.device_get(
            _decode(self.decoder, cache, shared, last, end_ids, max_tokens, vocab_size)
        )

    def _checked_ids(self, ids: object, *, rank: int) -> np.ndarray:
        expected = "a list of token ids" if rank == 1 else "token ids of shape [batch, length]"
        try:
            array = np.asarray(ids)
        except ValueError as error:
            raise InputError(f"expected {expected}, but the rows differ in length") from error
        if array.size == 0:
            raise InputError("a prompt needs at least one token")
        if array.ndim != rank or array.dtype.kind not in "iu":
            raise InputError(f"expected {expected}, not {array.dtype} of shape {array.shape}")
        if (outside := array[(array < 0) | (array >= self.config.vocab_size)]).size:
            raise InputError(f"token id {outside[0]} is outside 0 to {self.config.vocab_size - 1}")
        return array.astype(np.int32)

    def _check_window(self, tokens: int, new_tokens: int = 0) -> None:
        if tokens + new_tokens > self.config.max_positions:
            wanted = f"{tokens} tokens" + (f" and {new_tokens} new ones" if new_tokens else "")
            raise InputError(
                f"{wanted} exceed the {self.config.max_positions} positions of {self.name}"
            )


def load_backbone(model: str | os.PathLike[str], dtype: str = "float32") -> Backbone:
    """Loads a Qwen2 or Llama checkpoint from a folder or the Hugging Face hub.

    Args:
        model: a folder, or a name such as "Qwen/Qwen2.5-0.5B-Instruct".
        dtype: of the weights, "float32" or "bfloat16".
    """
    if dtype not in _DTYPES:
        raise unknown_name("dtype", str(dtype), _DTYPES)

    def read_config(folder: Path) -> DecoderConfig:
        raw = hub.read_object(folder / "config.json")
        try:
            return DecoderConfig.from_hugging_face(raw)
        except InputError as error:
            raise InputError(f"config.json of {model}: {error}") from error

    files = hub.resolve(model, check=read_config)
    decoder = load_decoder(read_config(files.folder), hub.Tensors(files.folder), _DTYPES[dtype])
    return Backbone(files.name, files.revision, files.folder, _end_ids(files.folder), decoder)


def _end_ids(folder: Path) -> tuple[int, ...]:
    found: list[int] = []
    for path in (folder / "generation_config.json", folder / "config.json"):
        value = hub.read_object(path, optional=True).get("eos_token_id")
        ids = [] if value is None else value if isinstance(value, list) else [value]
        if not all(type(i) is int for i in ids):
            raise InputError(f"{path}: eos_token_id must be token ids, not {value!r}")
        # A chat model's config.json names the token that ends a turn, and no other.
        found = ids + found if len(ids) == 1 else found + ids
    return tuple(dict.fromkeys(found))


def _bucket(size: int) -> int:
    """The next power of two."""
    return 1 << max(size - 1, 0).bit_length()


@jax.jit
def _logits(
    decoder: Decoder, ids: Int[Array, "B T"], mask: Bool[Array, "B T"]
) -> Float[Array, "B T V"]:
    hidden, _ = decoder.run(decoder.embed(ids), mask)
    return decoder.head(decoder.final_norm(hidden))


_empty_cache = jax.jit(Decoder.init_cache, static_argnums=(1, 2))


@jax.jit
def _extend(
    decoder: Decoder, cache: Cache, ids: Int[Array, "1 T"], mask: Bool[Array, "1 T"]
) -> Cache:
    _, after = decoder.run(decoder.embed(ids), mask, cache=cache)
    # The padding is at the end, so the next block can take its slots.
    return after._replace(index=cache.index + mask.sum())


@functools.partial(jax.jit, donate_argnames="cache")
def _read(
    decoder: Decoder,
    cache: Cache,
    shared: Cache | None,
    ids: Int[Array, "B T"],
    mask: Bool[Array, "B T"],
) -> tuple[Float[Array, "B D"], Cache]:
    hidden, cache = decoder.run(decoder.embed(ids), mask, cache=cache._replace(shared=shared))
    return hidden[:, -1], cache._replace(shared=None)


@functools.partial(jax.jit, static_argnames="vocab_size")
def _decode(
    decoder: Decoder,
    cache: Cache,
    shared: Cache | None,
    last: Float[Array, "B D"],
    end_ids: Int[Array, " E"],
    allowance: Int[Array, ""],
    vocab_size: int,
) -> Generated:
    def step(cache: Cache, token: Int[Array, " B"]) -> tuple[Cache, Float[Array, "B V"]]:
        ids = token[:, None]
        hidden, cache = _read(decoder, cache, shared, ids, jnp.ones(ids.shape, bool))
        return cache, decoder.head(decoder.final_norm(hidden))

    return greedy_loop(
        step,
        cache,
        decoder.head(decoder.final_norm(last)),
        max_tokens=cache.mask.shape[1],
        end_ids=end_ids,
        vocab_size=vocab_size,
        allowance=allowance,
        active=cache.mask.any(axis=1),
    )
