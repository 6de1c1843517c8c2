"""The one place that chooses between the kinds of memory: for a config, and for its task."""

from collections.abc import Sequence
from typing import Any

from jaxmem import settings
from jaxmem.errors import InputError
from jaxmem.train.associative.config import AssociativeTrainingConfig
from jaxmem.train.associative.task import AssociativeTask
from jaxmem.train.config import TrainingConfig
from jaxmem.train.config_files import read_settings
from jaxmem.train.episodic.config import EpisodicTrainingConfig
from jaxmem.train.episodic.task import EpisodicTask
from jaxmem.train.retention import find_arm
from jaxmem.train.task import Task

TASKS: dict[str, type[Task[Any]]] = {"associative": AssociativeTask, "episodic": EpisodicTask}


def load_config(name_or_path: str, overrides: Sequence[str] = ()) -> TrainingConfig:
    """Reads a TOML file or a shipped config, with overrides such as `train.steps=10`."""
    values = read_settings(name_or_path, overrides)
    if "study" in values:
        raise InputError(f"{name_or_path} is the config of a study; run it with `jaxmem study`")
    config = build_config(values)
    find_arm(config.loss.arm)  # A mistake in a user's own should not wait for the warm-up.
    return config


def build_config(values: dict[str, Any]) -> TrainingConfig:
    refuse_inert(values, config_class(values).inert)
    return settings.build(config_class(values), values)


def refuse_inert(values: dict[str, Any], keys: Sequence[str]) -> None:
    if given := settings.take(values, keys):
        kind = config_class(values).kind
        raise InputError(f"{min(given)} has no effect on an {kind} memory; leave it out")


def config_class(values: dict[str, Any]) -> type[TrainingConfig]:
    is_episodic = isinstance(memory := values.get("memory"), dict) and "kind" in memory
    return EpisodicTrainingConfig if is_episodic else AssociativeTrainingConfig
