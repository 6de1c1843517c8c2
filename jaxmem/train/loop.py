"""A training run from start to finish, or from its last checkpoint."""

import contextlib
import dataclasses
import itertools
import logging
import math
import os
import shutil
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from tqdm import tqdm

from jaxmem.backbone import Backbone, load_backbone
from jaxmem.errors import InputError
from jaxmem.sharding import broadcast, most_of_any_process, poll
from jaxmem.train import interrupts
from jaxmem.train.config import TrainingConfig
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.kinds import TASKS
from jaxmem.train.mirror import FEATURES
from jaxmem.train.retention import Metrics
from jaxmem.train.step import initial_opt_state, train_step
from jaxmem.train.task import Task
from jaxmem.train.workdir import Workdir, is_first_process

logger = logging.getLogger(__name__)

_LOG_EVERY = 25
_PROFILED_STEPS = 5
# The weights of a memory suit any values of these, or `Task.adopted` makes them.
_FREE_OF_WEIGHTS = ("backbone", "state_bytes", "rule", "rule_options", "forgets", "encoder")


class TrainState(NamedTuple):
    network: Any
    opt_states: dict[str, Any]  # For each part of the network that is trained.

    def stored(self) -> tuple[Any, Any]:
        """As a checkpoint names it, which leaves out the name of an only part."""
        first, *others = self.opt_states.values()
        return self.network, self.opt_states if others else first


Steps = Generator[tuple[TrainState, Metrics], None, None]


def train(
    config: TrainingConfig,
    workdir: str | os.PathLike[str],
    backbone: Backbone | None = None,
    *,
    sources: Sources | None = None,
    profile: bool = False,
) -> None:
    """Trains a memory in `workdir`, going on from a checkpoint if there is one.

    The result is exported to `workdir/memory`, and the end of the warm-up to `workdir/warmup`.
    After `jax.distributed.initialize`, every process calls this and the first keeps the files.

    Args:
        workdir: A local folder, or `gs://BUCKET/FOLDER`.
        backbone, sources: From `training_backbone` and `Sources.open`, for runs that share them.
        profile: Saves a trace of a few steps of each phase, in `workdir/profile`.
    """
    sources, folder = sources or Sources.open(config), Workdir(workdir)  # Both are quick to refuse.
    backbone = backbone or training_backbone(config)
    task = TASKS[config.kind](config, backbone, sources, folder.path / FEATURES)
    task.check()
    with folder:
        folder.claim(config, {"data": sources.digest, "backbone": backbone.full_digest})
        step, state = _start(task, folder)
        state = backbone.placement.replicate(state)
        for name, first in {"warmup": 0, "train": config.warmup.steps}.items():
            if left := range(step - first, getattr(config, name).steps):
                steps = _steps(task, name, left, state)
                if profile and is_first_process():
                    steps = _profiled(steps, len(left), folder.path / "profile" / name)
                state = _run_phase(config, folder, name, first, step, steps)
                step += len(left)
            if name == "warmup" and step == config.warmup.steps > 0:
                folder.export("warmup", task.memory_class(config.memory, backbone, state.network))
        network = task.calibrated(state.network)
        folder.export("memory", task.memory_class(config.memory, backbone, network))
        shutil.rmtree(folder.path / FEATURES, ignore_errors=True)


def training_backbone(config: TrainingConfig) -> Backbone:
    """The backbone, on as many devices as the batches can be divided among."""
    devices = config.devices(available := jax.device_count())
    if jax.process_count() > 1 and devices < available:
        raise InputError(f"each phase's batch must be a multiple of the {available} devices")
    backbone = load_backbone(
        config.memory.backbone, config.dtype, devices=devices, shard_weights=config.shard_weights
    )
    config.memory.check_fits(backbone.config)
    platform = f"{jax.default_backend()}: {jax.devices()[0].device_kind}"
    logger.info("Loaded %s on %d of %d devices (%s).", backbone.name, devices, available, platform)
    return backbone


def _start(task: Task[Any], folder: Workdir) -> tuple[int, TrainState]:
    def state_of(network: Any) -> TrainState:
        opt_states = {
            part: initial_opt_state(task.objective(name), getattr(network, part))
            for name, part in task.parts.items()
        }
        return TrainState(network, opt_states)

    like = jax.eval_shape(state_of, task.abstract_network())
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like.stored())
    step, stored = broadcast(folder.restore(like.stored()) or (-1, zeros), is_first_process())
    if step >= 0:
        logger.info("Resuming from step %d.", step)
        return int(step), _shaped_like(like, stored)
    is_new = not task.config.init_from
    network = task.new_network() if is_new else _shaped_like(like.network, _given_network(task))
    state = broadcast(state_of(network), is_first_process())
    folder.save(0, state.stored())
    return 0, state


def _given_network(task: Task[Any]) -> Any:
    ours = task.config.memory
    given = task.memory_class.load(task.config.init_from, backbone=task.backbone)
    free = {name: getattr(ours, name) for name in _FREE_OF_WEIGHTS if hasattr(ours, name)}
    if dataclasses.replace(given.config, **free) != ours:
        raise InputError(f"init_from has the shape {given.config}, but this run has {ours}")
    return task.adopted(given.network)


def _shaped_like(like: Any, tree: Any) -> Any:
    return jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(tree))


def _steps(task: Task[Any], name: str, steps: range, state: TrainState) -> Steps:
    objective, part = task.objective(name), task.parts[name]
    placement, key = task.backbone.placement, jax.random.key(task.config.seed)
    frozen, batches = task.inputs(name, state.network, steps)
    network, learned = nnx.clone(state.network), getattr(state.network, part)
    opt_state = state.opt_states[part]
    if steps.start == 0:
        opt_state = placement.replicate(initial_opt_state(objective, learned))
    with contextlib.closing(batches):
        for step, batch in zip(steps, map(placement.split, batches), strict=True):
            with jax.profiler.StepTraceAnnotation(name, step_num=step):
                learned, opt_state, metrics = train_step(
                    objective, placement, learned, opt_state, frozen, batch, key, step
                )
            setattr(network, part, learned)
            yield TrainState(network, state.opt_states | {part: opt_state}), metrics


def _profiled(steps: Steps, count: int, folder: Path) -> Steps:
    """Traces a few of `count` steps, after those that compile and wait for their first inputs."""
    with contextlib.closing(steps):
        yield from itertools.islice(steps, min(_PROFILED_STEPS, count // 2))
        with jax.profiler.trace(folder):
            for result in itertools.islice(steps, _PROFILED_STEPS):
                yield result
            jax.block_until_ready(result)
        logger.info("Saved a trace in %s.", folder)
        yield from steps


def _run_phase(
    config: TrainingConfig, folder: Workdir, name: str, first: int, start: int, steps: Steps
) -> TrainState:
    phase, is_quiet = getattr(config, name), not is_first_process()
    stop, recent, clock = first + phase.steps, [], time.monotonic()
    bar = tqdm(None, name, phase.steps, initial=start - first, mininterval=1, disable=is_quiet)
    with bar, contextlib.closing(steps), interrupts.deferred() as received:
        unread: dict[int, Metrics] = {}
        heard: int | jax.Array = 0
        for step, (state, metrics) in enumerate(steps, start + 1):
            # Only the step before is waited for, so the device always has the next one queued.
            recent += _checked(unread)
            unread = {step: metrics}
            bar.update()
            if jax.process_count() == 1:
                interrupted = received()
            else:
                interrupted, heard = int(heard), poll(received())
            saving = interrupted or step % config.save_every == 0 or step == stop
            if saving or step % _LOG_EVERY == 0:
                recent, unread = recent + _checked(unread), {}
                means = _summary(recent, time.monotonic() - clock, phase.batch)
                folder.log({"step": step, "phase": name, **means})
                bar.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
                if saving:
                    folder.save(step, state.stored())
                recent, clock = [], time.monotonic()
            if interrupted := interrupted or most_of_any_process(received() if saving else 0):
                logger.info("Saved step %d; the same command goes on from it.", step)
                interrupts.obey(interrupted)
    return state


def _summary(steps: list[dict[str, float]], seconds: float, batch: int) -> dict[str, float]:
    means = {name: float(np.mean([step[name] for step in steps])) for name in steps[0]}
    rate = batch * len(steps) / seconds
    rates = {f"{name}_per_second": means[name] * rate for name in ("tokens", "updates")}
    return {"steps": len(steps), "step_seconds": seconds / len(steps), **rates, **means}


def _checked(steps: dict[int, Metrics]) -> list[dict[str, float]]:
    values = jax.tree.map(float, jax.device_get(steps))
    for step, metrics in values.items():
        if not all(map(math.isfinite, metrics.values())):
            raise InputError(
                f"the loss is not finite at step {step}; the last checkpoint is intact. "
                "Try a lower learning rate in a new workdir"
            )
    return list(values.values())
