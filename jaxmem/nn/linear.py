"""A projection whose weights lie as checkpoints store them, and which decodes fast on a CPU."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxmem.ops.kernels.cpu import decoding

_FEW_ROWS = 64


class Linear(nnx.Module):
    """Without `rngs` the weights are zeros, for a checkpoint to fill."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        dtype: DTypeLike,
        *,
        bias: bool = False,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        shape, normal = (outputs, inputs), nnx.initializers.lecun_normal(in_axis=1, out_axis=0)
        weight = jnp.zeros(shape, dtype) if rngs is None else normal(rngs.params(), shape, dtype)
        self.weight = nnx.Param(weight)
        self.bias = nnx.Param(jnp.zeros(outputs, dtype)) if bias else None

    def __call__(self, x: Float[Array, "... I"]) -> Float[Array, "... O"]:
        """The result is float32 whatever the weights are."""
        y = project(x, self.weight[...])
        return y if self.bias is None else y + self.bias[...]


def project(x: Float[Array, "... I"], weight: Float[Array, "O I"]) -> Float[Array, "... O"]:
    return decoding.project(_product, x.astype(weight.dtype), weight)


def _product(x: Float[Array, "... I"], weight: Float[Array, "O I"]) -> Float[Array, "... O"]:
    rows = math.prod(x.shape[:-1])
    if rows == 1 and x.dtype == jnp.bfloat16 and jax.default_backend() == "cpu":
        # For one row, XLA's CPU backend would first copy all the weights to float32.
        return _product(jnp.stack([x, x]), weight)[0]
    if 1 < rows <= _FEW_ROWS and jax.default_backend() == "cpu":
        # XLA's CPU kernel repacks its right operand at every call, so the small one goes there.
        # The barrier keeps the compiler from swapping the two back.
        y = jnp.einsum("oi,ni->on", weight, x.reshape(rows, -1), preferred_element_type=jnp.float32)
        return jax.lax.optimization_barrier(y).T.reshape(*x.shape[:-1], -1)
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=jnp.float32)
