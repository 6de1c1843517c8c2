"""Does one run of a study, or finds it done. A finished run is one small JSON file."""

import dataclasses
import functools
import logging
import platform
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax

import jaxmem
from jaxmem import settings
from jaxmem.backbone import Backbone
from jaxmem.digests import digest
from jaxmem.errors import InputError
from jaxmem.files import read_json, user_path, write_json
from jaxmem.memory import Memory
from jaxmem.memory.weights import WEIGHTS_FILE
from jaxmem.study.config import Design, StudyConfig
from jaxmem.study.costs import Ledger
from jaxmem.study.probes import scores as probing
from jaxmem.train.config import TrainingConfig, build_config
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.loop import train_on, training_backbone
from jaxmem.train.workdir import FREE_SETTINGS, follow_move

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
FREE = (*FREE_SETTINGS, "study.seeds")
"""What may change while a study is under way."""

# Of runs; they change none.
_CHOICES = (
    *("arms", "sizes", "seeds", "trials", "controls", "unpooled_controls"),
    *("prediction", "pilot_arm"),
)
_TUNING_OFFSET = 10**6

Record = dict[str, Any]


class Job(NamedTuple):
    arm: str  # The name to report: that of an arm, or of a control.
    config: TrainingConfig
    split: str = "test"


class Runner:
    """Processes that share `folder` divide the jobs among them."""

    def __init__(self, config: StudyConfig, folder: Path) -> None:
        self.config, self.folder = config, folder
        self._features = user_path(config.data.feature_cache or folder / "features")
        self._exam = functools.cache(
            lambda split, seed: probing.exam_for(config, self.backbone, split, seed)
        )

    @functools.cached_property
    def backbone(self) -> Backbone:
        return training_backbone(self.config)

    def finish(self, jobs: Sequence[Job]) -> list[Record]:
        """Does the jobs that no one else is doing, then waits for the rest."""
        for blocking in (False, True):
            for job in jobs:
                path = self._path(job)
                try:
                    with filelock.FileLock(self.folder / "locks" / path.stem, blocking=blocking):
                        if not path.exists():
                            write_json(path, self._run(job))
                            shutil.rmtree(self._workdir(job))
                except filelock.Timeout:
                    continue
        return [_read(self._path(job)) for job in jobs]

    def found(self, job: Job) -> Record | None:
        return _read(self._path(job)) if self._path(job).exists() else None

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger(self._sources, self.backbone)

    @functools.cached_property
    def _sources(self) -> Sources:
        return Sources.open(self.config)

    def _run(self, job: Job) -> Record:
        logger.info("Running %s.", self._path(job).stem)
        exam = self._exam(job.split, job.config.seed)
        workdir, start = self._workdir(job), self._warm_up(job.config.seed)
        (other,) = {"warmup", "train"} - {self.config.compared_phase}
        config = self._in_lab(job.config, [other], str(start))
        if job.split == "validation":  # So that no run is both chosen and reported.
            config = dataclasses.replace(config, seed=config.seed + _TUNING_OFFSET)
        follow_move(workdir, config.init_from)
        train_on(self._sources, config, workdir, self.backbone)
        scores = probing.probe(exam, config, workdir, self.config.study)
        trained = Memory.load(workdir, backbone=self.backbone).describe()
        return {
            "format_version": FORMAT_VERSION,
            "jaxmem": jaxmem.__version__,
            "arm": job.arm,
            "state_bytes": config.memory.state_bytes,
            "seed": job.config.seed,
            "split": job.split,
            "loss": dataclasses.asdict(config.loss),
            "first_weights": Memory.load(start, backbone=self.backbone).describe()["fingerprint"],
            **self.ledger.account(config, workdir),
            "scores": scores,
            "implementation": trained.get("implementation"),
            "machine": f"{jax.devices()[0].device_kind} {platform.processor()}".strip(),
        }

    def _warm_up(self, seed: int) -> Path:
        """The weights that all runs of a seed start from. They depend on no state size or arm."""
        config = self.config.training(self.config.memory.state_bytes, seed)
        name = f"warmup-seed{seed}-{_digest(config)}"
        kept, workdir = self.folder / "runs" / name, self.folder / "unfinished" / name
        with filelock.FileLock(self.folder / "locks" / name):
            if not (kept / WEIGHTS_FILE).exists():
                shared = self._in_lab(config, {"train", self.config.compared_phase})
                train_on(self._sources, shared, workdir, self.backbone)
                Memory.load(workdir, backbone=self.backbone).save(kept)
                shutil.rmtree(workdir)
        return kept

    def _in_lab(
        self, config: TrainingConfig, skipped: Iterable[str], init_from: str = ""
    ) -> TrainingConfig:
        values = dataclasses.asdict(config)
        values["data"]["feature_cache"] = str(self._features)
        values["init_from"] = init_from or config.init_from
        for phase in skipped:
            values[phase]["steps"] = 0
        return build_config(values)

    def _path(self, job: Job) -> Path:
        """Named by all its settings, so that a record from another study is never taken up."""
        key = _digest(job.config, self.config.study)
        name = f"{job.split}-{job.arm}-{job.config.memory.state_bytes}-seed{job.config.seed}-{key}"
        return self.folder / "runs" / f"{name}.json"

    def _workdir(self, job: Job) -> Path:
        return self.folder / "unfinished" / self._path(job).stem


def _digest(*groups: TrainingConfig | Design) -> str:
    """Defaults are left out, so that a release with more settings finds the same names."""
    changed: dict[str, Any] = {}
    for group in groups:
        plain = Design() if isinstance(group, Design) else TrainingConfig()
        given, default = (settings.flatten(dataclasses.asdict(x)) for x in (group, plain))
        fixed = given.keys() - {*FREE, *_CHOICES}
        changed |= {key: given[key] for key in fixed if given[key] != default.get(key)}
    return digest({}, changed)[:8]


def _read(path: Path) -> Record:
    record = read_json(path)
    if not isinstance(record, dict) or record.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path} is not a study's run of format version {FORMAT_VERSION}")
    if missing := {"arm", "seed", "loss", "cost", "first_weights", "scores"} - record.keys():
        raise InputError(f"{path} lacks {min(missing)}; delete it, and the run will be repeated")
    return record
