"""The compiled training step, and its optimiser."""

import abc
import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmem.sharding import Placement
from jaxmem.train.config import LossConfig, PhaseConfig
from jaxmem.train.retention import Metrics, Scalar


@dataclasses.dataclass(frozen=True)
class Objective(abc.ABC):
    """What a phase minimises. A subclass is a pytree, so that a step takes it as an argument."""

    phase: PhaseConfig
    loss: LossConfig

    @abc.abstractmethod
    def totals(self, learned: Any, frozen: Any, batch: Any, keys: Any) -> Metrics:
        """Sums over part of a batch: `loss`, other metrics, and the `count` to divide them by.

        `tokens` and `updates` are divided by the number of examples instead.
        """

    def is_matrix(self, name: str, shape: tuple[int, ...]) -> bool:
        """Muon takes these weights, and Adam the rest."""
        return len(shape) == 2 and min(shape) >= 16

    def keys(self, key: PRNGKeyArray, step: Int[Array, ""]) -> Any:
        """Each example's randomness, which is the same however the batch is divided."""
        return jax.random.split(jax.random.fold_in(key, step), self.phase.batch)

    def optimizer(self) -> optax.GradientTransformation:
        def schedule(step: Any) -> Float[Array, ""]:
            """A straight rise to the peak, and a straight fall to a fiftieth of it."""
            steps, peak = jnp.maximum(self.phase.steps, 2), self.phase.learning_rate
            rise = jnp.minimum(50, steps // 2)
            up, down = 1 / rise + (1 - 1 / rise) * step / rise, (step - rise) / (steps - rise)
            return peak * jnp.where(step < rise, up, 1 - 0.98 * down)

        def dimensions(path: jax.tree_util.KeyPath, leaf: Array) -> Any:
            is_matrix = self.is_matrix(jax.tree_util.keystr(path), leaf.shape)
            return optax.contrib.MuonDimensionNumbers() if is_matrix else None

        muon = optax.contrib.muon(
            schedule,
            weight_decay=0.05,
            consistent_rms=0.2,
            adam_b2=0.98,
            muon_weight_dimension_numbers=functools.partial(jax.tree.map_with_path, dimensions),
        )
        return optax.chain(optax.clip_by_global_norm(1.0), muon)


@jax.jit
def initial_opt_state(objective: Objective, learned: Any) -> optax.OptState:
    return objective.optimizer().init(learned)


@jax.jit(static_argnames="placement", donate_argnames=("learned", "opt_state"))
def train_step(
    objective: Objective,
    placement: Placement,
    learned: Any,
    opt_state: optax.OptState,
    frozen: Any,
    batch: Any,
    key: PRNGKeyArray,
    step: Int[Array, ""],
) -> tuple[Any, optax.OptState, Metrics]:
    """One update from the mean loss of a batch, however that is divided among devices and parts."""
    devices, parts = placement.size, objective.phase.parts(placement.size)

    def of_part(learned: Any, part: tuple[Any, Any]) -> tuple[Scalar, Metrics]:
        # A loss may gather the positions that it scores, and must do so within each device.
        on_device = functools.partial(objective.totals, learned, frozen)
        if devices == 1:
            totals = on_device(*jax.tree.map(lambda x: x[0], part))
        else:
            totals = jax.tree.map(jnp.sum, jax.vmap(on_device)(*part))
        return totals["loss"], totals

    def by_part(x: Array) -> Array:
        return x.reshape(devices, parts, len(x) // (devices * parts), *x.shape[1:]).swapaxes(0, 1)

    inputs = jax.tree.map(by_part, (batch, objective.keys(key, step)))
    results = jax.lax.map(functools.partial(jax.grad(of_part, has_aux=True), learned), inputs)
    gradients, totals = jax.tree.map(lambda x: x.sum(axis=0), results)
    sizes = {name: totals.pop(name) / objective.phase.batch for name in ("tokens", "updates")}
    count = jnp.maximum(totals.pop("count"), 1)
    gradients, means = jax.tree.map(lambda x: x / count, (gradients, totals))
    updates, opt_state = objective.optimizer().update(gradients, opt_state, learned)
    metrics = means | sizes | {"gradient_norm": optax.tree.norm(gradients)}
    return placement.keep_whole((optax.apply_updates(learned, updates), opt_state, metrics))
