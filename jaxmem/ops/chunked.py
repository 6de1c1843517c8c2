"""The gated delta rule in plain XLA operations, as one scan over chunks of tokens."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmem.ops.carry import Carry, Steps, carry_by_scan
from jaxmem.ops.linalg import decay_over, invert_unit_lower, matmul, normalized


class Operands(NamedTuple):
    """The checked arguments of `gated_delta`, as every implementation takes them.

    A `q` with no heads asks for the state alone. D is 1, or K for a decay for each key channel.
    """

    q: Float[Array, "B T Hq K"]
    k: Float[Array, "B T Hk K"]
    v: Float[Array, "B T H V"]
    log_decay: Float[Array, "B T H D"]
    beta: Float[Array, "B T H 1"]
    state: Float[Array, "B H K V"]
    scale: Float[Array, " B"]


Results = tuple[Float[Array, "B T H V"], Float[Array, "B H K V"]]

Chunks = tuple[Array, ...]
"""q, k, v, log_decay and beta, each with its time axis split into N chunks of C tokens."""


def scan_chunks(
    operands: Operands, chunk_size: int, epsilon: float, carry: Carry | None = None
) -> Results:
    """The outputs and the last state. A positive `epsilon` normalises q and k with it.

    With a `carry`, the form for accelerators runs on any platform, with that for its loop.
    """
    *tokens, state, scale = operands
    batch, length = operands.k.shape[:2]
    if operands.v.size == 0:
        return operands.v[:, :, : None if operands.q.shape[2] else 0], state
    if not jax.export.is_symbolic_dim(length):
        chunk_size = min(chunk_size, length)
    count = -(-length // chunk_size)

    def split(x: Array) -> Array:
        x = jnp.pad(x, [(0, 0), (0, count * chunk_size - length), (0, 0), (0, 0)])
        return x.reshape(batch, count, chunk_size, *x.shape[2:])

    run = functools.partial(_scan_rows_together, epsilon, carry or carry_by_scan)
    if carry is None:
        on_cpu = functools.partial(_scan_rows_in_turn, epsilon)
        run = functools.partial(jax.lax.platform_dependent, cpu=on_cpu, default=run)
    state, out = run(scale, state, tuple(map(split, tokens)))
    out = out.reshape(batch, count * chunk_size, *out.shape[3:])
    return out[:, :length].astype(operands.v.dtype), state


def _scan_rows_together(
    epsilon: float,
    carry: Carry,
    scale: Float[Array, " B"],
    state: Float[Array, "B H K V"],
    chunks: Chunks,
) -> tuple[Float[Array, "B H K V"], Float[Array, "B N C H V"]]:
    """For accelerators, which want few, large steps: what needs no state is done in one batch."""
    solve = jax.vmap(jax.vmap(functools.partial(_solve_ahead, epsilon)), in_axes=1)
    steps, reads = jax.checkpoint(solve)(chunks)  # Its intermediates are many times its inputs.
    last, states, corrections = carry(state, steps)
    if reads is None:
        return last, chunks[2][:, :, :, :0].astype(jnp.float32)
    out = matmul(reads[0], states) + matmul(reads[1], corrections)
    return last, scale.reshape(-1, 1, 1, 1, 1) * out.transpose(1, 0, 3, 2, 4)


def _solve_ahead(
    epsilon: float, chunk: Chunks
) -> tuple[Steps, tuple[Float[Array, "H C K"], Float[Array, "H C C"]] | None]:
    """`_step` for a state not yet known, and what its outputs take from state and corrections."""
    q, k, v, log_decay, beta = _by_head(epsilon, chunk)
    so_far = np.tri(k.shape[1], dtype=bool)
    from_start, to_end = decay_over(so_far, log_decay), decay_over(~so_far, log_decay)

    values, probes = beta * v, beta * from_start * k
    if len(so_far) > 1:
        inverse = invert_unit_lower(jnp.tril(beta * _overlaps(k, k, log_decay), -1))
        values, probes = matmul(inverse, values), matmul(inverse, probes)
    steps = Steps(values, probes, to_end * k, from_start[:, -1, :, None])
    return steps, (from_start * q, _overlaps(q, k, log_decay)) if len(q) else None


def _scan_rows_in_turn(
    epsilon: float, scale: Float[Array, " B"], state: Float[Array, "B H K V"], chunks: Chunks
) -> tuple[Array, Array]:
    """For CPUs: one row's state stays in cache, and the inputs are read in the order they lie."""
    batch, count = chunks[0].shape[:2]

    def step(states: Array, item: tuple[Array, Chunks]) -> tuple[Array, Array]:
        row, chunk = item
        state, out = _step(epsilon, scale[row], states[row], chunk)
        return jax.lax.dynamic_update_index_in_dim(states, state, row, axis=0), out

    rows = jnp.arange(batch * count) // count
    flat = tuple(x.reshape(batch * count, *x.shape[2:]) for x in chunks)
    state, out = jax.lax.scan(step, state, (rows, flat))
    return state, out.reshape(batch, count, *out.shape[1:])


# Recomputing a chunk in the backward pass is faster than storing its intermediates.
@functools.partial(jax.checkpoint, prevent_cse=False, static_argnums=0)
def _step(
    epsilon: float, scale: Float[Array, ""], state: Float[Array, "H K V"], chunk: Chunks
) -> tuple[Float[Array, "H K V"], Float[Array, "C H V"]]:
    """C tokens at once.

    Each token's correction depends linearly on those before it, so one triangular system gives
    them all.
    """
    q, k, v, log_decay, beta = _by_head(epsilon, chunk)
    so_far = np.tri(k.shape[1], dtype=bool)
    from_start, to_end = decay_over(so_far, log_decay), decay_over(~so_far, log_decay)

    corrections = beta * (v - matmul(from_start * k, state))
    if len(so_far) > 1:
        earlier = jnp.tril(beta * _overlaps(k, k, log_decay), -1)
        corrections = matmul(invert_unit_lower(earlier), corrections)
    after = from_start[:, -1, :, None] * state + matmul((to_end * k).mT, corrections)
    if len(q) == 0:
        return after, v[:0].swapaxes(0, 1)
    out = matmul(from_start * q, state) + matmul(_overlaps(q, k, log_decay), corrections)
    return after, scale * out.swapaxes(0, 1)


def _by_head(epsilon: float, chunk: Chunks) -> Chunks:
    """One chunk in float32, heads first, with q and k for each value head."""
    q, k, v, log_decay, beta = (x.swapaxes(0, 1).astype(jnp.float32) for x in chunk)
    if epsilon:
        q, k = normalized(q, epsilon), normalized(k, epsilon)
    q, k = (jnp.repeat(x, len(v) // len(k), axis=0) for x in (q, k))
    return q, k, v, log_decay, beta


def _overlaps(
    probes: Float[Array, "H C K"], k: Float[Array, "H C K"], log_decay: Float[Array, "H C D"]
) -> Float[Array, "H C C"]:
    """Each probe's product with the keys up to its own, as they have faded by then."""
    form = _overlaps_by_head if log_decay.shape[-1] == 1 else _overlaps_by_channel
    return form(probes, k, log_decay)


def _overlaps_by_head(
    probes: Float[Array, "H C K"], k: Float[Array, "H C K"], log_decay: Float[Array, "H C 1"]
) -> Float[Array, "H C C"]:
    so_far = np.tri(k.shape[1], dtype=bool)
    after_key = jnp.where(np.tril(so_far, -1)[None], log_decay, 0)
    return jnp.tril(matmul(probes, k.mT) * decay_over(so_far, after_key))


def _overlaps_by_channel(
    probes: Float[Array, "H C K"], k: Float[Array, "H C K"], log_decay: Float[Array, "H C K"]
) -> Float[Array, "H C C"]:
    """Here the decay does not factor out of the product.

    Halving the chunk again and again parts every pair of tokens at some midpoint. Fading both to
    there leaves a plain product for each level of halving, and no factor above 1 to overflow.
    """
    tokens = np.arange(k.shape[1])
    t, s = tokens[:, None], tokens[None, :]
    overlaps = jnp.sum(probes * k, axis=-1, keepdims=True) * (t == s)[None]
    for level in range((len(tokens) - 1).bit_length()):
        middle = (t >> level | 1) << level
        fade = decay_over((middle <= s) & (s <= t) | (t < s) & (s < middle), log_decay)
        parted = (t > s) & ((t ^ s) >> level == 1)
        overlaps += jnp.where(parted[None], matmul(fade * probes, (fade * k).mT), 0)
    return overlaps
