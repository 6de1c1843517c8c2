"""The model under study: an embedding, one Gated DeltaNet layer, and a head over the values."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxmem.nn import GatedDeltaCache, GatedDeltaNet
from jaxmem.study.recurrent.config import Shape
from jaxmem.study.recurrent.task import Task


class Model(nnx.Module):
    def __init__(self, task: Task, shape: Shape, rngs: nnx.Rngs) -> None:
        width, key_dim, value_dim = shape.width, shape.key_dim, shape.value_dim
        self.embed = nnx.Param(jax.random.normal(rngs.params(), (task.vocabulary, width)))
        self.layer = GatedDeltaNet(
            width, heads=1, key_dim=key_dim, value_dim=value_dim, conv_size=2, rngs=rngs
        )
        # From random weights, many seeds never find the lookup. So a key starts as the query of
        # the token before, and a query and a value as the token's own.
        keys, conv, qkv = slice(key_dim, 2 * key_dim), self.layer.conv, self.layer.qkv.weight
        conv[...] = jnp.zeros(conv.shape).at[1].set(1).at[:, keys].set(jnp.array([[1.0], [0.0]]))
        qkv[keys] = qkv[:key_dim]
        self.head = nnx.Param(jnp.zeros((width, task.values)))

    def empty(self) -> GatedDeltaCache:
        return self.layer.init_cache(1)

    def write(self, cache: GatedDeltaCache, tokens: Int[Array, " T"]) -> GatedDeltaCache:
        return self.layer(self.embed[...][tokens[None]], cache)[1]

    def ask(self, cache: GatedDeltaCache, key: Int[Array, ""]) -> Float[Array, " values"]:
        """Log-probabilities, from the state alone: the convolution would show the last value."""
        cache = cache._replace(tail=jnp.zeros_like(cache.tail))
        y, _ = self.layer(self.embed[...][key[None, None]], cache)
        return jax.nn.log_softmax(y[0, 0] @ self.head[...])
