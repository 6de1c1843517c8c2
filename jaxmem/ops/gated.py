"""The gated delta rule in its chunked form."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmem.ops.linalg import invert_unit_lower, matmul


def delta_chunk(state, k, v, log_decay, beta, q=None):
    total = jnp.cumsum(log_decay, axis=-1)
    causal = jnp.tri(total.shape[-1], dtype=bool)
    decay = jnp.exp(jnp.where(causal, total[..., :, None] - total[..., None, :], -jnp.inf))
    lower = jnp.tril(beta[..., None] * matmul(k, k.mT) * decay, -1)
    kept = jnp.exp(total)[..., None]
    errors = matmul(invert_unit_lower(lower), beta[..., None] * (v - kept * matmul(k, state)))
    out = None if q is None else kept * matmul(q, state) + matmul(matmul(q, k.mT) * decay, errors)
    return kept[..., -1:, :] * state + matmul(k.mT, decay[..., -1, :, None] * errors), out


def gated_delta(*, q, k, v, log_decay, beta, state=None, chunk_size=64):
    batch, length, heads, _ = k.shape
    if state is None:
        state = jnp.zeros((batch, heads, k.shape[-1], v.shape[-1]))

    def split(x):
        x = jnp.pad(x, [(0, 0), (0, -length % chunk_size)] + [(0, 0)] * (x.ndim - 2))
        return jnp.moveaxis(x.reshape(batch, -1, chunk_size, *x.shape[2:]), (1, 2), (0, 3))

    xs = tuple(map(split, (k, v, log_decay, beta, q)))
    state, out = jax.lax.scan(lambda state, x: delta_chunk(state, *x), state, xs)
    return jnp.moveaxis(out, (0, 3), (1, 2)).reshape(batch, -1, heads, v.shape[-1])[
        :, :length
    ], state
