"""The settings of one run of the recurrent study."""

import dataclasses
from typing import Annotated

from jaxmem.errors import InputError
from jaxmem.settings import Amount, Bounded, Natural, Positive
from jaxmem.study.recurrent.task import Task
from jaxmem.train.retention import RetentionConfig


@dataclasses.dataclass(frozen=True)
class Shape(Bounded):
    """The state is one float32 matrix, with as many rows as `state_bytes` allows."""

    width: Positive = 32
    value_dim: Positive = 16
    state_bytes: Positive = 1024

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.state_bytes % (row := 4 * self.value_dim):
            raise InputError(f"state_bytes is {self.state_bytes}, not a multiple of a row's {row}")

    @property
    def key_dim(self) -> int:
        return self.state_bytes // (4 * self.value_dim)


@dataclasses.dataclass(frozen=True)
class Phase(Bounded):
    """Each step draws `batch` new streams, of `chunks` chunks of `updates` updates."""

    steps: Positive = 100
    batch: Positive = 4
    chunks: Annotated[int, 2] = 80
    updates: Positive = 16
    learning_rate: Amount = 0.01


@dataclasses.dataclass(frozen=True)
class WarmUp(Phase):
    """Uniform replay at the weight `retention`, whatever the arm."""

    retention: Amount = 1.0


@dataclasses.dataclass(frozen=True)
class Loss(RetentionConfig):
    """Absorption, plus `retention` times the arm's loss."""

    retention: Amount = 1.0


@dataclasses.dataclass(frozen=True)
class RecurrentConfig(Bounded):
    model: Shape = Shape()
    task: Task = dataclasses.field(default_factory=Task)
    warmup: WarmUp = WarmUp()
    train: Phase = Phase()
    loss: Loss = Loss()
    seed: Natural = 0
