"""A study of a memory, in order: tuning, the arms, the controls, and the results."""

import logging
import os
from collections.abc import Callable, Sequence

from jaxmem.study import costs, summary
from jaxmem.study.config import FIFO, Study, Trial
from jaxmem.study.folder import Record
from jaxmem.study.runner import Job, Runner

logger = logging.getLogger(__name__)

UNTUNED = Trial(retention=0.0)

_Get = Callable[[Sequence[Job]], list[Record]]


def run_study(
    study: Study, workdir: str | os.PathLike[str], seeds: Sequence[int] | None = None
) -> Record:
    """Runs what `workdir` lacks, and returns its results.json.

    Args:
        seeds: This machine's share of the config's seeds. Results cover the seeds that are whole.
    """
    design = study.design
    seeds = design.seeds_to_run(seeds)
    runner = Runner(study, workdir)
    chosen, tuning = _tune(runner)
    for seed in seeds:
        _seed_runs(runner, chosen, seed, runner.finish)

    def found(jobs: Sequence[Job]) -> list[Record]:
        records = [record for job in jobs if (record := runner.found(job))]
        return records if len(records) == len(jobs) else []

    runs = [run for seed in design.seeds for run in _seed_runs(runner, chosen, seed, found)]
    results = {
        "pilot": [
            {
                **{key: record[key] for key in ("arm", "state_bytes")},
                "active_share": record["cost"]["active_share"],
                "ages": record["scores"]["ages"],
            }
            for job in _pilots(study)
            if (record := runner.found(job))
        ],
        "tuning": tuning,
        **summary.summarise(runs, design),
    }
    return runner.folder.write_results(results)


def run_pilot(study: Study, workdir: str | os.PathLike[str]) -> list[Record]:
    """One arm at each size, on validation streams, to choose sizes and main ages by."""
    return Runner(study, workdir).finish(_pilots(study))


def _pilots(study: Study) -> list[Job]:
    design = study.design
    trials = design.trials_of(design.pilot_arm)
    middle, seed = trials[len(trials) // 2], design.seeds[0]
    sizes = [size.state_bytes for size in design.sizes]
    return [_job(study, design.pilot_arm, size, seed, middle, "validation") for size in sizes]


def _job(
    study: Study, arm: str, state_bytes: int, seed: int, trial: Trial, split: str = "test"
) -> Job:
    return Job(arm, study.training(state_bytes, seed, arm=arm, **trial.loss), split)


def _tune(runner: Runner) -> tuple[dict[str, Trial], list[Record]]:
    """Each arm's best trial on validation streams, at the first size and seed."""
    design = runner.study.design
    size, seed = design.sizes[0], design.seeds[0]
    tried = [(arm, trial) for arm in design.tuned_arms for trial in design.trials_of(arm)]
    records = runner.finish(
        [_job(runner.study, arm, size.state_bytes, seed, t, "validation") for arm, t in tried]
    )
    scores = [summary.main_metric(record["scores"], size.main_ages) for record in records]
    chosen = dict.fromkeys(("none", FIFO), UNTUNED)
    for (arm, trial), _ in sorted(zip(tried, scores, strict=True), key=lambda pair: -pair[1]):
        chosen.setdefault(arm, trial)
    for arm in design.tuned_arms:
        weights = [trial.retention for trial in design.trials_of(arm)]
        if len(set(weights)) > 1 and chosen[arm].retention in (min(weights), max(weights)):
            logger.warning("%s chose a weight at the edge of its trials; add one beyond it.", arm)
    return chosen, [
        {"arm": arm, **trial.loss, "main": score, "chosen": chosen[arm] == trial}
        for (arm, trial), score in zip(tried, scores, strict=True)
    ]


def _seed_runs(runner: Runner, chosen: dict[str, Trial], seed: int, get: _Get) -> list[Record]:
    """All the runs of a seed, or none if `get` cannot give them all."""
    study, design = runner.study, runner.study.design
    jobs = [
        _job(study, arm, size.state_bytes, seed, chosen[arm])
        for size in design.sizes
        for arm in design.arms
    ]
    if not design.controls:
        return get(jobs)

    def control(name: str, like: str, **loss: object) -> Job:
        loss = {"arm": like, **chosen[like].loss, **loss}
        return Job(name, study.training(design.sizes[0].state_bytes, seed, **loss))

    budget = study.base.loss.retained_facts
    unpooled = [control("gmr_unpooled", "gmr", pool=budget)] * design.unpooled_controls
    if not (runs := get([*jobs, *unpooled])):
        return []
    first_size = design.sizes[0].state_bytes
    cost = {run["arm"]: run["cost"] for run in runs if run["state_bytes"] == first_size}
    uniform = control("uniform", "uniform").config
    one_more = costs.flops_of_one_more_fact(uniform, runner.backbone, runner.sources)
    raised = budget + max(round((cost["gmr"]["flops"] - cost["uniform"]["flops"]) / one_more), 0)
    pool = max(study.base.loss.pool, raised)
    matched = [control("uniform_equal_flops", "uniform", retained_facts=raised, pool=pool)]
    if unpooled:  # At GMR's weight, so that the two differ only in which facts get a gradient.
        rate = cost["gmr_unpooled"]["active_share"]
        matched.insert(0, control("masked", "gmr", arm="masked", mask_rate=rate))
    return [*runs, *last] if (last := get(matched)) else []
