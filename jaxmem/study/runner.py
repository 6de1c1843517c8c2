"""Does one run of a study of a memory, or finds it done."""

import dataclasses
import functools
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from jaxmem import settings
from jaxmem.backbone import Backbone
from jaxmem.digests import digest
from jaxmem.files import write_json
from jaxmem.memory import Memory
from jaxmem.memory.weights import WEIGHTS_FILE
from jaxmem.study import costs
from jaxmem.study.config import Design, Study
from jaxmem.study.folder import FREE, VALIDATION_SEEDS, Folder, Record
from jaxmem.study.probes import scores
from jaxmem.study.probes.associative import AssociativeProbes
from jaxmem.study.probes.episodic import EpisodicProbes
from jaxmem.train.associative.config import AssociativeTrainingConfig
from jaxmem.train.config import PHASES, TrainingConfig
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.loop import train, training_backbone
from jaxmem.train.mirror import CONFIG
from jaxmem.train.workdir import read_record

# These choose which runs there are, and change none.
_CHOICES = (
    *("study.arms", "study.sizes", "study.trials", "study.controls", "study.unpooled_controls"),
    *("study.prediction", "study.pilot_arm"),
)


class Job(NamedTuple):
    arm: str  # The name to report: that of an arm, or of a control.
    config: TrainingConfig
    split: str = "test"


class Runner:
    def __init__(self, study: Study, workdir: str | os.PathLike[str]) -> None:
        self.study, self.folder = study, Folder(study, workdir)
        kind = EpisodicProbes if study.base.kind == "episodic" else AssociativeProbes
        self._probes = functools.cache(lambda *which: kind(study, self.backbone, *which))

    @functools.cached_property
    def backbone(self) -> Backbone:
        return training_backbone(self.study.base)

    @functools.cached_property
    def sources(self) -> Sources:
        return Sources.open(self.study.base)

    def finish(self, jobs: Sequence[Job]) -> list[Record]:
        runs = [(self._name(job), functools.partial(self._run, job)) for job in jobs]
        return self.folder.finish(runs)

    def found(self, job: Job) -> Record | None:
        return self.folder.found(self._name(job))

    def _run(self, job: Job) -> Record:
        probes, design = self._probes(job.split, job.config.seed), self.study.design
        times = scores.probe_times(probes.timelines, design)
        workdir = self.folder.path / "unfinished" / self._name(job)
        start = self._warm_up(job.config.seed)
        seed = job.config.seed + VALIDATION_SEEDS * (job.split == "validation")
        config = job.config.replace(init_from=str(start), seed=seed)
        if (path := workdir / CONFIG).exists():  # The folder may have moved since the run began.
            record = read_record(path, "a training config", "config")
            write_json(path, record | {"config": record["config"] | {"init_from": str(start)}})
        config = self._train(config, workdir, set(PHASES) - {config.retention_phase})
        memory = Memory.load(workdir, backbone=self.backbone)
        answered = probes.answered(config, memory, times)
        return {
            "arm": job.arm,
            "state_bytes": config.memory.state_bytes,
            "seed": job.config.seed,
            "split": job.split,
            "loss": dataclasses.asdict(config.loss),
            "first_weights": Memory.load(start, backbone=self.backbone).describe()["fingerprint"],
            **costs.account(config, workdir, self.backbone, self.sources),
            "scores": scores.tally(probes.timelines, answered, design),
            "implementation": memory.describe().get("implementation"),
        }

    def _warm_up(self, seed: int) -> Path:
        """The weights that all runs of a seed start from. They depend on no state size or arm."""
        config = self.study.training(self.study.base.memory.state_bytes, seed)
        name = f"warmup-seed{seed}-{self._digest(config)}"
        kept, workdir = (self.folder.path / each / name for each in ("runs", "unfinished"))
        with filelock.FileLock(self.folder.path / "locks" / name):
            if not (kept / WEIGHTS_FILE).exists():
                self._train(config, workdir, {"train", config.retention_phase})
                Memory.load(workdir, backbone=self.backbone).save(kept)
                shutil.rmtree(workdir)
        return kept

    def _train(self, config: TrainingConfig, workdir: Path, skipped: set[str]) -> TrainingConfig:
        config = config.replace(**{phase: {"steps": 0} for phase in skipped})
        if isinstance(config, AssociativeTrainingConfig) and not config.data.feature_cache:
            config = config.replace(data={"feature_cache": str(self.folder.path / "features")})
        train(config, workdir, self.backbone, sources=self.sources)
        return config

    def _name(self, job: Job) -> str:
        """Named by all its settings, so that a record from another study is never taken up."""
        key = self._digest(job.config, self.study.design)
        return f"{job.split}-{job.arm}-{job.config.memory.state_bytes}-seed{job.config.seed}-{key}"

    def _digest(self, config: TrainingConfig, design: Design | None = None) -> str:
        """Defaults are left out, so that a release with more settings finds the same names."""
        given, plain = (config, design or Design()), (AssociativeTrainingConfig(), Design())
        values, defaults = (
            settings.flatten(dataclasses.asdict(base) | {"study": dataclasses.asdict(varied)})
            for base, varied in (given, plain)
        )
        values |= {key: x for key, x in self.folder.inert.items() if design or "study." not in key}
        defaults |= {"warmup.backprop_chunks": 0, "memory.encoder": ""}
        keys = (x for x in values.keys() - {*FREE, *_CHOICES} if values[x] != defaults.get(x))
        return digest({}, {key.removeprefix("study."): values[key] for key in keys})[:8]
