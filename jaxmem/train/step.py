"""The compiled training step."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxmem.memory.associative.network import Learned
from jaxmem.sharding import Placement
from jaxmem.train.associative.features import Batch, Frozen, with_features
from jaxmem.train.associative.losses import Keys, Metrics, batch_loss
from jaxmem.train.associative.objective import Objective


@functools.partial(jax.jit, static_argnums=1, donate_argnums=(2, 3))
def train_step(
    objective: Objective,
    placement: Placement,
    learned: Learned,
    opt_state: Any,
    frozen: Frozen,
    batch: Batch,
    key: PRNGKeyArray,
) -> tuple[Learned, Any, Metrics]:
    """One update from the mean loss of a batch, however that is divided among devices and parts."""
    devices, parts = placement.size, objective.phase.parts(placement.size)

    def on_device(learned: Learned, batch: Batch, keys: Keys) -> tuple[Float[Array, ""], Metrics]:
        batch = with_features(frozen, objective, batch)
        return batch_loss(learned, objective, frozen, batch, keys)

    def on_all(learned: Learned, *part: Any) -> tuple[Float[Array, ""], Metrics]:
        # The head gathers the positions that it scores, and must do so within each device.
        if devices == 1:
            return on_device(learned, *jax.tree.map(lambda x: x[0], part))
        return jax.tree.map(jnp.mean, jax.vmap(functools.partial(on_device, learned))(*part))

    def by_part(x: Array) -> Array:
        streams = len(x) // (devices * parts)
        return x.reshape(devices, parts, streams, *x.shape[1:]).swapaxes(0, 1)

    inputs = jax.tree.map(by_part, (batch, Keys.split(key, len(batch.example.places))))
    results = jax.lax.map(lambda part: jax.grad(on_all, has_aux=True)(learned, *part), inputs)
    gradients, metrics = jax.tree.map(lambda x: x.mean(axis=0), results)
    updates, opt_state = objective.optimizer().update(gradients, opt_state, learned)
    metrics["gradient_norm"] = optax.tree.norm(gradients)
    return placement.keep_whole((optax.apply_updates(learned, updates), opt_state, metrics))
