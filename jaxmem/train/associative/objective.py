"""What a training step is given besides its data, and its optimiser."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import optax
from jaxtyping import Array

from jaxmem import ops
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.associative.network import Learned
from jaxmem.ops.rule import for_training
from jaxmem.train.config import LossConfig, PhaseConfig, TrainingConfig


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["loss"],
    meta_fields=["phase", "memory", "rule", "teaches"],
)
@dataclasses.dataclass(frozen=True)
class Objective:
    """All is static but the weights of the loss. The warm-up has no `rule`: it writes no state."""

    phase: PhaseConfig
    loss: LossConfig
    memory: AssociativeConfig
    rule: ops.Rule | None
    teaches: bool = True  # Whether the warm-up's losses are computed at all.

    @classmethod
    def warmup(cls, config: TrainingConfig) -> "Objective":
        return cls(config.warmup, config.loss, config.memory, None)

    @classmethod
    def main(cls, config: TrainingConfig) -> "Objective":
        tokens = config.train.rows * config.memory.chunk_tokens
        rule = for_training(config.memory.make_rule(), tokens)
        return cls(config.train, config.loss, config.memory, rule, config.loss.teaching > 0)

    @property
    def through_head(self) -> bool:
        return self.rule is not None

    def optimizer(self) -> optax.GradientTransformation:
        return optimizer(self.phase, _hidden_matrices)


def optimizer(phase: PhaseConfig, matrices: Callable[[Any], Any]) -> optax.GradientTransformation:
    """Muon for the `matrices` that it is given dimension numbers for, and Adam for the rest."""
    steps, peak = max(phase.steps, 2), phase.learning_rate
    rise = min(50, steps // 2)
    schedule = optax.join_schedules(
        [
            optax.linear_schedule(peak / rise, peak, rise),
            optax.linear_schedule(peak, peak / 50, steps - rise),
        ],
        [rise],
    )
    muon = optax.contrib.muon(
        schedule,
        weight_decay=0.05,
        consistent_rms=0.2,
        adam_b2=0.98,
        muon_weight_dimension_numbers=matrices,
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def _hidden_matrices(learned: Learned) -> Any:
    """Muon takes the encoder's wide matrices, and Adam the rest."""

    def choose(path: jax.tree_util.KeyPath, leaf: Array) -> Any:
        name = jax.tree_util.keystr(path)
        wide = "encoder" in name and "kernel" in name and min(leaf.shape) >= 32
        return optax.contrib.MuonDimensionNumbers() if wide else None

    return jax.tree.map_with_path(choose, learned)
