"""The settings that act on a run of either kind. Each kind's own config.py adds the rest."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import jax

from jaxmem.backbone.model import DTYPES
from jaxmem.data import StreamSpec
from jaxmem.errors import InputError, unknown_name
from jaxmem.settings import Amount, Bounded, Natural, Positive, Share
from jaxmem.train.retention import RetentionConfig

PHASES = ("warmup", "train")

# The other data sets have only test questions.
_SOURCES = ("synthetic", "documents", "file", "babi", "fairytaleqa", "squad", "molweni")
EPISODIC_SOURCES = ("everyday", "chats")


class _Traced:
    """A pytree of its floats and `steps`, so that one compiled step serves for any values."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def tree_flatten(self: Any) -> tuple[list[Any], Any]:
        fields = dataclasses.fields(self)
        names = tuple(f.name for f in fields if isinstance(f.default, float) or f.name == "steps")
        fixed = tuple(item for item in vars(self).items() if item[0] not in names)
        leaves = [getattr(self, name) for name in names]
        return [float(x) if isinstance(x, int) else x for x in leaves], (names, fixed)

    @classmethod
    def tree_unflatten(cls, static: Any, leaves: Sequence[Any]) -> Self:
        config = object.__new__(cls)  # Not through the constructor, which cannot check a tracer.
        vars(config).update([*zip(static[0], leaves, strict=True), *static[1]])
        return config


@dataclasses.dataclass(frozen=True)
class SourceConfig:
    """One part of the mixture: `synthetic`, a `file` of your streams, or a data set's train split.

    `documents` are model-written. An episodic memory also has `everyday` and `chats`.

    Attributes:
        weight: Its share of the streams, relative to the others.
        path, tasks, lengths, books: As `open_dataset` takes them. `$NAME` is expanded in paths.
    """

    name: str = "synthetic"
    weight: float = 1.0
    path: str = ""
    tasks: tuple[str, ...] = ()
    lengths: tuple[str, ...] = ()
    books: str = ""

    def __post_init__(self) -> None:
        if self.name not in (known := _SOURCES + EPISODIC_SOURCES):
            raise InputError(f"name: {unknown_name('source for training', self.name, known)}")
        if self.weight <= 0:
            raise InputError(f"weight must be above 0, but is {self.weight}")
        has_options = self.tasks or self.lengths or self.books
        if self.name in ("synthetic", "documents", *EPISODIC_SOURCES) and (
            self.path or has_options
        ):
            raise InputError(f"name is {self.name}, which takes only a weight")
        if self.name == "file" and (not self.path or has_options):
            raise InputError("name is file, which takes a path and a weight")


@dataclasses.dataclass(frozen=True)
class DataConfig(Bounded):
    """The streams.

    Attributes:
        kinds: The generator's kinds of fact, repeated to weight them. `cloze` needs `prose`.
        reverse: The share of one-off facts that are asked the other way round.
        plain: The share of streams in plain wording, which is quick to learn.
        interleave: The share of generated chunks put among those of `squad` and `file`.
        prose: Text files or folders of them, mixed into some streams. `$NAME` is expanded.
        seed: Chooses the streams.
    """

    sources: tuple[SourceConfig, ...] = (SourceConfig(),)
    kinds: tuple[str, ...] = ("once", "once", "once", "stable", "updated", "multi_hop", "absent")
    reverse: float = 0.0
    plain: Share = 0.0
    interleave: Annotated[float, 0, 0.9] = 0.0
    prose: tuple[str, ...] = ()
    seed: Natural = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.sources:
            raise InputError("sources is empty")
        StreamSpec(split="train", kinds=self.kinds, reverse=self.reverse)
        if "cloze" in self.kinds and not self.prose:
            raise InputError("kinds has cloze, which needs data.prose to name some text files")


@dataclasses.dataclass(frozen=True)
class PhaseConfig(Bounded, _Traced):
    """One phase of training.

    Attributes:
        batch: Examples in a step, over all devices.
        accumulate: In how many parts a device goes through its examples, to save memory. One
            with too few examples for that takes fewer parts.
        learning_rate: The peak of the schedule.
    """

    steps: Natural = 1000
    batch: Positive = 1
    accumulate: Positive = 1
    learning_rate: Amount = 3e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch % self.accumulate:
            raise InputError(f"accumulate is {self.accumulate}, which does not divide the batch")

    def parts(self, devices: int) -> int:
        """No part has more examples than on one device."""
        return math.gcd(self.accumulate, self.batch // devices)


@dataclasses.dataclass(frozen=True)
class StreamPhase(PhaseConfig):
    """A phase whose examples are streams.

    Attributes:
        rows: A stream's length: in rows of `memory.chunk_tokens` tokens, or in episodic slots.
        chunks: The most questions in a stream and, for an associative memory, the most chunks.
    """

    rows: Annotated[int, 2] = 8
    chunks: Annotated[int, 2] = 32

    @property
    def most_questions(self) -> int:
        return self.chunks


@dataclasses.dataclass(frozen=True)
class LossConfig(RetentionConfig, _Traced):
    """The weights of the terms, beside the retention arm.

    Attributes:
        teaching: The losses that teach keys directly, with no state between them and a question.
        unknown: A missed `unknown` against any other mistake. More makes a warier memory.
    """

    absorption: Amount = 1.0
    retention: Amount = 1.0
    teaching: Amount = 1.0
    unknown: Amount = 1.0


@dataclasses.dataclass(frozen=True)
class TrainingConfig(Bounded):
    """What a run of either kind has.

    Attributes:
        dtype: Of the frozen backbone during training. The memory itself is always float32.
        shard_weights: Divides the backbone among the devices, in place of a copy on each.
        init_from: A memory of the same shape to start from, in place of random weights.
        save_every: Steps between checkpoints.
        seed: Chooses the first weights, the order of streams, dropout and the pools.
    """

    memory: Any
    data: DataConfig = DataConfig()
    warmup: StreamPhase = StreamPhase()
    train: PhaseConfig = PhaseConfig()
    loss: LossConfig = LossConfig()
    dtype: str = "float32"
    shard_weights: bool = False
    init_from: str = ""
    save_every: Positive = 250
    seed: Natural = 0

    kind: ClassVar[str]
    retention_phase: ClassVar[str]  # The one with a retention term.
    inert: ClassVar[Sequence[str]]  # Keys that act only on the other kind, or in the other phase.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype not in DTYPES:
            raise InputError(f"dtype: {unknown_name('dtype', self.dtype, DTYPES)}")

    @property
    def phases(self) -> dict[str, PhaseConfig]:
        """Those that have steps."""
        return {name: phase for name in PHASES if (phase := getattr(self, name)).steps}

    def devices(self, available: int) -> int:
        """How many devices the batches can be divided among."""
        return math.gcd(available, *(phase.batch for phase in self.phases.values()))

    def replace(self, **changes: Any) -> Self:
        """A dict changes those fields of its group: `replace(seed=1, train={"steps": 0})`."""
        for name, value in changes.items():
            if isinstance(value, dict):
                changes[name] = dataclasses.replace(getattr(self, name), **value)
        return dataclasses.replace(self, **changes)
