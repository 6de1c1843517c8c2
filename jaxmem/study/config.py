"""The settings of a study: those of one training run, and what to vary."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from jaxmem import settings
from jaxmem.errors import InputError, unknown_name
from jaxmem.settings import require_at_least
from jaxmem.train.config import EpisodicTrainingConfig, TrainingConfig, build_config, is_episodic
from jaxmem.train.config_files import read_settings

ARMS = ("none", "uniform", "prioritized", "distill", "gmr")
FIFO = "fifo"
"""An arm for an episodic memory: `none`, in a state that gives up its oldest sentence."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """A setting that `arms` try, or all of them. Only GMR has a use for the margin."""

    retention: float = 1.0
    margin: float = 0.1
    arms: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_at_least(0, self, "retention", "margin")

    @property
    def loss(self) -> dict[str, float]:
        return {"retention": self.retention, "margin": self.margin}


@dataclasses.dataclass(frozen=True)
class Size:
    """A size of state. The main metric is the mean accuracy over its `main_ages`."""

    state_bytes: int = 2**20
    main_ages: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Design:
    """What is compared, and on what.

    Attributes:
        prediction: What you expect to find. Like the rest, it is fixed once a test score exists.
        pilot_arm: The arm that `--pilot` runs.
        unpooled_controls: Whether the controls include `gmr_unpooled` and `masked`.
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
    prediction: str = ""
    pilot_arm: str = "uniform"
    unpooled_controls: bool = True

    def __post_init__(self) -> None:
        require_at_least(1, self, "streams")
        require_at_least(2, self, "chunks", "rows")
        require_at_least(0, self, "updated_age")
        for arm in (*self.arms, self.pilot_arm, *(x for each in self.trials for x in each.arms)):
            if arm not in (*ARMS, FIFO):
                raise InputError(f"arms: {unknown_name('arm', arm, (*ARMS, FIFO))}")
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
        for arm in (*self.tuned_arms, self.pilot_arm):
            if not self.trials_of(arm):
                raise InputError(f"trials has none for the arm {arm}")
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

    @property
    def tuned_arms(self) -> list[str]:
        return [arm for arm in self.arms if arm not in ("none", FIFO)]

    def trials_of(self, arm: str) -> list[Trial]:
        return [trial for trial in self.trials if arm in trial.arms or not trial.arms]


@dataclasses.dataclass(frozen=True)
class StudyConfig(TrainingConfig):
    study: Design = dataclasses.field(default_factory=Design)

    compared_phase: ClassVar[str] = "train"
    """The one with a retention term."""

    def __post_init__(self) -> None:
        super().__post_init__()
        phase = self.compared_phase
        if not getattr(self, phase).steps:
            raise InputError(f"{phase}.steps must be at least 1, since the arms differ only there")
        self._check_design()

    def training(self, state_bytes: int, seed: int, **loss: object) -> TrainingConfig:
        """One run's config, with these changes to its `loss`."""
        values = dataclasses.asdict(self)
        del values["study"]
        values["memory"]["state_bytes"], values["seed"] = state_bytes, seed
        values["loss"] |= loss
        if loss.get("arm") == FIFO:
            values["loss"]["arm"], values["memory"]["forgets"] = "none", "oldest"
        return build_config(values)

    def _check_design(self) -> None:
        if FIFO in (*self.study.arms, self.study.pilot_arm):
            raise InputError(f"study.arms has {FIFO}, which is for episodic memories")
        for size in self.study.sizes:
            self.training(size.state_bytes, 0).memory.make_rule()


@dataclasses.dataclass(frozen=True)
class EpisodicStudyConfig(EpisodicTrainingConfig, StudyConfig):
    """Compares what finders keep. Its `study.chunks` and ages count sentences."""

    compared_phase: ClassVar[str] = "warmup"

    def _check_design(self) -> None:
        if self.study.controls:
            raise InputError("study.controls must be false for an episodic memory")


def build_study(values: Any) -> StudyConfig:
    return settings.build(EpisodicStudyConfig if is_episodic(values) else StudyConfig, values)


def load_study(name_or_path: str, overrides: Sequence[str] = ()) -> StudyConfig:
    values = read_settings(name_or_path, overrides)
    if "study" not in values:
        raise InputError(f"{name_or_path} has no [study] table; see the shipped config `study`")
    return build_study(values)
