"""The normalisation that both kinds of network use."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def unit_rms(vectors: Float[Array, "*B D"]) -> Float[Array, "*B D"]:
    return vectors * jax.lax.rsqrt(jnp.mean(vectors**2, axis=-1, keepdims=True) + 1e-6)
