"""One chunk of one head, forward and backward, in operations that Mosaic has for a TPU.

Everything is a matrix. A token's scalars are a row where they lie in memory, and a column where
they scale its vectors. `factors` is the dtype of the factors of products, but for those that sum
decays or solve the triangular system, which are always float32.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int


class Chunk(NamedTuple):
    """In float32. `log_decay` is finite."""

    q: Float[Array, "C K"]
    k: Float[Array, "C K"]
    v: Float[Array, "C V"]
    log_decay: Float[Array, "1 C"]
    beta: Float[Array, "1 C"]
    scale: Float[Array, "1 C"]


class _Solved(NamedTuple):
    """What both passes need. The first four are decays, each summed over its own span."""

    from_start: Float[Array, "C 1"]
    to_end: Float[Array, "C 1"]
    whole: Float[Array, "K 1"]
    between: Float[Array, "C C"]
    overlaps: Float[Array, "C C"]
    inverse: Float[Array, "C C"]
    errors: Float[Array, "C V"]
    corrections: Float[Array, "C V"]


def forward(
    chunk: Chunk, state: Float[Array, "K V"], factors: DTypeLike
) -> tuple[Float[Array, "C V"], Float[Array, "K V"]]:
    dot = functools.partial(_dot, factors=factors)
    solved, q = _solve(chunk, state, factors), _column(chunk.scale) * chunk.q
    attention = dot(q, chunk.k, 1, 1) * solved.between
    out = dot(solved.from_start * q, state) + dot(attention, solved.corrections)
    return out, solved.whole * state + dot(solved.to_end * chunk.k, solved.corrections, 0, 0)


def backward(
    chunk: Chunk,
    state: Float[Array, "K V"],
    d_out: Float[Array, "C V"],
    d_after: Float[Array, "K V"],
    factors: DTypeLike,
) -> tuple[Chunk, Float[Array, "K V"]]:
    """The gradients of the chunk and of the state before it."""
    dot = functools.partial(_dot, factors=factors)
    from_start, to_end, whole, between, overlaps, inverse, errors, corrections = _solve(
        chunk, state, factors
    )
    beta, scale = _column(chunk.beta), _column(chunk.scale)
    q, k, (t, s) = scale * chunk.q, chunk.k, _indices(len(chunk.k))
    attention = dot(q, k, 1, 1) * between

    d_corrections = dot(attention, d_out, 0, 0) + dot(to_end * k, d_after)
    d_weighted = _dot(inverse, d_corrections, 0, 0)  # Of beta * errors.
    d_v = beta * d_weighted
    d_attention = dot(d_out, corrections, 1, 1)
    d_lower = jnp.where(s < t, -dot(d_weighted, corrections, 1, 1), 0)
    d_qk, d_kk = d_attention * between, beta * d_lower * between

    q_by_state = from_start * dot(d_out, state, 1, 1)
    k_by_state = from_start * dot(d_v, state, 1, 1)
    k_by_after = to_end * dot(corrections, d_after, 1, 1)
    d_q = q_by_state + dot(d_qk, k)
    d_k = k_by_after - k_by_state + dot(d_qk, q, 0, 0) + dot(d_kk + d_kk.T, k)
    d_state = whole * d_after + dot(from_start * q, d_out, 0, 0) - dot(from_start * k, d_v, 0, 0)

    # A token's decay gathers from the spans that hold it, and nothing cancels.
    d_between = d_attention * attention + beta * d_lower * overlaps
    d_to_token = _dot(d_between, (s < t).astype(jnp.float32), 1, 1)
    d_to_token += _sums(q * q_by_state - k * k_by_state)
    d_spans = jnp.where(s <= t, d_to_token, _sums(k * k_by_after))
    d_whole = jnp.broadcast_to(_sums(whole * state * d_after), (len(state), len(k)))
    d_log_decay = d_spans.sum(0, keepdims=True) + d_whole.sum(0, keepdims=True)

    d_beta = _row(_sums(d_weighted * errors) + _sums(d_lower * overlaps))
    return Chunk(scale * d_q, d_k, d_v, d_log_decay, d_beta, _row(_sums(d_q * chunk.q))), d_state


def _solve(chunk: Chunk, state: Float[Array, "K V"], factors: DTypeLike) -> _Solved:
    dot = functools.partial(_dot, factors=factors)
    size = len(chunk.k)
    (t, s), beta = _indices(size), _column(chunk.beta)
    log_decay = jnp.broadcast_to(chunk.log_decay, (size, size))
    so_far = jnp.where(s <= t, log_decay, 0)
    from_start = jnp.exp(_sums(so_far))
    to_end = jnp.exp(_sums(jnp.where(s > t, log_decay, 0)))
    whole = jnp.exp(_sums(jnp.broadcast_to(chunk.log_decay, (len(state), size))))
    between = jnp.where(s <= t, jnp.exp(_dot(so_far, (s < t).astype(jnp.float32))), 0)

    overlaps = jnp.where(s < t, dot(chunk.k, chunk.k, 1, 1) * between, 0)
    inverse = _invert_unit_lower(beta * overlaps)
    errors = chunk.v - dot(from_start * chunk.k, state)
    corrections = _dot(inverse, beta * errors)
    return _Solved(from_start, to_end, whole, between, overlaps, inverse, errors, corrections)


def _invert_unit_lower(lower: Float[Array, "C C"]) -> Float[Array, "C C"]:
    """Block substitution, as in `linalg`, with masks where that has slices too small for a tile."""
    t, s = _indices(len(lower))
    inverse = (t == s).astype(jnp.float32) - jnp.where(t ^ s == 1, lower, 0)
    for level in range(1, (len(lower) - 1).bit_length()):
        corners = jnp.where((t ^ s) >> level == 1, lower, 0)
        inverse -= _dot(_dot(inverse, corners), inverse)
    return inverse


def _dot(
    a: Float[Array, "_ _"],
    b: Float[Array, "_ _"],
    a_axis: int = 1,
    b_axis: int = 0,
    factors: DTypeLike = jnp.float32,
) -> Float[Array, "M P"]:
    """The product that sums over these axes."""
    precision = "highest" if factors == jnp.float32 else "default"
    axes = ((a_axis,), (b_axis,)), ((), ())
    return jax.lax.dot_general(a.astype(factors), b.astype(factors), axes, precision, jnp.float32)


def _indices(size: int) -> tuple[Int[Array, "C C"], Int[Array, "C C"]]:
    rows, columns = (jax.lax.broadcasted_iota(jnp.int32, (size, size), axis) for axis in (0, 1))
    return rows, columns


def _sums(x: Float[Array, "M N"]) -> Float[Array, "M 1"]:
    return x.sum(1, keepdims=True)


def _column(row: Float[Array, "1 C"]) -> Float[Array, "C 1"]:
    t, s = _indices(row.size)
    return _sums(jnp.where(t == s, row, 0))


def _row(column: Float[Array, "C 1"]) -> Float[Array, "1 C"]:
    t, s = _indices(column.size)
    return jnp.where(t == s, column, 0).sum(0, keepdims=True)
