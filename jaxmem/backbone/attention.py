"""Causal grouped-query attention over a row's own tokens and a context that all rows share.

Axes are those of `decoder`, with P for shared slots and N for all the queries of one key head.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone.cache import KeyValues
from jaxmem.ops.kernels.cpu import decoding

_HIDDEN_SCORE = -1e30  # Finite, so that a row of nothing but padding gives no NaN.
# Many queries take the shared slots a block at a time, so that their scores stay in the
# processor's cache and empty blocks are skipped. For few, the loop costs more than it saves.
_KEY_BLOCK, _FEW_QUERIES = 512, 128
QUERY_BLOCK, _MOST_QUERY_BLOCKS = 256, 4  # Each block is compiled apart.


class SharedContext(NamedTuple):
    """One layer of a one-row cache."""

    slots: KeyValues
    mask: Bool[Array, " P"]
    used: Int[Array, ""]


class _Softmax(NamedTuple):
    """Attention over some of the keys, in a form that merges with that over the others."""

    peak: Float[Array, "... 1"]
    weight: Float[Array, "... 1"]
    total: Float[Array, "... K"]

    def merge(self, other: Self) -> "_Softmax":
        peak = jnp.maximum(self.peak, other.peak)
        ours, theirs = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        weight = ours * self.weight + theirs * other.weight
        return _Softmax(peak, weight, ours * self.total + theirs * other.total)


def attend(
    queries: Float[Array, "B G R T K"],
    own: KeyValues,
    visible: Bool[Array, "B T S"],
    shared: SharedContext | None = None,
) -> Float[Array, "B G R T K"]:
    """Works in float32. Neither the keys of a group nor the shared row are ever repeated."""
    batch, groups, repeats, length, size = queries.shape
    queries = queries * size**-0.5
    result = _over_own(queries, own, visible)
    if shared is not None:
        earlier = _over_shared(queries.swapaxes(0, 1).reshape(groups, -1, size), shared)
        by_row = (x.reshape(groups, batch, repeats, length, -1).swapaxes(0, 1) for x in earlier)
        result = result.merge(_Softmax(*by_row))
    return result.total / result.weight


def _over_own(
    queries: Float[Array, "B G R T K"], own: KeyValues, visible: Bool[Array, "B T S"]
) -> _Softmax:
    """The queries go in blocks, and each block skips the slots that are surely in its future."""
    batch, groups, repeats, length, size = queries.shape
    if length == 1:
        found = _alike(queries[..., 0, :], own, visible[:, 0])
        return _Softmax(*(x[..., None, :] for x in found))
    step = max(QUERY_BLOCK, -(-length // _MOST_QUERY_BLOCKS))

    def block(start: int) -> _Softmax:
        rows, reach = slice(start, start + step), visible.shape[2] - length + start + step
        folded = queries[..., rows, :].reshape(batch, groups, -1, size)
        slots = KeyValues(own.keys[:, :, :reach], own.values[:, :, :reach])
        found = _softmax(folded, slots, jnp.tile(visible[:, None, rows, :reach], (repeats, 1)))
        return _Softmax(*(x.reshape(batch, groups, repeats, -1, x.shape[-1]) for x in found))

    blocks = map(block, range(0, length, step))
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-2), *blocks)


def _alike(
    queries: Float[Array, "B G N K"], slots: KeyValues, visible: Bool[Array, "B S"]
) -> _Softmax:
    """For queries that all see the same slots, as in decoding."""

    def plain(queries: Array, keys: Array, values: Array, visible: Array) -> tuple[Array, ...]:
        return tuple(_softmax(queries, KeyValues(keys, values), visible[:, None, None]))

    return _Softmax(*decoding.attend(plain, queries, *slots, visible, _HIDDEN_SCORE))


def _softmax(
    queries: Float[Array, "... N K"], slots: KeyValues, visible: Bool[Array, "... S"]
) -> _Softmax:
    # Accelerators round float32 operands by default, which Qwen2.5's large key biases cannot bear.
    scores = jnp.einsum("...nk,...sk->...ns", queries, slots.keys, precision="highest")
    scores = jnp.where(visible, scores, _HIDDEN_SCORE)
    peak = jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    weights = jnp.exp(scores - peak)
    total = weights @ slots.values.astype(jnp.float32)
    return _Softmax(peak, weights.sum(axis=-1, keepdims=True), total)


def _over_shared(queries: Float[Array, "G N K"], shared: SharedContext) -> _Softmax:
    slots, capacity = jax.tree.map(lambda x: x[0], shared.slots), len(shared.mask)
    if queries.shape[1] <= _FEW_QUERIES or capacity <= _KEY_BLOCK:
        return _Softmax(*(x[0] for x in _alike(queries[None], shared.slots, shared.mask[None])))

    def add_block(i: Int[Array, ""], so_far: _Softmax) -> _Softmax:
        # The last block may have to overlap the one before it.
        start = jnp.minimum(i * _KEY_BLOCK, capacity - _KEY_BLOCK)
        unseen = start + jnp.arange(_KEY_BLOCK) >= i * _KEY_BLOCK
        mask = jax.lax.dynamic_slice_in_dim(shared.mask, start, _KEY_BLOCK)
        block = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, _KEY_BLOCK, 1), slots)
        return so_far.merge(_softmax(queries, block, mask & unseen))

    zero = jnp.zeros_like(queries[..., :1])
    nothing = _Softmax(zero + _HIDDEN_SCORE, zero, jnp.zeros_like(queries))
    return jax.lax.fori_loop(0, -(-shared.used // _KEY_BLOCK), add_block, nothing)
