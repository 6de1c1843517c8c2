"""The settings of a training run, and the TOML files that hold them."""

import dataclasses
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmem import settings
from jaxmem.data import StreamSpec, read_text
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import user_path
from jaxmem.memory.config import MemoryConfig
from jaxmem.settings import require_at_least

_SHIPPED = Path(__file__).parent.parent / "configs"
_SOURCES = ("synthetic", "babi", "fairytaleqa")  # The other data sets have only test questions.


@dataclasses.dataclass(frozen=True)
class SourceConfig:
    """One part of the mixture: `synthetic`, or the train split of a data set.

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
        if self.name not in _SOURCES:
            raise InputError(f"name: {unknown_name('source for training', self.name, _SOURCES)}")
        if self.weight <= 0:
            raise InputError(f"weight must be above 0, but is {self.weight}")
        if self.name == "synthetic" and (self.path or self.tasks or self.lengths or self.books):
            raise InputError("name is synthetic, which takes only a weight")


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """The streams.

    Attributes:
        kinds: The generator's kinds of fact, repeated to weight them. `cloze` needs `prose`.
        reverse: The share of one-off facts that are asked the other way round.
        plain: The share of streams in plain wording, which is quick to learn.
        prose: Text files or folders of them, mixed into some streams. `$NAME` is expanded.
        feature_cache: Where to keep frozen features for other runs. By default they go in the
            workdir and are deleted when the run ends.
    """

    sources: tuple[SourceConfig, ...] = (SourceConfig(),)
    kinds: tuple[str, ...] = ("once", "once", "once", "stable", "updated", "multi_hop", "absent")
    reverse: float = 0.0
    plain: float = 0.0
    prose: tuple[str, ...] = ()
    feature_cache: str = ""

    def __post_init__(self) -> None:
        if not 0 <= self.plain <= 1:
            raise InputError(f"plain must be a share from 0 to 1, but is {self.plain}")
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
        batch: Streams in a step.
        rows: The length of a stream, in rows of `memory.chunk_tokens` tokens.
        chunks: The most chunks, and the most questions, in a stream.
        learning_rate: The peak of the schedule.
        dropout: The share of the frozen context features that a row does without.
    """

    steps: int = 1000
    streams: int = 256
    batch: int = 1
    rows: int = 8
    chunks: int = 32
    learning_rate: float = 3e-3
    dropout: float = 0.1

    def __post_init__(self) -> None:
        require_at_least(0, self, "steps", "learning_rate", "dropout")
        require_at_least(1, self, "streams", "batch")
        require_at_least(2, self, "rows", "chunks")
        if self.dropout >= 1:
            raise InputError(f"dropout must be below 1, but is {self.dropout}")


@dataclasses.dataclass(frozen=True)
class LossConfig:
    """The weights of the terms, and GMR's settings.

    Attributes:
        teaching: The warm-up's losses, which go on beside the others.
        margin: How far a fact's score may fall below its anchor unpunished, in nats a token.
        retained_facts: How many facts of each stream GMR samples in a step.
    """

    lm: float = 0.1
    absorption: float = 1.0
    retention: float = 1.0
    teaching: float = 1.0
    margin: float = 0.1
    retained_facts: int = 16

    def __post_init__(self) -> None:
        require_at_least(0, self, "lm", "absorption", "retention", "teaching", "margin")
        require_at_least(1, self, "retained_facts")


@dataclasses.dataclass(frozen=True)
class TrainingConfig:
    """A whole run: `warmup` teaches keys directly, then `train` goes through the state and head.

    Attributes:
        dtype: Of the frozen backbone during training. The memory itself is always float32.
        init_from: A memory of the same shape to start from, in place of random weights.
        save_every: Steps between checkpoints.
    """

    memory: MemoryConfig = dataclasses.field(default_factory=MemoryConfig)
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    warmup: PhaseConfig = dataclasses.field(default_factory=PhaseConfig)
    train: PhaseConfig = dataclasses.field(default_factory=PhaseConfig)
    loss: LossConfig = dataclasses.field(default_factory=LossConfig)
    dtype: str = "float32"
    init_from: str = ""
    save_every: int = 250
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(1, self, "save_every")
        require_at_least(0, self, "seed")


def load_config(name_or_path: str, overrides: Sequence[str] = ()) -> TrainingConfig:
    """Reads a TOML file or a shipped config, with overrides such as `train.steps=10`."""
    path = user_path(name_or_path)
    if not path.is_file():
        shipped = {file.stem: file for file in _SHIPPED.glob("*.toml")}
        if name_or_path not in shipped:
            raise unknown_name("config file or name", name_or_path, shipped)
        path = shipped[name_or_path]
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    if not values:
        raise InputError(f"{path} has no settings")
    for override in overrides:
        dotted, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"give --config.{dotted} its value as --config.{dotted}=VALUE")
        *groups, key = dotted.split(".")
        group = values
        for name in groups:
            group = _member(group, name, dotted)
        if not isinstance(group, dict):
            raise InputError(f"unknown config key {dotted!r}: {groups[-1]} is not a group")
        group[key] = value
    return settings.build(TrainingConfig, values)


def _member(group: Any, name: str, dotted: str) -> Any:
    """A group's member, or a list's by its number. The number after the last adds one."""
    if isinstance(group, dict):
        return group.setdefault(name, [{}] if name == "sources" else {})
    if not isinstance(group, list) or name not in map(str, range(len(group) + 1)):
        raise InputError(f"unknown config key {dotted!r}: there is no group {name}")
    if int(name) == len(group):
        group.append({})
    return group[int(name)]
