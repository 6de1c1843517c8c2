"""The settings of the training of an episodic memory."""

import dataclasses

from jaxmem.errors import InputError
from jaxmem.memory.episodic.config import EpisodicConfig
from jaxmem.settings import Natural
from jaxmem.train.config import TrainingConfig


@dataclasses.dataclass(frozen=True)
class EpisodicTrainingConfig(TrainingConfig):
    """`warmup` trains the finder on streams. `train` trains the reader on rows of recalled text.

    Attributes:
        calibration: How many held-out questions the confidence is fitted on.
    """

    memory: EpisodicConfig = dataclasses.field(default_factory=EpisodicConfig)
    calibration: Natural = 1000

    kind = "episodic"
    retention_phase = "warmup"
    inert = (
        *("data.reuse", "data.feature_cache", "data.cache_gib", "loss.lm", "loss.teacher"),
        *("warmup.streams", "warmup.dropout", "warmup.backprop_chunks", "train.backprop_chunks"),
        *("train.streams", "train.dropout", "train.rows", "train.chunks"),
        *("warmup.questions", "train.questions", "train.overflow", "data.unanswerable"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warmup.steps and self.warmup.rows < 32:
            raise InputError(f"warmup.rows must be at least 32 slots, but is {self.warmup.rows}")
