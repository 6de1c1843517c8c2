"""What the trainer has to be told about a kind of memory."""

import abc
import dataclasses
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from jaxmem.backbone import Backbone, DecoderConfig
from jaxmem.train.config import TrainingConfig
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.step import Objective

Config = TypeVar("Config", bound=TrainingConfig)
Batches = Generator[Any, None, None]


class Footprint(NamedTuple):
    """What a run needs besides its backbone, worked out from shapes alone."""

    trained_parameters: int
    state_bytes: int
    activation_bytes: int  # On one device, in the phase that needs more.
    cache_bytes: int = 0  # On disk, for both phases.
    teacher_parameters: int = 0


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC, Generic[Config]):
    """A phase goes by its name, `warmup` or `train`."""

    config: Config
    backbone: Backbone
    sources: Sources
    scratch: Path  # A folder that lasts until the run ends.

    memory_class: ClassVar[Any]
    parts: ClassVar[Mapping[str, str]]  # The attribute of the network that each phase trains.

    @staticmethod
    @abc.abstractmethod
    def footprint(config: Config, shape: DecoderConfig, devices: int) -> Footprint: ...

    @abc.abstractmethod
    def check(self) -> None:
        """Refuses a run that could not finish, and logs how much of its data it can use."""

    @abc.abstractmethod
    def abstract_network(self) -> Any: ...

    @abc.abstractmethod
    def new_network(self) -> Any: ...

    @abc.abstractmethod
    def objective(self, phase: str) -> Objective: ...

    @abc.abstractmethod
    def inputs(self, phase: str, network: Any, steps: range) -> tuple[Any, Batches]:
        """What the objective takes as `frozen`, and this process's share of the steps' batches."""

    def adopted(self, network: Any) -> Any:
        """The network of `init_from`, made to suit this run."""
        return network

    def calibrated(self, network: Any) -> Any:
        """With whatever is fitted once both phases are over."""
        return network
