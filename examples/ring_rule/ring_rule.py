"""An update rule for jaxmem: a table of the latest tokens, first in, first out."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxmem import ops


@dataclasses.dataclass(frozen=True)
class Ring:
    size: int
    key_dim: int
    value_dim: int
    least_gate: float = 0.1  # An option: --config.memory.rule_options.least_gate=0.3

    max_size = 2**24
    traits = ops.Traits(dense=False, row_per_token=True)

    def init(self) -> dict[str, jax.Array]:
        table = jnp.zeros((self.size, self.key_dim + self.value_dim))
        return {"table": table, "count": jnp.zeros((), jnp.int32)}

    def write(self, state: dict[str, jax.Array], writes: ops.Writes) -> dict[str, jax.Array]:
        keys, values, gates, _ = ops.checked_chunk(self, writes)
        kept = gates > self.least_gate
        rows = jnp.where(kept, (state["count"] + kept.cumsum() - 1) % self.size, self.size)
        table = state["table"].at[rows].set(jnp.hstack([keys, values]), mode="drop")
        return {"table": table, "count": state["count"] + kept.sum()}

    def read(self, state: dict[str, jax.Array], queries: jax.Array) -> ops.Recall:
        keys, values = jnp.hsplit(state["table"], [self.key_dim])
        cosines = queries @ keys.T
        return ops.Recall(jax.nn.softmax(50 * cosines) @ values, cosines.max(axis=-1))

    def occupancy(self, state: dict[str, jax.Array]) -> jax.Array:
        return jnp.minimum(state["count"] / self.size, 1)
