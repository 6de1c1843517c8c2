"""The settings of a study: those of one training run, and what to vary."""

import dataclasses
from collections.abc import Sequence

from jaxmem import settings
from jaxmem.errors import InputError, unknown_name
from jaxmem.settings import require_at_least
from jaxmem.train.config import TrainingConfig
from jaxmem.train.config_files import read_settings

ARMS = ("none", "uniform", "prioritized", "distill", "gmr")


@dataclasses.dataclass(frozen=True)
class Trial:
    """A setting that every arm may try. Only GMR has a use for the margin."""

    retention: float = 1.0
    margin: float = 0.1

    def __post_init__(self) -> None:
        require_at_least(0, self, "retention", "margin")


@dataclasses.dataclass(frozen=True)
class Size:
    """A size of state. The main metric is the mean accuracy over its `main_ages`."""

    state_bytes: int = 2**20
    main_ages: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Design:
    """What is compared, and on what.

    Attributes:
        sizes: Arms are tuned, and controls run, at the first.
        streams, chunks, rows: How many held-out streams a seed has in each split, and their length.
        plain: Whether they are in plain wording that training saw, or in held-out wording.
        updated_age: The age at which updated facts are asked.
    """

    arms: tuple[str, ...] = ARMS
    sizes: tuple[Size, ...] = (Size(),)
    seeds: tuple[int, ...] = (0, 1, 2)
    trials: tuple[Trial, ...] = (Trial(),)
    controls: bool = True
    ages: tuple[int, ...] = (0, 1, 2, 4, 8, 16, 32, 64)
    streams: int = 8
    chunks: int = 96
    rows: int = 24
    plain: bool = False
    updated_age: int = 4

    def __post_init__(self) -> None:
        require_at_least(1, self, "streams")
        require_at_least(2, self, "chunks", "rows")
        require_at_least(0, self, "updated_age")
        for arm in self.arms:
            if arm not in ARMS:
                raise InputError(f"arms: {unknown_name('arm', arm, ARMS)}")
        state_sizes = tuple(size.state_bytes for size in self.sizes)
        lists = {
            "arms": self.arms,
            "sizes": state_sizes,
            "seeds": self.seeds,
            "trials": self.trials,
        }
        for name, values in lists.items():
            if not values or len(set(values)) < len(values):
                raise InputError(f"{name} must have one or more entries, all different")
        if min(self.seeds) < 0:
            raise InputError(f"seeds must not be negative, but are {self.seeds}")
        if (
            list(self.ages) != sorted({0, *self.ages})
            or self.ages[0]
            or self.ages[-1] >= self.chunks
        ):
            raise InputError(f"ages must increase from 0 and stay below {self.chunks} chunks")
        if stray := {age for size in self.sizes for age in size.main_ages} - set(self.ages):
            raise InputError(f"sizes: main_ages has {min(stray)}, which is not among the ages")
        if self.controls and not {"gmr", "uniform"} <= set(self.arms):
            raise InputError("controls need the arms gmr and uniform; add them, or set it to false")


@dataclasses.dataclass(frozen=True)
class StudyConfig(TrainingConfig):
    study: Design = dataclasses.field(default_factory=Design)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.train.steps:
            raise InputError("train.steps must be at least 1, since the arms differ only there")
        for size in self.study.sizes:
            self.training(size.state_bytes, 0).memory.make_rule()

    def training(self, state_bytes: int, seed: int, **loss: object) -> TrainingConfig:
        """One run's config, with these changes to its `loss`."""
        values = dataclasses.asdict(self)
        del values["study"]
        values["memory"]["state_bytes"], values["seed"] = state_bytes, seed
        values["loss"] |= loss
        return settings.build(TrainingConfig, values)


def load_study(name_or_path: str, overrides: Sequence[str] = ()) -> StudyConfig:
    values = read_settings(name_or_path, overrides)
    if "study" not in values:
        raise InputError(f"{name_or_path} has no [study] table; see the shipped config `study`")
    return settings.build(StudyConfig, values)
