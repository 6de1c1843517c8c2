"""The parts of the gated delta rule that are local to a chunk of C tokens, for both XLA forms."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmem.ops.linalg import Product, decay_over, invert_unit_lower, matmul, normalized
from jaxmem.ops.operands import tamed

Tokens = tuple[Array, ...]
"""q, k, v, log_decay and beta."""


def by_head(epsilon: float, chunk: Tokens) -> Tokens:
    """From [..., C, H, W] to [..., H, C, W] in float32, with q and k for each value head."""
    q, k, v, log_decay, beta = (x.swapaxes(-3, -2).astype(jnp.float32) for x in chunk)

    def as_key(x: Array) -> Array:
        x = tamed(jnp.repeat(x, v.shape[-3] // k.shape[-3], axis=-3), beta == 0)
        return normalized(x, epsilon) if epsilon else x

    return as_key(q) if q.shape[-3] else q, as_key(k), tamed(v, beta == 0), log_decay, beta


def decays(
    log_decay: Float[Array, "*batch C D"],
) -> tuple[Float[Array, "*batch C D"], Float[Array, "*batch C D"]]:
    """The decay from the chunk's start up to each token, and from after each to its end."""
    so_far = np.tri(log_decay.shape[-2], dtype=bool)
    return decay_over(so_far, log_decay), decay_over(~so_far, log_decay)


def solve(
    k: Float[Array, "*batch C K"],
    log_decay: Float[Array, "*batch C D"],
    beta: Float[Array, "*batch C 1"],
    product: Product = matmul,
) -> Float[Array, "*batch C C"]:
    """What turns the corrections that tokens would make alone into those that they make in turn.

    Each depends linearly on those before it, so one triangular system gives them all.
    """
    return invert_unit_lower(jnp.tril(beta * overlaps(k, k, log_decay, product), -1))


def overlaps(
    probes: Float[Array, "*batch C K"],
    k: Float[Array, "*batch C K"],
    log_decay: Float[Array, "*batch C D"],
    product: Product = matmul,
) -> Float[Array, "*batch C C"]:
    """Each probe's product with the keys up to its own, as they have faded by then."""
    tokens, rank = np.arange(k.shape[-2]), (1,) * (k.ndim - 2)
    t, s = tokens[:, None], tokens[None, :]

    def only(pairs: np.ndarray, x: Array) -> Array:
        return jnp.where(pairs.reshape(*rank, *pairs.shape), x, 0)

    if log_decay.shape[-1] == 1:
        return jnp.tril(product(probes, k.mT) * decay_over(t >= s, only(t > s, log_decay)))

    # A decay for each channel does not factor out of the product. Halving the chunk again and
    # again parts every pair of tokens at some midpoint. Fading both to there leaves a plain
    # product for each level of halving, and no factor above 1 to overflow.
    total = only(t == s, jnp.sum(probes * k, axis=-1, keepdims=True))
    for level in range((len(tokens) - 1).bit_length()):
        middle = (t >> level | 1) << level
        fade = decay_over((middle <= s) & (s <= t) | (t < s) & (s < middle), log_decay)
        total += only((t > s) & ((t ^ s) >> level == 1), product(fade * probes, (fade * k).mT))
    return total
