"""An update rule for jaxmem that learns, after Titans (Behrouz et al., arXiv 2501.00663).

The state is a small MLP from keys to values. A chunk is one step of gradient descent with momentum
on its error. Training learns the step size, the momentum and where the first layer starts.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxmem import ops

Layers = dict[str, jax.Array]
State = dict[str, Layers]


@dataclasses.dataclass(frozen=True)
class Titans:
    size: int  # Hidden units.
    key_dim: int
    value_dim: int
    params: Any = None

    max_size = 2**16

    def init_params(self, key: jax.Array) -> dict[str, jax.Array]:
        first = 2 * jax.random.normal(key, (self.key_dim, self.size))
        return {"first": first, "step_logit": jnp.zeros(()), "momentum_logit": jnp.zeros(())}

    def init(self) -> State:
        mlp = {"first": self.params["first"], "second": jnp.zeros((self.size, self.value_dim))}
        return {"mlp": mlp, "velocity": optax.tree.zeros_like(mlp)}

    def write(self, state: State, writes: ops.Writes) -> State:
        keys, values, gates, log_decay = ops.checked_chunk(self, writes)
        mlp = state["mlp"] | {"second": jnp.exp(log_decay.sum()) * state["mlp"]["second"]}
        # Like keys share one step, or a chunk full of them would overshoot.
        hidden = self._hidden(mlp, keys)
        shares = gates / jnp.maximum(jnp.abs(hidden @ hidden.T) @ gates, 1)

        def error(mlp: Layers) -> jax.Array:
            return shares @ optax.l2_loss(self._hidden(mlp, keys) @ mlp["second"], values).sum(-1)

        step, momentum = (jax.nn.sigmoid(self.params[f"{x}_logit"]) for x in ("step", "momentum"))
        rate = 2 * step * (1 - momentum)  # Momentum spreads a step out, but adds nothing to it.
        velocity = jax.tree.map(
            lambda v, g: momentum * v - rate * g, state["velocity"], jax.grad(error)(mlp)
        )
        after = {"mlp": optax.tree.add(mlp, velocity), "velocity": velocity}
        # Momentum must not move the state through a chunk of padding.
        return optax.tree.where(gates.any() | log_decay.any(), after, state)

    def read(self, state: State, queries: jax.Array) -> ops.Recall:
        values = self._hidden(state["mlp"], queries) @ state["mlp"]["second"]
        return ops.Recall(values, optax.safe_norm(values, 0, axis=-1))

    def occupancy(self, state: State) -> None:
        return None

    def _hidden(self, mlp: Layers, keys: jax.Array) -> jax.Array:
        """Of about unit length. Sines, unlike ReLUs, leave unrelated keys nearly orthogonal."""
        return (2 / self.size) ** 0.5 * jnp.sin(keys @ mlp["first"])
