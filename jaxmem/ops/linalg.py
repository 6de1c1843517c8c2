"""Small pieces of linear algebra that the rules share."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def matmul(
    a: Float[Array, "*batch M N"], b: Float[Array, "*batch N P"]
) -> Float[Array, "*batch M P"]:
    """A product in true float32: accelerators round by default, and a recurrence compounds it."""
    return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def safe_sqrt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The square root, with a gradient of zero instead of infinity at zero."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


def invert_unit_lower(lower: Float[Array, "*batch C C"]) -> Float[Array, "*batch C C"]:
    """The inverse of `I + lower`, for a strictly lower triangular matrix."""
    eye = jnp.broadcast_to(jnp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return jax.lax.linalg.triangular_solve(
        lower, eye, left_side=True, lower=True, unit_diagonal=True
    )
