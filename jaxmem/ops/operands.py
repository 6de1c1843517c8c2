"""What every implementation of the gated delta rule is given."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

LARGEST_PADDING = 2.0**32
"""Products of entries up to this size stay finite, so a `beta` of 0 cancels them."""


class Operands(NamedTuple):
    """The checked arguments of `gated_delta`.

    A `q` with no heads asks for the state alone. D is 1, or K for a decay for each key channel.
    """

    q: Float[Array, "B T Hq K"]
    k: Float[Array, "B T Hk K"]
    v: Float[Array, "B T H V"]
    log_decay: Float[Array, "B T H D"]
    beta: Float[Array, "B T H 1"]
    state: Float[Array, "B H K V"]
    scale: Float[Array, " B"]


class Options(NamedTuple):
    """The static arguments.

    Attributes:
        chunk_size: Of the XLA forms; None leaves it to each.
        epsilon: If positive, q and k are normalised with it.
        insist: Takes the C++ kernel even over a mesh or in an export.
        instructions, threads: For that kernel's tests, in place of the best.
        products: The keys are `key_products` of `k`, as many as the state has rows.
        highest: Factors stay float32. Otherwise q, k and v are bfloat16, and factors may be too.
    """

    chunk_size: int | None
    epsilon: float
    insist: bool = False
    instructions: str = ""
    threads: int = 0
    products: bool = False
    highest: bool = True


Results = tuple[Float[Array, "B T H V"], Float[Array, "B H K V"]]


def tamed(x: Float[Array, "*batch W"], unwritten: Bool[Array, "*batch 1"]) -> Array:
    """`x` with zeros for what a `beta` of 0 could not cancel: NaN, and what would overflow.

    Other entries stay, so that such a token can still read, and its `beta` has a gradient.
    """
    return jnp.where(unwritten & ~(jnp.abs(x) <= LARGEST_PADDING), 0, x)


def tamed_by_group(x: Float[Array, "B T Hx W"], beta: Float[Array, "B T H 1"]) -> Array:
    """`tamed`, where none of the value heads that share a head of `x` writes."""
    return tamed(x, (beta.reshape(*x.shape[:3], -1) == 0).all(axis=-1, keepdims=True))
