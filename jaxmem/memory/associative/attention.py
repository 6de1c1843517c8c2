"""The small attention layers of the encoder.

Each takes T new positions, which are the last T of the S positions that it may see.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmem.memory.associative.config import HEADS
from jaxmem.memory.norms import unit_rms

_REACH = 12  # Offsets beyond this share one bias.
_BIAS_SCALE = 4.0  # Adam moves a parameter slowly, and a bias must move by whole nats.


class Attention(nnx.Module):
    """Attention weights from content and from a learned bias for each offset."""

    def __init__(
        self, width: int, head_dim: int, slopes: tuple[float, ...], rngs: nnx.Rngs
    ) -> None:
        self.query = nnx.Linear(width, len(slopes) * head_dim, rngs=rngs)
        self.key = nnx.Linear(width, len(slopes) * head_dim, use_bias=False, rngs=rngs)
        distances = jnp.abs(jnp.arange(-_REACH, _REACH + 1))
        self.bias = nnx.Param(-jnp.outer(jnp.array(slopes), distances) / _BIAS_SCALE)

    def __call__(
        self,
        hidden: Float[Array, "T W"],
        keys: Float[Array, "S H*D"],
        visible: Bool[Array, "T S"],
        penalty: Float[Array, "H T S"] | float = 0.0,
    ) -> Float[Array, "H T S"]:
        new, seen = visible.shape
        heads = self.bias.shape[0]
        queries = self.query(hidden).reshape(new, heads, -1)
        scores = jnp.einsum("thd,shd->hts", queries, keys.reshape(seen, heads, -1))
        offsets = jnp.arange(seen)[None, :] - jnp.arange(seen - new, seen)[:, None]
        bias = self.bias[...][:, jnp.clip(offsets, -_REACH, _REACH) + _REACH]
        scores = scores * queries.shape[-1] ** -0.5 + _BIAS_SCALE * bias - penalty
        return jax.nn.softmax(jnp.where(visible, scores, -1e9))


class Block(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        small = nnx.initializers.variance_scaling(0.1, "fan_in", "normal")
        slopes = tuple(4.0**-head for head in range(HEADS))
        self.attention = Attention(width, width // HEADS, slopes, rngs)
        self.value = nnx.Linear(width, width, use_bias=False, rngs=rngs)
        self.out = nnx.Linear(width, width, kernel_init=small, rngs=rngs)
        self.up = nnx.Linear(width, 2 * width, rngs=rngs)
        self.down = nnx.Linear(2 * width, width, kernel_init=small, rngs=rngs)

    def __call__(
        self, hidden: Float[Array, "T W"], past: Float[Array, "2 P W"], visible: Bool[Array, "T S"]
    ) -> tuple[Float[Array, "T W"], Float[Array, "2 S W"]]:
        """Returns the new hidden states, and the keys and values of all S positions."""
        normed = unit_rms(hidden)
        keys = jnp.concatenate([past[0], self.attention.key(normed)])
        values = jnp.concatenate([past[1], self.value(normed)])
        weights = self.attention(normed, keys, visible)
        mixed = jnp.einsum("hts,shd->thd", weights, values.reshape(len(values), HEADS, -1))
        hidden += self.out(mixed.reshape(hidden.shape))
        hidden += self.down(jax.nn.relu(self.up(unit_rms(hidden))))
        return hidden, jnp.stack([keys, values])
