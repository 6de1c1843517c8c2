"""The gated delta rule in XLA for CPUs: a whole chunk of one row a step, which stays in cache."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmem.ops.chunk import Tokens, by_head, decays, overlaps, solve
from jaxmem.ops.linalg import in_blocks, matmul
from jaxmem.ops.operands import Operands, Options, Results

CHUNK_SIZE = 32


def gated_delta(operands: Operands, options: Options) -> Results:
    *tokens, state, scale = operands
    batch, length = operands.k.shape[:2]
    size = options.chunk_size or CHUNK_SIZE
    size = size if jax.export.is_symbolic_dim(length) else min(size, length)
    count = -(-length // size)

    def step(states: Array, item: tuple[Array, Tokens]) -> tuple[Array, Array]:
        row, chunk = item
        state, out = _step(options.epsilon, scale[row], states[row], chunk)
        return jax.lax.dynamic_update_index_in_dim(states, state, row, axis=0), out

    chunks = tuple(jax.lax.collapse(in_blocks(x, count, size, axis=1), 0, 2) for x in tokens)
    state, out = jax.lax.scan(step, state, (jnp.arange(batch * count) // count, chunks))
    out = out.reshape(batch, count * size, *out.shape[2:])
    return out[:, :length].astype(operands.v.dtype), state


# Recomputing a chunk in the backward pass is faster than storing its intermediates.
@functools.partial(jax.checkpoint, prevent_cse=False, static_argnums=0)
def _step(
    epsilon: float, scale: Float[Array, ""], state: Float[Array, "H K V"], chunk: Tokens
) -> tuple[Float[Array, "H K V"], Float[Array, "C H V"]]:
    q, k, v, log_decay, beta = by_head(epsilon, chunk)
    from_start, to_end = decays(log_decay)
    corrections = beta * (v - matmul(from_start * k, state))
    if k.shape[1] > 1:
        corrections = matmul(solve(k, log_decay, beta), corrections)
    after = from_start[:, -1, :, None] * state + matmul((to_end * k).mT, corrections)
    if len(q) == 0:
        return after, v[:0].swapaxes(0, 1)
    out = matmul(from_start * q, state) + matmul(overlaps(q, k, log_decay), corrections)
    return after, scale * out.swapaxes(0, 1)
