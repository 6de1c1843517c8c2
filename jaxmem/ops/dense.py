"""What the dense rules share: a matrix from key features to values."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmem.ops.linalg import matmul, normalized, safe_sqrt
from jaxmem.ops.rule import Recall

FEATURE_EPSILON = 1e-12


def max_features(key_dim: int) -> int:
    """The number of different products of two components of a key."""
    return key_dim * (key_dim - 1) // 2


def key_features(keys: Float[Array, "*T K"], size: int) -> Float[Array, "*T size"]:
    """The first `size` products `k[i] * k[i + s]`, for shifts s = 1, 2, ..., at unit length.

    Two keys' features have a dot product near the square of the keys' own, so different keys
    interfere less. The map has no parameters, so one key encoder serves a state of any size.
    After the DPFP map of Schlag et al. 2021 (arXiv 2102.11174), without its rectifier.
    """
    return normalized(key_products(keys, size), FEATURE_EPSILON)


def key_products(keys: Float[Array, "*T K"], size: int) -> Float[Array, "*T size"]:
    """`key_features`, before they are normalised. kernels/cpu/tall.h makes the same."""
    width, twice = keys.shape[-1], jnp.concatenate([keys, keys], axis=-1)
    counts = [min(width, size - start) for start in range(0, size, width)]
    # Unrolled: XLA vectorises fixed shifts on CPU, but not a gather or a strided reshape.
    shifted = [keys[..., :n] * twice[..., s : s + n] for s, n in enumerate(counts, start=1)]
    return jnp.concatenate(shifted, axis=-1)


def read_dense(weights: Float[Array, "size V"], queries: Float[Array, "Q K"]) -> Recall:
    """The values that `weights` maps the queries to, with their lengths as the confidence."""
    # Normalising the values in place of the features saves several passes over those.
    squared = _squared_length_of_products(queries, len(weights))
    values = matmul(key_products(queries, len(weights)), weights)
    values *= jax.lax.rsqrt(squared + FEATURE_EPSILON)
    return Recall(values, safe_sqrt(jnp.sum(values**2, axis=-1)))


def _squared_length_of_products(keys: Float[Array, "T K"], size: int) -> Float[Array, "T 1"]:
    width = keys.shape[1]
    shift, first = np.divmod(np.arange(size), width)
    paired = np.zeros((width, width), np.float32)
    paired[first, (first + shift + 1) % width] = 1
    return jnp.sum(matmul(keys**2, jnp.asarray(paired)) * keys**2, axis=-1, keepdims=True)
