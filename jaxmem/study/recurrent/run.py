"""The recurrent study in order: for each seed and size, one warm-up, then every arm's trials."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import PRNGKeyArray

from jaxmem.digests import digest
from jaxmem.ops.gated import default_implementation
from jaxmem.study import summary
from jaxmem.study.config import RecurrentStudy, Trial
from jaxmem.study.folder import VALIDATION_SEEDS, Folder, Record
from jaxmem.study.recurrent import training
from jaxmem.study.recurrent.config import RecurrentConfig
from jaxmem.study.recurrent.model import Model
from jaxmem.study.recurrent.probes import Probes


class _Job(NamedTuple):
    arm: str  # The name to report: that of an arm, or of the control.
    config: RecurrentConfig
    split: str


class _Keys(NamedTuple):
    """All the chance in a run, which is the same for every arm and trial of a seed."""

    weights: PRNGKeyArray
    warmup: PRNGKeyArray
    train: PRNGKeyArray
    held_out: PRNGKeyArray


def run_study(
    study: RecurrentStudy, workdir: str | os.PathLike[str], seeds: Sequence[int] | None = None
) -> Record:
    """Runs what `workdir` lacks of `seeds`. Its results.json covers the seeds that are whole."""
    seeds = study.design.seeds_to_run(seeds)
    folder, records = Folder(study, workdir), []
    for seed in seeds:
        _finish(study, folder, _jobs(study, seed, "test"))
    for seed in study.design.seeds:
        found = [folder.found(_name(study, job)) for job in _jobs(study, seed, "test")]
        records += [each for each in found if each] * all(found)
    return folder.write_results(summary.summarise_sweep(records, study.design))


def run_pilot(study: RecurrentStudy, workdir: str | os.PathLike[str]) -> list[Record]:
    """Every run of one seed, with weights and streams that no test has."""
    return _finish(study, Folder(study, workdir), _jobs(study, study.design.seeds[0], "validation"))


def _jobs(study: RecurrentStudy, seed: int, split: str) -> list[_Job]:
    design, jobs = study.design, list[_Job]()
    for size in design.sizes:
        config = functools.partial(study.training, size.state_bytes, seed)
        for arm in design.arms:
            trials = [Trial(retention=0.0)] if arm == "none" else design.trials_of(arm)
            jobs += [_Job(arm, config(arm=arm, **each.loss), split) for each in trials]
        if design.controls:
            count = _facts_for_equal_flops(study, size.state_bytes)
            raised = {"retained_facts": count, "pool": max(count, study.base.loss.pool)}
            jobs += [
                _Job("uniform_equal_flops", config(arm="uniform", **each.loss, **raised), split)
                for each in design.trials_of("uniform")
            ]
    return jobs


@functools.cache
def _facts_for_equal_flops(study: RecurrentStudy, state_bytes: int) -> int:
    """The B at which `uniform` costs what `gmr` does."""
    config, loss = functools.partial(study.training, state_bytes, 0), study.base.loss
    gmr, uniform = (training.flops(config(arm=arm)) for arm in ("gmr", "uniform"))
    count = loss.retained_facts + 1
    more = training.flops(config(arm="uniform", retained_facts=count, pool=max(count, loss.pool)))
    return loss.retained_facts + max(round((gmr - uniform) / (more - uniform)), 0)


def _name(study: RecurrentStudy, job: _Job) -> str:
    """With a digest of all its settings, so that a record from another study is never taken up."""
    design, config = study.design, job.config
    probes = [design.ages, design.streams, design.chunks, design.updated_age]
    key = digest({}, dataclasses.asdict(config) | {"probes": probes})[:8]
    return f"{job.split}-{job.arm}-{config.model.state_bytes}-seed{config.seed}-{key}"


def _finish(study: RecurrentStudy, folder: Folder, jobs: Sequence[_Job]) -> list[Record]:
    """The jobs have one seed and split. A warm-up takes seconds, so it is not kept on disk."""
    seed = jobs[0].config.seed + VALIDATION_SEEDS * (jobs[0].split == "validation")
    keys, base = _Keys(*jax.random.split(jax.random.key(seed), 4)), study.base
    probes = functools.cache(
        lambda: Probes(base.task, base.train.updates, study.design, keys.held_out)
    )

    @functools.cache
    def warmed_up(state_bytes: int) -> Model:
        config = study.training(state_bytes, seed)
        model = Model(config.task, config.model, nnx.Rngs(keys.weights))
        return training.warm_up(model, config, keys.warmup)

    def run(job: _Job) -> Record:
        start = warmed_up(state_bytes := job.config.model.state_bytes)
        model, cost = training.train(start, job.config, keys.train)
        weights = {str(n): np.asarray(x) for n, x in enumerate(jax.tree.leaves(start))}
        return {
            "arm": job.arm,
            "state_bytes": state_bytes,
            "seed": job.config.seed,
            "split": job.split,
            "loss": dataclasses.asdict(job.config.loss),
            "first_weights": digest(weights, {}),
            "cost": cost,
            "scores": probes().score(model),
            "implementation": default_implementation(),
        }

    return folder.finish([(_name(study, job), functools.partial(run, job)) for job in jobs])
