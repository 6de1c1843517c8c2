"""Low-rank adapters beside a backbone's matrices. The backbone itself never changes."""

import copy
import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmem.backbone.decoder import Layer
from jaxmem.nn.linear import Linear

_MATRICES = ("qkv", "out", "down")  # One on the wide `gate_up` would add a fifth to each step.
_REACH = 0.25


class Adapter(nnx.Module):
    def __init__(self, linear: Linear, rank: int, rngs: nnx.Rngs) -> None:
        weight = linear.weight[...].astype(jnp.float32)
        outputs, inputs = weight.shape
        self.narrow = nnx.Param(jax.random.normal(rngs(), (rank, inputs)) * inputs**-0.5)
        self.widen = nnx.Param(jnp.zeros((outputs, rank)))
        # Backbones differ tenfold in the size of their weights. With this, one learning rate suits.
        self.gain = nnx.Param(_REACH * jnp.sqrt(jnp.sum(weight**2) / outputs))


class Adapters(nnx.Module):
    """For one layer."""

    def __init__(self, layer: Layer, rank: int, rngs: nnx.Rngs) -> None:
        self.each = nnx.Dict(
            {name: Adapter(getattr(_owner(layer, name), name), rank, rngs) for name in _MATRICES}
        )

    def on(self, layer: Layer) -> Layer:
        adapted = copy.copy(layer)
        vars(adapted)["recurrent"] = copy.copy(layer.recurrent)
        for name in (*_MATRICES, "gate_up"):
            owner, adapter = _owner(adapted, name), self.each[name] if name in _MATRICES else None
            vars(owner)[name] = _Adapted(getattr(owner, name), adapter)
        return adapted


def _owner(layer: Layer, matrix: str) -> nnx.Module:
    """A recurrent layer has its own `qkv` and `out`."""
    return layer.recurrent if layer.recurrent and hasattr(layer.recurrent, matrix) else layer


class _Adapted:
    def __init__(self, linear: Linear, adapter: Adapter | None) -> None:
        self.weight, self._bias, self._adapter = linear.weight, linear.bias, adapter

    def __call__(self, x: Float[Array, "... I"]) -> Float[Array, "... O"]:
        x = x.astype(self.weight.dtype)
        y = matmul(x, self.weight[...])
        if (adapter := self._adapter) is not None:
            narrow = matmul(x, adapter.narrow[...].astype(x.dtype)).astype(x.dtype)
            widen = jax.lax.stop_gradient(adapter.gain[...]) * adapter.widen[...]
            y += matmul(narrow, widen.astype(x.dtype))
        return y if self._bias is None else y + self._bias[...]


def matmul(x: Float[Array, "... I"], weight: Float[Array, "O I"]) -> Float[Array, "... O"]:
    """A float32 result, whose backward products stay in the operands' type as well."""
    return _matmul(x.reshape(-1, x.shape[-1]), weight).reshape(*x.shape[:-1], -1)


def _product(x: Float[Array, "N I"], weight: Float[Array, "O I"]) -> Float[Array, "N O"]:
    return jnp.einsum("ni,oi->no", x, weight, preferred_element_type=jnp.float32)


def _pull_back(inputs: tuple[Array, Array], slope: Float[Array, "N O"]) -> tuple[Array, Array]:
    # JAX would multiply the float32 slope as it is, which is three times slower than bfloat16.
    x, weight = inputs
    slope = slope.astype(x.dtype)
    product = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)
    slopes = product("no,oi->ni", slope, weight), product("no,ni->oi", slope, x)
    return slopes[0].astype(x.dtype), slopes[1].astype(x.dtype)


_matmul = jax.custom_vjp(_product)
_matmul.defvjp(lambda x, weight: (_product(x, weight), (x, weight)), _pull_back)
