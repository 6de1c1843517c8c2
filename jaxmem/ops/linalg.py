"""Small pieces of linear algebra that the rules share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

QK_EPSILON = 1e-6
"""What `normalize_qk` adds to a squared length, as transformers does."""

LOG_OF_NOTHING = -104.0
"""Stands for `-inf` in sums. Its exponential is zero in float32."""

_SMALLEST_BLOCK = 8

Product = Callable[[Array, Array], Array]


def matmul(
    a: Float[Array, "*batch M N"], b: Float[Array, "*batch N P"]
) -> Float[Array, "*batch M P"]:
    """A product in true float32: accelerators round by default, and a recurrence compounds it."""
    return jnp.matmul(a, b, precision="highest")


@jax.custom_jvp
def matmul_bfloat16(
    a: Float[Array, "*batch M N"], b: Float[Array, "*batch N P"]
) -> Float[Array, "*batch M P"]:
    """A product of float32 matrices whose factors, but not its sums, are rounded to bfloat16."""
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


@matmul_bfloat16.defjvp
def _matmul_bfloat16_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Any, Any]:
    # With bfloat16 results here, the transposed products have bfloat16 factors too.
    a, b, d_a, d_b = (x.astype(jnp.bfloat16) for x in (*primals, *tangents))
    change = (d_a @ b).astype(jnp.float32) + (a @ d_b).astype(jnp.float32)
    return matmul_bfloat16(*primals), change


def safe_sqrt(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The square root, with a gradient of zero instead of infinity at zero."""
    zero = x == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


def normalized(x: Float[Array, "*batch K"], epsilon: float) -> Float[Array, "*batch K"]:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + epsilon)


def padded(x: Float[Array, "..."], *multiples: int) -> Float[Array, "..."]:
    """With zeros at the end of each axis, up to a multiple of the number given for it."""
    return jnp.pad(x, [(0, -size % step) for size, step in zip(x.shape, multiples, strict=True)])


def in_blocks(x: Float[Array, "..."], count: int, size: int, axis: int = 0) -> Float[Array, "..."]:
    """With one axis split into `count` blocks of `size`, and zeros at its end to fill them."""
    x = jnp.pad(x, [(0, count * size - n if i == axis else 0) for i, n in enumerate(x.shape)])
    return x.reshape(*x.shape[:axis], count, size, *x.shape[axis + 1 :])


def decay_over(
    spans: Bool[np.ndarray, "N C"], log_decay: Float[Array, "*batch C D"]
) -> Float[Array, "*batch N D"]:
    """The decay over the tokens that each row of `spans` marks.

    Every span is summed by itself. The difference of two running sums would lose a small decay
    that follows a strong one, and the gradient of the strong one.
    """
    finite = jnp.maximum(log_decay, LOG_OF_NOTHING)
    marks = spans.astype(finite.dtype)
    return jnp.exp(jnp.einsum("nc,...cd->...nd", marks, finite, precision="highest"))


@jax.custom_jvp
def invert_unit_lower(lower: Float[Array, "*batch C C"]) -> Float[Array, "*batch C C"]:
    """The inverse of `I + lower`, for a strictly lower triangular matrix.

    Block substitution is faster on CPU than `triangular_solve` on matrices this small. Unlike the
    Neumann series by repeated squaring, it stays accurate when keys are nearly equal.
    """
    size = lower.shape[-1]
    if size <= _SMALLEST_BLOCK:
        inverse = jnp.broadcast_to(jnp.eye(size, dtype=lower.dtype), lower.shape)
        for j in range(size - 1):
            inverse -= lower[..., :, j, None] * inverse[..., None, j, :]
        return inverse
    half = (size + 1) // 2
    lower = jnp.pad(lower, [(0, 0)] * (lower.ndim - 2) + [(0, size % 2)] * 2)
    top, bottom = invert_unit_lower(jnp.stack([lower[..., :half, :half], lower[..., half:, half:]]))
    corner = -matmul(matmul(bottom, lower[..., half:, :half]), top)
    return jnp.block([[top, jnp.zeros_like(top)], [corner, bottom]])[..., :size, :size]


@invert_unit_lower.defjvp
def _invert_unit_lower_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = invert_unit_lower(*primals)
    return inverse, -matmul(matmul(inverse, *tangents), inverse)
