"""What the dense rules share: a matrix from key features to values."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmem.ops.linalg import matmul, safe_sqrt
from jaxmem.ops.rule import Recall


def max_features(key_dim: int) -> int:
    """The number of different products of two components of a key."""
    return key_dim * (key_dim - 1) // 2


def key_features(keys: Float[Array, "T K"], size: int) -> Float[Array, "T size"]:
    """The first `size` products `k[i] * k[i + s]`, for shifts s = 1, 2, ..., at unit length.

    Two keys' features have a dot product near the square of the keys' own, so different keys
    interfere less. The map has no parameters, so one key encoder serves a state of any size.
    After the DPFP map of Schlag et al. 2021 (arXiv 2102.11174), without its rectifier.
    """
    tokens, dim = keys.shape
    rows = -(-size // dim) + 1
    # Read in rows one longer than itself, a repeated key slips by one place in each row.
    repeated = jnp.tile(keys, (1, rows + 1))[:, : rows * (dim + 1)]
    shifted = repeated.reshape(tokens, rows, dim + 1)[:, 1:, :dim]
    products = (keys[:, None, :] * shifted).reshape(tokens, (rows - 1) * dim)[:, :size]
    return products * jax.lax.rsqrt(jnp.sum(products**2, axis=-1, keepdims=True) + 1e-12)


def read_dense(weights: Float[Array, "size V"], queries: Float[Array, "Q K"]) -> Recall:
    """The values that `weights` maps the queries to, with their lengths as the confidence."""
    values = matmul(key_features(queries, len(weights)), weights)
    return Recall(values, safe_sqrt(jnp.sum(values**2, axis=-1)))
