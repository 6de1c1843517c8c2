"""Runs prompts of any length through a few compiled shapes."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone.cache import Cache
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.generate import Generated, greedy_loop
from jaxmem.ops.kernels.cpu import decoding
from jaxmem.sharding import Placement

BLOCK = 256  # Tokens in one pass: enough to keep matmuls busy, and a bound on attention scores.
_SHORTEST_BLOCK = 16
_LEAST_ROOM = 32  # Allowances up to this share their compiled code.


def bucket(size: int, least: int = 1) -> int:
    """Rounds up to `least` times a power of two, so that few shapes are ever compiled."""
    return least << (max(-(-size // least), 1) - 1).bit_length()


def room(size: int, max_tokens: int, step: int = 1) -> int:
    """Rows or slots for a generation. For a long one, padding costs more than compiling does."""
    return -(-size // step) * step if max_tokens > BLOCK else bucket(size)


def read_context(decoder: Decoder, ids: Int[np.ndarray, " T"], earlier: Cache | None) -> Cache:
    """A new one-row cache that holds `earlier` and then `ids`."""
    length = len(ids) + (0 if earlier is None else int(earlier.cursor))
    slots = bucket(max(length, BLOCK)) + BLOCK  # The last block's padding needs room too.
    cache = empty_cache(decoder, 1, slots) if earlier is None else _grown(earlier, slots)
    for start in range(0, len(ids), BLOCK):
        block = ids[start : start + BLOCK]
        width = BLOCK if len(block) > BLOCK // 4 else BLOCK // 4
        padded = np.pad(block, (0, width - len(block)))
        cache = _extend(decoder, cache, padded[None], np.arange(width)[None] < len(block))
    return cache


def generate_batch(
    decoder: Decoder,
    placement: Placement,
    prompts: Sequence[Int[np.ndarray, " _"]],
    *,
    batch: int,
    shared: Cache | None,
    max_tokens: int,
    end_ids: Int[np.ndarray, " E"],
    vocab_size: int,
) -> Generated:
    """Continues up to `batch` prompts, each of which follows `shared`."""
    longest = max(map(len, prompts))
    block = max(min(bucket(longest), BLOCK // batch), _SHORTEST_BLOCK)
    width = -(-longest // block) * block
    ids, mask = np.zeros((batch, width), np.int32), np.zeros((batch, width), bool)
    for i, prompt in enumerate(prompts):
        ids[i, -len(prompt) :], mask[i, -len(prompt) :] = prompt, True
    slots = room(width + max(max_tokens, _LEAST_ROOM), max_tokens, BLOCK)
    cache = empty_cache(decoder, batch, slots, shared)
    for start in range(0, width, block):
        span = np.s_[:, start : start + block]
        last, cache = _read(decoder, cache, shared, *placement.split((ids[span], mask[span])))
    generated, _ = _decode(decoder, cache, shared, last, end_ids, max_tokens, vocab_size)
    return jax.device_get(generated)


@functools.partial(jax.jit, static_argnums=(1, 2))
def empty_cache(decoder: Decoder, batch: int, slots: int, shared: Cache | None = None) -> Cache:
    """It follows `shared` but does not hold it, so that it can be donated."""
    return decoder.init_cache(batch, slots, shared)._replace(shared=None)


_grown = jax.jit(Cache.grown, static_argnums=1)


@functools.partial(jax.jit, donate_argnames="cache")
def _extend(
    decoder: Decoder, cache: Cache, ids: Int[Array, "1 T"], mask: Bool[Array, "1 T"]
) -> Cache:
    _, new = _read(decoder, empty_cache(decoder, 1, ids.shape[1], cache), cache, ids, mask)
    joined = new.with_slots(lambda added, old: decoding.put(old, added, cache.cursor), cache)
    return Cache(
        layers=joined.layers,
        mask=jax.lax.dynamic_update_slice_in_dim(cache.mask, mask, cache.cursor, 1),
        cursor=cache.cursor
        + mask.sum(dtype=jnp.int32),  # The next block takes the padding's slots.
    )


@functools.partial(jax.jit, donate_argnames="cache")
def _read(
    decoder: Decoder,
    cache: Cache,
    shared: Cache | None,
    ids: Int[Array, "B T"],
    mask: Bool[Array, "B T"],
) -> tuple[Float[Array, "B D"], Cache]:
    hidden, after = decoder.run(decoder.embed(ids), mask, cache=cache._replace(shared=shared))
    assert after is not None
    return hidden[:, -1], after._replace(shared=None)


@functools.partial(jax.jit, static_argnames="vocab_size", donate_argnames="cache")
def _decode(
    decoder: Decoder,
    cache: Cache,
    shared: Cache | None,
    last: Float[Array, "B D"],
    end_ids: Int[Array, " E"],
    allowance: Int[Array, ""],
    vocab_size: int,
) -> tuple[Generated, Cache]:
    """The cache is returned only so that the loop can work in it, and not in a copy."""

    def step(cache: Cache, token: Int[Array, " B"]) -> tuple[Cache, Float[Array, "B V"]]:
        # A row that has ended, or only pads the batch, drops its slots so that none are read.
        going = cache.mask.any(axis=1, keepdims=True) & ~jnp.isin(token, end_ids)[:, None]
        cache = cache._replace(mask=cache.mask & going)
        hidden, cache = _read(decoder, cache, shared, token[:, None], going)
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
