"""The settings of a training run, and the TOML files that hold them."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax

from jaxmem import settings
from jaxmem.backbone.model import DTYPES
from jaxmem.data import StreamSpec
from jaxmem.errors import InputError, unknown_name
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.episodic.config import EpisodicConfig
from jaxmem.settings import require_at_least
from jaxmem.train.config_files import read_settings
from jaxmem.train.retention import ARMS

# The other data sets have only test questions.
_SOURCES = ("synthetic", "file", "babi", "fairytaleqa", "squad", "molweni")
_EPISODIC_SOURCES = ("everyday", "documents")
_WEIGHTS = ("lm", "absorption", "retention", "teaching", "unknown", "margin", "mask_rate")


@dataclasses.dataclass(frozen=True)
class SourceConfig:
    """One part of the mixture: `synthetic`, a `file` of your streams, or a data set's train split.

    An episodic memory also has `everyday`, which is generated, and the model-written `documents`.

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
        if self.name not in (known := _SOURCES + _EPISODIC_SOURCES):
            raise InputError(f"name: {unknown_name('source for training', self.name, known)}")
        if self.weight <= 0:
            raise InputError(f"weight must be above 0, but is {self.weight}")
        has_options = self.path or self.tasks or self.lengths or self.books
        if self.name in ("synthetic", *_EPISODIC_SOURCES) and has_options:
            raise InputError(f"name is {self.name}, which takes only a weight")
        if self.name == "file" and (not self.path or self.tasks or self.lengths or self.books):
            raise InputError("name is file, which takes a path and a weight")


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """The streams.

    Attributes:
        kinds: The generator's kinds of fact, repeated to weight them. `cloze` needs `prose`.
        reverse: The share of one-off facts that are asked the other way round.
        plain: The share of streams in plain wording, which is quick to learn.
        interleave: The share of generated chunks put among those of `squad` and `file`.
        prose: Text files or folders of them, mixed into some streams. `$NAME` is expanded.
        seed: Chooses the streams.
        feature_cache: Where to keep frozen features for other runs. By default they go in the
            workdir and are deleted when the run ends.
        cache_gib: A phase whose features would take more than this computes them in each step.
    """

    sources: tuple[SourceConfig, ...] = (SourceConfig(),)
    kinds: tuple[str, ...] = ("once", "once", "once", "stable", "updated", "multi_hop", "absent")
    reverse: float = 0.0
    plain: float = 0.0
    prose: tuple[str, ...] = ()
    seed: int = 0
    feature_cache: str = ""
    cache_gib: float = 16.0
    interleave: float = 0.0

    def __post_init__(self) -> None:
        require_at_least(0, self, "seed", "cache_gib")
        if not 0 <= self.plain <= 1:
            raise InputError(f"plain must be a share from 0 to 1, but is {self.plain}")
        if not 0 <= self.interleave <= 0.9:
            raise InputError(f"interleave must be a share from 0 to 0.9, but is {self.interleave}")
        if not self.sources:
            raise InputError("sources is empty")
        StreamSpec(split="train", kinds=self.kinds, reverse=self.reverse)
        if "cloze" in self.kinds and not self.prose:
            raise InputError("kinds has cloze, which needs data.prose to name some text files")


@dataclasses.dataclass(frozen=True)
class PhaseConfig:
    """One phase of training.

    Attributes:
        steps: Optimiser steps.
        streams: How many different streams the steps draw on; their features are cached.
        batch: Streams in a step, over all devices.
        accumulate: In how many parts a device goes through its streams, to save memory. One
            with too few streams for that takes fewer parts.
        rows: The length of a stream, in rows of `memory.chunk_tokens` tokens.
        chunks: The most chunks, and the most questions, in a stream.
        learning_rate: The peak of the schedule.
        dropout: The share of the frozen context features that a row does without.
        backprop_chunks: Gradients through the state stop at every multiple of this; 0 is never.
    """

    steps: int = 1000
    streams: int = 256
    batch: int = 1
    accumulate: int = 1
    rows: int = 8
    chunks: int = 32
    learning_rate: float = 3e-3
    dropout: float = 0.1
    backprop_chunks: int = 0

    def __post_init__(self) -> None:
        require_at_least(0, self, "steps", "learning_rate", "dropout", "backprop_chunks")
        require_at_least(1, self, "streams", "batch", "accumulate")
        if self.batch % self.accumulate:
            raise InputError(f"accumulate is {self.accumulate}, which does not divide the batch")
        require_at_least(2, self, "rows", "chunks")
        if self.dropout >= 1:
            raise InputError(f"dropout must be below 1, but is {self.dropout}")

    def parts(self, devices: int) -> int:
        """No part has more streams than on one device."""
        return math.gcd(self.accumulate, self.batch // devices)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class LossConfig:
    """The weights of the terms, and the retention arm.

    It is a pytree of its weights, so that one compiled step serves for any values of them.

    Attributes:
        teaching: The warm-up's losses, which go on beside the others.
        unknown: A missed `unknown` against any other wrong move. More makes a warier memory.
        margin: How far a fact's score may fall below its anchor unpunished, in nats a token.
        arm: One of `arms.ARMS`.
        retained_facts: B: how many old facts of a stream can get a gradient in a step.
        pool: P: how many the arm chooses them from; 0 stands for B.
        mask_rate: The share of its facts that the `masked` arm replays.
        teacher: The model that `distill` learns from, if not the backbone. It must have the same
            tokenizer.
    """

    lm: float = 0.1
    absorption: float = 1.0
    retention: float = 1.0
    teaching: float = 1.0
    unknown: float = 1.0
    arm: str = "gmr"
    margin: float = 0.1
    retained_facts: int = 16
    pool: int = 0
    mask_rate: float = 0.5
    teacher: str = ""

    def __post_init__(self) -> None:
        require_at_least(0, self, "lm", "absorption", "retention", "teaching", "unknown", "margin")
        require_at_least(1, self, "retained_facts")
        if self.arm not in ARMS:
            raise InputError(f"arm: {unknown_name('arm', self.arm, ARMS)}")
        if self.retained_facts > self.pool_size:
            raise InputError(
                f"retained_facts (B) is {self.retained_facts}, above the pool (P) of {self.pool}"
            )
        if not 0 <= self.mask_rate <= 1:
            raise InputError(f"mask_rate must be a share from 0 to 1, but is {self.mask_rate}")

    @property
    def pool_size(self) -> int:
        return self.pool or self.retained_facts

    def tree_flatten(self) -> tuple[list[Any], "LossConfig"]:
        weights = [getattr(self, name) for name in _WEIGHTS]
        fixed = LossConfig(arm=self.arm, retained_facts=self.retained_facts, pool=self.pool)
        return [float(x) if isinstance(x, int) else x for x in weights], fixed

    @classmethod
    def tree_unflatten(cls, fixed: "LossConfig", weights: Sequence[Any]) -> "LossConfig":
        config = copy.copy(fixed)  # Not through the constructor, which cannot check a tracer.
        vars(config).update(zip(_WEIGHTS, weights, strict=True))
        return config


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """A whole run: `warmup` teaches keys directly, then `train` goes through the state and head.

    Attributes:
        dtype: Of the frozen backbone during training. The memory itself is always float32.
        shard_weights: Divides the backbone among the devices, in place of a copy on each.
        init_from: A memory of the same shape to start from, in place of random weights.
        save_every: Steps between checkpoints.
        seed: Chooses the first weights, the order of streams, dropout and the pools.
    """

    memory: AssociativeConfig = dataclasses.field(default_factory=AssociativeConfig)
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    warmup: PhaseConfig = dataclasses.field(default_factory=PhaseConfig)
    train: PhaseConfig = dataclasses.field(default_factory=PhaseConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)
    dtype: str = "float32"
    shard_weights: bool = False
    init_from: str = ""
    save_every: int = 250
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, self, "save_every")
        require_at_least(0, self, "seed")
        if self.dtype not in DTYPES:
            raise InputError(f"dtype: {unknown_name('dtype', self.dtype, DTYPES)}")
        for source in self.data.sources:
            if source.name in _EPISODIC_SOURCES and isinstance(self.memory, AssociativeConfig):
                raise InputError(f"data.sources has {source.name}, which is for episodic memories")


@dataclasses.dataclass(frozen=True)
class EpisodicTrainingConfig(TrainingConfig):
    """`warmup` trains the finder, and `train` the reader.

    The first takes `batch` streams of `rows` slots and `chunks` questions, and the second `batch`
    rows of `memory.context_tokens`. Neither uses `streams`, `dropout` or `backprop_chunks`.

    Attributes:
        calibration: How many held-out questions the confidence is fitted on.
    """

    memory: EpisodicConfig = dataclasses.field(default_factory=EpisodicConfig)  # type: ignore[assignment]
    calibration: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, self, "calibration")
        if self.warmup.steps and self.warmup.rows < 32:
            raise InputError(f"warmup.rows must be at least 32 slots, but is {self.warmup.rows}")


def is_episodic(values: Any) -> bool:
    memory = values.get("memory") if isinstance(values, dict) else None
    return isinstance(memory, dict) and "kind" in memory


def build_config(values: Any) -> TrainingConfig:
    return settings.build(EpisodicTrainingConfig if is_episodic(values) else TrainingConfig, values)


def load_config(name_or_path: str, overrides: Sequence[str] = ()) -> TrainingConfig:
    """Reads a TOML file or a shipped config, with overrides such as `train.steps=10`."""
    values = read_settings(name_or_path, overrides)
    if "study" in values:
        raise InputError(f"{name_or_path} is the config of a study; run it with `jaxmem study`")
    return build_config(values)
