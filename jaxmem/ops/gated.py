"""The gated delta rule (Yang et al. 2024, arXiv 2412.06464) in its chunked form."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmem.errors import InputError
from jaxmem.ops.linalg import invert_unit_lower, matmul, running_log_decay
from jaxmem.ops.rule import check_shape

Chunks = tuple[Array, ...]
"""q, k, v, log_decay and beta, each with its time axis split into N chunks of C tokens."""


class ChunkStep(NamedTuple):
    """The state after a chunk, and the terms from which outputs inside the chunk follow."""

    state: Float[Array, "*batch K V"]
    corrections: Float[Array, "*batch C V"]
    decay_from_start: Float[Array, "*batch C 1"]
    decay_between: Float[Array, "*batch C C"]


def delta_chunk(
    state: Float[Array, "*batch K V"],
    *,
    k: Float[Array, "*batch C K"],
    v: Float[Array, "*batch C V"],
    log_decay: Float[Array, "*batch C"],
    beta: Float[Array, "*batch C"],
) -> ChunkStep:
    """C steps of the rule at once.

    Each token's correction depends linearly on those before it, so one triangular system gives
    them all.
    """
    total = running_log_decay(log_decay)
    gaps = total[..., :, None] - total[..., None, :]
    causal = jnp.broadcast_to(jnp.tri(gaps.shape[-1], dtype=bool), gaps.shape)
    between = jnp.exp(jnp.where(causal, gaps, -jnp.inf))  # Masked first, or gradients turn NaN.
    from_start = jnp.exp(total)[..., None]

    overlaps = jnp.tril(beta[..., None] * matmul(k, k.mT) * between, -1)
    errors = beta[..., None] * (v - from_start * matmul(k, state))
    corrections = matmul(invert_unit_lower(overlaps), errors)
    state = from_start[..., -1:, :] * state + matmul(k.mT, between[..., -1, :, None] * corrections)
    return ChunkStep(state, corrections, from_start, between)


@functools.partial(jax.jit, static_argnames="chunk_size")
def gated_delta(
    *,
    q: Float[Array, "B T H K"],
    k: Float[Array, "B T H K"],
    v: Float[Array, "B T H V"],
    log_decay: Float[Array, "B T H"],
    beta: Float[Array, "B T H"],
    state: Float[Array, "B H K V"] | None = None,
    scale: float = 1.0,
    chunk_size: int = 32,
) -> tuple[Float[Array, "B T H V"], Float[Array, "B H K V"]]:
    """Runs the gated delta rule over sequences of any length, in one scan over chunks.

    For each token of each head, with S the state:

        S = exp(log_decay) * S
        S = S + beta * outer(k, v - k @ S)
        out = scale * q @ S

    Args:
        q: Queries.
        k: Keys, of unit length.
        v: Values.
        log_decay: At most 0.
        beta: From 0 to 1. A token whose `beta` and `log_decay` are 0 is padding.
        state: Where to go on from; zeros by default.
        scale: Often `K ** -0.5`. Giving it here saves a pass over `q`.
        chunk_size: Tokens a step. It changes the speed, and the result only by rounding.

    Returns:
        The outputs, in the dtype of `v`, and the last state. The state and all arithmetic are
        float32.
    """
    if k.ndim != 4 or v.ndim != 4:
        raise InputError(f"expected k [B, T, H, K] and v [B, T, H, V], got {k.shape} and {v.shape}")
    if chunk_size < 1:
        raise InputError(f"chunk_size must be positive, not {chunk_size}")
    batch, length, heads, key_dim = k.shape
    state_shape = (batch, heads, key_dim, v.shape[-1])
    state = jnp.zeros(state_shape, jnp.float32) if state is None else state.astype(jnp.float32)
    check_shape("q", q, k.shape)
    check_shape("v", v, (batch, length, heads, v.shape[-1]))
    check_shape("log_decay", log_decay, (batch, length, heads))
    check_shape("beta", beta, (batch, length, heads))
    check_shape("state", state, state_shape)
    if v.size == 0:
        return v, state

    def split(x: Array) -> Array:
        x = jnp.pad(x, [(0, 0), (0, -length % chunk_size)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(batch, -1, chunk_size, *x.shape[2:])

    chunks = tuple(split(x) for x in (q, k, v, log_decay, beta))
    state, out = jax.lax.platform_dependent(
        scale, state, chunks, cpu=_scan_rows_in_turn, default=_scan_rows_together
    )
    return out.reshape(batch, -1, *v.shape[2:])[:, :length].astype(v.dtype), state


def _scan_rows_together(
    scale: float, state: Float[Array, "B H K V"], chunks: Chunks
) -> tuple[Array, Array]:
    """For accelerators, which want few, large steps."""
    step = functools.partial(_step, scale)
    return jax.vmap(functools.partial(jax.lax.scan, step))(state, chunks)


def _scan_rows_in_turn(
    scale: float, state: Float[Array, "B H K V"], chunks: Chunks
) -> tuple[Array, Array]:
    """For CPUs: one row's state stays in cache, and the inputs are read in the order they lie."""
    batch, count = chunks[0].shape[:2]

    def step(states: Array, item: tuple[Array, Chunks]) -> tuple[Array, Array]:
        row, chunk = item
        state, out = _step(scale, states[row], chunk)
        return jax.lax.dynamic_update_index_in_dim(states, state, row, axis=0), out

    rows = jnp.arange(batch * count) // count
    flat = tuple(x.reshape(-1, *x.shape[2:]) for x in chunks)
    state, out = jax.lax.scan(step, state, (rows, flat))
    return state, out.reshape(batch, count, *out.shape[1:])


# Recomputing a chunk in the backward pass is faster than storing its intermediates.
@functools.partial(jax.checkpoint, prevent_cse=False)
def _step(
    scale: float, state: Float[Array, "H K V"], chunk: Chunks
) -> tuple[Float[Array, "H K V"], Float[Array, "C H V"]]:
    q, k, v, log_decay, beta = (x.swapaxes(0, 1).astype(jnp.float32) for x in chunk)
    step = delta_chunk(state, k=k, v=v, log_decay=log_decay, beta=beta)
    attention = matmul(q, k.mT) * step.decay_between
    out = step.decay_from_start * matmul(q, state) + matmul(attention, step.corrections)
    return step.state, scale * out.swapaxes(0, 1)
