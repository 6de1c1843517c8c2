"""The gated delta rule in XLA for GPUs and TPUs, which pay for every step that follows another.

All that needs no state is done for many chunks in one batch, so a step of the loop is two
products. A long sequence goes in blocks of chunks, so that the batch's memory stays bounded.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmem.ops.chunk import Tokens, by_head, decays, overlaps, solve
from jaxmem.ops.linalg import in_blocks, matmul, matmul_bfloat16
from jaxmem.ops.operands import Operands, Options, Results

CHUNK_SIZE = 64
BLOCK_ENTRIES = 2**22
"""In a block's keys or values: enough to keep a device busy, such as 1,024 tokens of 32 by 128."""

_CHUNKS_OF_OPEN_SIZES = 16


def gated_delta(operands: Operands, options: Options) -> Results:
    *tokens, state, scale = operands
    batch, length = operands.k.shape[:2]
    blocks, chunks, size = _division(operands, options.chunk_size or CHUNK_SIZE)

    # Flat, or XLA would lay the blocks out anew before the loop, and so copy even a lone row.
    def split(x: Float[Array, "B T H W"]) -> Float[Array, "blocks B*N*C*H*W"]:
        return jax.lax.collapse(in_blocks(x, blocks, chunks * size, axis=1).swapaxes(0, 1), 1)

    def advance(state: Array, flat: Tokens) -> tuple[Array, Array]:
        shapes = ((batch, chunks, size, *x.shape[2:]) for x in tokens)
        state, out = _block(options, scale, state, tuple(map(jnp.reshape, flat, shapes)))
        return state, out.ravel()

    state, out = jax.lax.scan(advance, state, tuple(map(split, tokens)))
    heads = operands.v.shape[2] if operands.q.shape[2] else 0
    out = out.reshape(blocks, batch, chunks * size, heads, operands.v.shape[3])
    out = jax.lax.collapse(out.swapaxes(0, 1), 1, 3)
    return out[:, :length], state


def _division(operands: Operands, size: int) -> tuple[int, int, int]:
    """The number of blocks, the chunks in each, and the tokens in a chunk."""
    (batch, length, heads, value_dim), key_dim = operands.v.shape, operands.k.shape[3]
    if any(map(jax.export.is_symbolic_dim, (*operands.v.shape, key_dim))):
        return -(-length // (_CHUNKS_OF_OPEN_SIZES * size)), _CHUNKS_OF_OPEN_SIZES, size
    size = min(size, length)
    count = -(-length // size)
    # A decay for each channel needs several faded copies of the keys.
    width = max(key_dim, value_dim, size, 4 * operands.log_decay.shape[3])
    most = max(1, BLOCK_ENTRIES // (batch * heads * size * width))
    blocks = -(-count // most)
    return blocks, -(-count // blocks), size


# The backward pass keeps one state for each block, and recomputes the rest.
@functools.partial(jax.checkpoint, static_argnums=0)
def _block(
    options: Options, scale: Float[Array, " B"], state: Float[Array, "B H K V"], block: Tokens
) -> tuple[Float[Array, "B H K V"], Float[Array, "B N C H V"]]:
    product = matmul if options.highest else matmul_bfloat16
    q, k, v, log_decay, beta = by_head(options.epsilon, tuple(x.swapaxes(0, 1) for x in block))
    from_start, to_end = decays(log_decay)
    values, probes = beta * v, beta * from_start * k
    if k.shape[-2] > 1:
        inverse = solve(k, log_decay, beta, product)
        # In float32 too: on near-equal keys the inverse takes differences of much larger sums.
        values, probes = matmul(inverse, values), matmul(inverse, probes)

    def step(state: Array, chunk: Any) -> tuple[Array, Any]:
        values, probes, keys, decay = chunk
        corrections = values - product(probes, state)
        return decay * state + product(keys, corrections), (state, corrections)

    chunks = values, probes, (to_end * k).mT, from_start[..., -1, :, None]
    state, each = jax.lax.scan(step, state, chunks)
    states, corrections = each
    if q.shape[2] == 0:
        return state, block[2][:, :, :, :0]
    out = product(from_start * q, states) + product(overlaps(q, k, log_decay, product), corrections)
    out = scale.reshape(-1, 1, 1, 1, 1) * out.transpose(1, 0, 3, 2, 4)
    return state, out.astype(block[2].dtype)
