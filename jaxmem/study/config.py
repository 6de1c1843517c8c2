"""The settings of a study: those of one training run, and what to vary."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

from jaxmem import settings
from jaxmem.errors import InputError, unknown_name
from jaxmem.settings import Amount, Bounded, Natural, Positive, Share
from jaxmem.study.recurrent.config import RecurrentConfig
from jaxmem.train.config import TrainingConfig
from jaxmem.train.config_files import read_settings
from jaxmem.train.kinds import build_config, config_class, refuse_inert

ARMS = ("none", "uniform", "prioritized", "distill", "gmr")
FIFO = "fifo"
"""An arm for an episodic memory: `none`, in a state that gives up its oldest sentence."""

_ASSOCIATIVE_ONLY = ("study.rows", "study.updated_age", "study.unpooled_controls")
_MEMORY_ONLY = ("study.rows", "study.plain", "study.pilot_arm", "study.unpooled_controls")


@dataclasses.dataclass(frozen=True)
class Trial(Bounded):
    """A setting that `arms` try, or all of them. Only GMR has a use for the margin."""

    retention: Amount = 1.0
    margin: Amount = 0.1
    arms: tuple[str, ...] = ()

    @property
    def loss(self) -> dict[str, float]:
        return {"retention": self.retention, "margin": self.margin}


@dataclasses.dataclass(frozen=True)
class Size:
    """A size of state. The main metric is the mean accuracy over its `main_ages`."""

    state_bytes: int = 2**20
    main_ages: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Design(Bounded):
    """What is compared, and on what.

    Attributes:
        prediction: What you expect to find. Like the rest, it is fixed once a test score exists.
        pilot_arm: The arm that `--pilot` runs.
        unpooled_controls: Whether the controls include `gmr_unpooled` and `masked`.
        sizes: Arms are tuned, and controls run, at the first.
        streams, chunks, rows: How many held-out streams a seed has in each split, and their length.
            For an episodic memory, `chunks` and the ages count sentences.
        plain: Whether they are in plain wording that training saw, or in held-out wording.
        updated_age: The age at which updated facts are asked.
    """

    arms: tuple[str, ...] = ARMS
    sizes: tuple[Size, ...] = (Size(),)
    seeds: tuple[int, ...] = (0, 1, 2)
    trials: tuple[Trial, ...] = (Trial(),)
    controls: bool = True
    ages: tuple[int, ...] = (0, 1, 2, 4, 8, 16, 32, 64)
    streams: Positive = 8
    chunks: Annotated[int, 2] = 96
    rows: Annotated[int, 2] = 24
    plain: bool = False
    updated_age: Natural = 4
    prediction: str = ""
    pilot_arm: str = "uniform"
    unpooled_controls: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for arm in (*self.arms, self.pilot_arm, *(x for each in self.trials for x in each.arms)):
            if arm not in (*ARMS, FIFO):
                raise InputError(f"arms: {unknown_name('arm', arm, (*ARMS, FIFO))}")
        sizes = tuple(size.state_bytes for size in self.sizes)
        lists = {"arms": self.arms, "sizes": sizes, "seeds": self.seeds, "trials": self.trials}
        for name, values in lists.items():
            if not values or len(set(values)) < len(values):
                raise InputError(f"{name} must have one or more entries, all different")
        for arm in (*self.tuned_arms, self.pilot_arm):
            if not self.trials_of(arm):
                raise InputError(f"trials has none for the arm {arm}")
        if min(self.seeds) < 0:
            raise InputError(f"seeds must not be negative, but are {self.seeds}")
        if self.ages != tuple(sorted({0, *map(abs, self.ages)})) or self.ages[-1] >= self.chunks:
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

    def seeds_to_run(self, seeds: Sequence[int] | None) -> Sequence[int]:
        """Those given, or all. None may run until the main metric is fixed."""
        if stray := set(seeds or ()) - set(self.seeds):
            raise InputError(f"seed {min(stray)} is not among the study's: {self.seeds}")
        if not all(size.main_ages for size in self.sizes):
            raise InputError(
                "fix the main_ages of every size first; --pilot shows which are of use"
            )
        return self.seeds if seeds is None else seeds


@dataclasses.dataclass(frozen=True)
class MatchedSize(Size, Bounded):
    """Arms are compared where their curves over the trials have this `initial_accuracy`."""

    initial_accuracy: Share = 0.8


@dataclasses.dataclass(frozen=True)
class Sweep(Design):
    """Every trial is tested, and controls run at every size. `chunks` and ages count updates."""

    sizes: tuple[MatchedSize, ...] = (MatchedSize(1024),)


@dataclasses.dataclass(frozen=True)
class Study:
    base: TrainingConfig
    design: Design

    def __post_init__(self) -> None:
        base, design = self.base, self.design
        if (phase := base.retention_phase) not in base.phases:
            raise InputError(f"{phase}.steps must be at least 1, since the arms differ only there")
        if base.kind == "episodic":
            if design.controls:
                raise InputError("study.controls must be false for an episodic memory")
            return
        if FIFO in (*design.arms, design.pilot_arm):
            raise InputError(f"study.arms has {FIFO}, which is for episodic memories")
        for size in design.sizes:
            self.training(size.state_bytes, 0).memory.make_rule()

    def training(self, state_bytes: int, seed: int, **loss: object) -> TrainingConfig:
        """One run's config, with these changes to its `loss`."""
        memory: dict[str, object] = {"state_bytes": state_bytes}
        if loss.get("arm") == FIFO:
            loss["arm"], memory["forgets"] = "none", "oldest"
        return self.base.replace(memory=memory, loss=loss, seed=seed)


@dataclasses.dataclass(frozen=True)
class RecurrentStudy:
    """Of a small model that is trained from scratch. Its config has a [task] table."""

    base: RecurrentConfig
    design: Sweep

    def __post_init__(self) -> None:
        design, updates = self.design, self.base.train.updates
        if FIFO in design.arms:
            raise InputError(f"study.arms has {FIFO}, which is for episodic memories")
        if design.chunks % updates:
            raise InputError(f"study.chunks must be a multiple of train.updates, {updates}")
        for size in design.sizes:
            self.training(size.state_bytes, 0)

    def training(self, state_bytes: int, seed: int, **loss: Any) -> RecurrentConfig:
        base, replace = self.base, dataclasses.replace
        model = replace(base.model, state_bytes=state_bytes)
        return replace(base, model=model, loss=replace(base.loss, **loss), seed=seed)


def settings_of(study: Study | RecurrentStudy) -> dict[str, Any]:
    values = dataclasses.asdict(study.base) | {"study": dataclasses.asdict(study.design)}
    settings.take(values, inert_keys(values))
    return values


def inert_keys(values: dict[str, Any]) -> list[str]:
    if "task" in values:
        return list(_MEMORY_ONLY)
    cls = config_class(values)
    return [*cls.inert, *_ASSOCIATIVE_ONLY * (cls.kind == "episodic")]


def build_study(values: dict[str, Any]) -> Study | RecurrentStudy:
    if "task" not in values:
        refuse_inert(values, inert_keys(values))
    elif given := settings.take(values, inert_keys(values)):
        raise InputError(f"{min(given)} has no effect on a recurrent model; leave it out")
    base, design = {key: x for key, x in values.items() if key != "study"}, values.get("study")
    if "task" in values:
        sweep = settings.build(Sweep, design, "study.")
        return RecurrentStudy(settings.build(RecurrentConfig, base), sweep)
    return Study(build_config(base), settings.build(Design, design, "study."))


def load_study(name_or_path: str, overrides: Sequence[str] = ()) -> Study | RecurrentStudy:
    values = read_settings(name_or_path, overrides)
    if "study" not in values:
        raise InputError(
            f"{name_or_path} has no [study] table; see the shipped config `study-natural`"
        )
    return build_study(values)
