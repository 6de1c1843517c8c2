"""Does one run of a study, or finds it done. A finished run is one small JSON file."""

import dataclasses
import functools
import logging
import os
import platform
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import jax

import jaxmem
from jaxmem import settings
from jaxmem.backbone import Backbone
from jaxmem.digests import digest
from jaxmem.errors import InputError
from jaxmem.files import user_path, write_json
from jaxmem.memory import Memory
from jaxmem.memory.weights import WEIGHTS_FILE
from jaxmem.study import costs
from jaxmem.study.config import Design, Study, build_study, inert_keys
from jaxmem.study.probes import scores
from jaxmem.study.probes.associative import AssociativeProbes
from jaxmem.study.probes.episodic import EpisodicProbes
from jaxmem.train.associative.config import AssociativeTrainingConfig
from jaxmem.train.config import PHASES, TrainingConfig
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.loop import train, training_backbone
from jaxmem.train.mirror import CONFIG
from jaxmem.train.workdir import FORMAT_VERSION, FREE_SETTINGS, read_record, refuse_change

logger = logging.getLogger(__name__)

_FREE = (*FREE_SETTINGS, "study.seeds")  # What may change while a study is under way.
# These choose which runs there are, and change none.
_CHOICES = (
    *("study.arms", "study.sizes", "study.trials", "study.controls", "study.unpooled_controls"),
    *("study.prediction", "study.pilot_arm"),
)
_TUNING_OFFSET = 10**6

Record = dict[str, Any]


class Job(NamedTuple):
    arm: str  # The name to report: that of an arm, or of a control.
    config: TrainingConfig
    split: str = "test"


class Runner:
    """Processes that share `folder` divide the jobs among them."""

    def __init__(self, study: Study, workdir: str | os.PathLike[str]) -> None:
        self.study, self.folder = study, user_path(workdir).resolve()
        self._inert = _claim(self.folder, study)
        kind = EpisodicProbes if study.base.kind == "episodic" else AssociativeProbes
        self._probes = functools.cache(lambda *which: kind(study, self.backbone, *which))

    @functools.cached_property
    def backbone(self) -> Backbone:
        return training_backbone(self.study.base)

    @functools.cached_property
    def sources(self) -> Sources:
        return Sources.open(self.study.base)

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

    def _run(self, job: Job) -> Record:
        logger.info("Running %s.", self._path(job).stem)
        probes, design = self._probes(job.split, job.config.seed), self.study.design
        times = scores.probe_times(probes.timelines, design)
        workdir, start = self._workdir(job), self._warm_up(job.config.seed)
        # Tuning has seeds of its own, so that no run is both chosen and reported.
        seed = job.config.seed + _TUNING_OFFSET * (job.split == "validation")
        config = job.config.replace(init_from=str(start), seed=seed)
        if (path := workdir / CONFIG).exists():  # The folder may have moved since the run began.
            record = read_record(path, "a training config", "config")
            write_json(path, record | {"config": record["config"] | {"init_from": str(start)}})
        config = self._train(config, workdir, set(PHASES) - {config.retention_phase})
        memory = Memory.load(workdir, backbone=self.backbone)
        answered = probes.answered(config, memory, times)
        return {
            "format_version": FORMAT_VERSION,
            "jaxmem": jaxmem.__version__,
            "arm": job.arm,
            "state_bytes": config.memory.state_bytes,
            "seed": job.config.seed,
            "split": job.split,
            "loss": dataclasses.asdict(config.loss),
            "first_weights": Memory.load(start, backbone=self.backbone).describe()["fingerprint"],
            **costs.account(config, workdir, self.backbone, self.sources),
            "scores": scores.tally(probes.timelines, answered, design),
            "implementation": memory.describe().get("implementation"),
            "machine": f"{jax.devices()[0].device_kind} {platform.processor()}".strip(),
        }

    def _warm_up(self, seed: int) -> Path:
        """The weights that all runs of a seed start from. They depend on no state size or arm."""
        config = self.study.training(self.study.base.memory.state_bytes, seed)
        name = f"warmup-seed{seed}-{self._digest(config)}"
        kept, workdir = self.folder / "runs" / name, self.folder / "unfinished" / name
        with filelock.FileLock(self.folder / "locks" / name):
            if not (kept / WEIGHTS_FILE).exists():
                self._train(config, workdir, {"train", config.retention_phase})
                Memory.load(workdir, backbone=self.backbone).save(kept)
                shutil.rmtree(workdir)
        return kept

    def _train(self, config: TrainingConfig, workdir: Path, skipped: set[str]) -> TrainingConfig:
        config = config.replace(**{phase: {"steps": 0} for phase in skipped})
        if isinstance(config, AssociativeTrainingConfig) and not config.data.feature_cache:
            config = config.replace(data={"feature_cache": str(self.folder / "features")})
        train(config, workdir, self.backbone, sources=self.sources)
        return config

    def _path(self, job: Job) -> Path:
        """Named by all its settings, so that a record from another study is never taken up."""
        key = self._digest(job.config, self.study.design)
        name = f"{job.split}-{job.arm}-{job.config.memory.state_bytes}-seed{job.config.seed}-{key}"
        return self.folder / "runs" / f"{name}.json"

    def _workdir(self, job: Job) -> Path:
        return self.folder / "unfinished" / self._path(job).stem

    def _digest(self, config: TrainingConfig, design: Design | None = None) -> str:
        """Defaults are left out, so that a release with more settings finds the same names."""
        given, plain = (config, design or Design()), (AssociativeTrainingConfig(), Design())
        values, defaults = (
            settings.flatten(dataclasses.asdict(base) | {"study": dataclasses.asdict(varied)})
            for base, varied in (given, plain)
        )
        values |= {key: x for key, x in self._inert.items() if design or "study." not in key}
        defaults["warmup.backprop_chunks"] = 0
        keys = (x for x in values.keys() - {*_FREE, *_CHOICES} if values[x] != defaults.get(x))
        return digest({}, {key.removeprefix("study."): values[key] for key in keys})[:8]


def _claim(folder: Path, study: Study) -> Record:
    """Records the config. Its `study` table may change until a test score exists.

    Returns the stored settings that have no effect, but which are part of the names of runs.
    """
    path, inert = folder / "study.json", Record()
    with filelock.FileLock(folder / ".lock"):
        if path.exists():
            record = read_record(path, "a study", "config")
            values = record["config"]
            inert = record.get("inert") or settings.take(values, inert_keys(values))
            recorded = build_study(values)
            if not any(folder.glob("runs/test-*.json")):
                recorded = dataclasses.replace(recorded, design=study.design)
            if any(folder.glob("runs/*")) or any(folder.glob("unfinished/*/checkpoints/*")):
                refuse_change(folder, recorded.record(), study.record(), _FREE)
        elif any(file.name not in (".lock", "runs") for file in folder.iterdir()):
            raise InputError(f"{folder} holds other files; give the study a folder of its own")
        record = {"format_version": FORMAT_VERSION, "config": study.record(), "inert": inert}
        write_json(path, record)
    return inert


def _read(path: Path) -> Record:
    record = read_record(path, "a study's run", "cost")
    if missing := {"arm", "seed", "loss", "first_weights", "scores"} - record.keys():
        raise InputError(f"{path} lacks {min(missing)}; delete it, and the run will be repeated")
    return record
