"""The settings that act only on the training of an associative memory."""

import dataclasses
from typing import Annotated

from jaxmem.errors import InputError
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.settings import Amount, Natural, Positive, Share
from jaxmem.train.config import (
    EPISODIC_SOURCES,
    DataConfig,
    LossConfig,
    StreamPhase,
    TrainingConfig,
)


@dataclasses.dataclass(frozen=True)
class AssociativeData(DataConfig):
    """The streams, and what is kept of them.

    Attributes:
        reuse: In how many nearby steps each stream is used, so that fewer have to be built.
        unanswerable: For each question on a text of `squad`, so many that belong to another.
        feature_cache: Where to keep frozen features for other runs. By default they go in the
            workdir and are deleted when the run ends.
        cache_gib: A phase whose features would take more than this computes them in each step.
    """

    reuse: Positive = 1
    unanswerable: Share = 0.0
    feature_cache: str = ""
    cache_gib: Amount = 16.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in {source.name for source in self.sources} & set(EPISODIC_SOURCES):
            raise InputError(f"sources has {name}, which is for episodic memories")


@dataclasses.dataclass(frozen=True)
class AssociativePhase(StreamPhase):
    """A phase that goes round a fixed set of streams.

    Attributes:
        streams: How many different ones the steps draw on; their features are cached.
        dropout: The share of the frozen context features that a row does without.
    """

    streams: Positive = 256
    dropout: Annotated[float, 0, 0.99] = 0.1


@dataclasses.dataclass(frozen=True)
class StatePhase(AssociativePhase):
    """A phase that writes its streams into states.

    Attributes:
        questions: The most in a stream, if that is less than `chunks`. A state is kept for each.
        backprop_chunks: Gradients through the state stop at every multiple of this; 0 is never.
        overflow: A stream's rows are so many times the slots that it is written into, or more if
            the memory has fewer. A dense state keeps its size.
    """

    questions: Annotated[int, 2] = 64
    backprop_chunks: Natural = 0
    overflow: Positive = 1

    @property
    def most_questions(self) -> int:
        return min(self.chunks, self.questions)


@dataclasses.dataclass(frozen=True)
class AssociativeLoss(LossConfig):
    """With the terms that go through the backbone's head.

    Attributes:
        lm: The weight of next-token loss on the text.
        teacher: The model that `distill` learns from, if not the backbone. It must have the same
            tokenizer.
    """

    lm: Amount = 0.1
    teacher: str = ""


@dataclasses.dataclass(frozen=True)
class AssociativeTrainingConfig(TrainingConfig):
    """`warmup` teaches keys directly, and then `train` goes through the state and the head."""

    memory: AssociativeConfig = dataclasses.field(default_factory=AssociativeConfig)
    data: AssociativeData = AssociativeData()
    warmup: AssociativePhase = AssociativePhase()
    train: StatePhase = StatePhase()
    loss: AssociativeLoss = AssociativeLoss()

    kind = "associative"
    retention_phase = "train"
    inert = ("warmup.backprop_chunks",)
