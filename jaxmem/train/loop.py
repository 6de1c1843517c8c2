"""A training run from start to finish, or from its last checkpoint."""

import contextlib
import logging
import math
import os
import shutil
import time
from collections.abc import Generator
from typing import Any, Protocol

import jax
import numpy as np
from tqdm import tqdm

from jaxmem.backbone import Backbone, load_backbone
from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.memory import AssociativeMemory, EpisodicMemory
from jaxmem.sharding import broadcast, failing_together, most_of_any_process, poll
from jaxmem.train import interrupts
from jaxmem.train.associative.losses import Metrics
from jaxmem.train.associative.task import AssociativeTask
from jaxmem.train.config import EpisodicTrainingConfig, TrainingConfig
from jaxmem.train.episodic.task import EpisodicTask
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.mirror import FEATURES
from jaxmem.train.planning import devices_for
from jaxmem.train.workdir import Bystander, is_first_process, local_folder, open_workdir

logger = logging.getLogger(__name__)

_LOG_EVERY = 25

Progress = tuple[Any, Any]
"""A network and its optimiser's state: what a checkpoint holds."""

Steps = Generator[tuple[Any, Any, Metrics], None, None]


class Task(Protocol):
    """What is particular to one kind of memory."""

    def abstract(self) -> Progress: ...

    def initial(self) -> Progress: ...

    def steps(self, name: str, start: int, network: Any, opt_state: Any) -> Steps:
        """What each further step gives, of the phase `name` that has had `start` steps."""

    def finished(self, network: Any) -> Any: ...


def train(
    config: TrainingConfig, workdir: str | os.PathLike[str], backbone: Backbone | None = None
) -> None:
    """Trains a memory in `workdir`, going on from a checkpoint if there is one.

    The result is exported to `workdir/memory`, and the end of the warm-up to `workdir/warmup`.
    After `jax.distributed.initialize`, every process calls this and the first keeps the files.

    Args:
        workdir: A local folder, or `gs://BUCKET/FOLDER`.
        backbone: From `training_backbone`, if it is loaded already.
    """
    sources, _ = Sources.open(config), local_folder(workdir)  # Both may refuse, and are quick to.
    train_on(sources, config, workdir, backbone or training_backbone(config))


def train_on(
    sources: Sources, config: TrainingConfig, workdir: str | os.PathLike[str], backbone: Backbone
) -> None:
    """`train`, for runs that share their sources and backbone."""
    path = local_folder(workdir)
    cache = user_path(config.data.feature_cache or path / FEATURES)
    task: Task = (
        EpisodicTask(config, backbone, sources)
        if isinstance(config, EpisodicTrainingConfig)
        else AssociativeTask(config, backbone, sources, cache)
    )
    digests = {"data": sources.digest, "backbone": backbone.full_digest}
    with contextlib.ExitStack() as stack:
        with failing_together():
            folder = stack.enter_context(open_workdir(workdir, config, digests))
        kind: Any = EpisodicMemory if hasattr(config.memory, "kind") else AssociativeMemory
        step, progress = _start(task, folder)
        progress = backbone.placement.replicate(progress)
        for name, first in {"warmup": 0, "train": config.warmup.steps}.items():
            if step < (stop := first + getattr(config, name).steps):
                steps = task.steps(name, step - first, *progress)
                step, progress = stop, _run_phase(config, folder, name, first, step, steps)
            if name == "warmup" and step == config.warmup.steps > 0:
                with failing_together():
                    folder.export("warmup", kind(config.memory, backbone, progress[0]))
        network = task.finished(progress[0])
        with failing_together():
            folder.export("memory", kind(config.memory, backbone, network))
        shutil.rmtree(path / FEATURES, ignore_errors=True)


def training_backbone(config: TrainingConfig) -> Backbone:
    """The backbone, on as many devices as the batches can be divided among."""
    devices = devices_for(config, jax.device_count(), jax.process_count())
    backbone = load_backbone(
        config.memory.backbone, config.dtype, devices=devices, shard_weights=config.shard_weights
    )
    config.memory.check_fits(backbone.config)
    logger.info(
        "Loaded %s on %d of %d devices (%s: %s).",
        *(backbone.name, devices, jax.device_count()),
        *(jax.default_backend(), jax.devices()[0].device_kind),
    )
    return backbone


def _start(task: Task, folder: Bystander) -> tuple[int, Progress]:
    like = task.abstract()
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)
    with failing_together():
        restored = folder.restore(like)
    step, progress = broadcast(restored or (-1, zeros), is_first_process())
    if step >= 0:
        logger.info("Resuming from step %d.", step)
        return int(step), progress
    progress = broadcast(task.initial(), is_first_process())
    with failing_together():
        folder.save(0, progress)
    return 0, progress


def _run_phase(
    config: TrainingConfig,
    folder: Bystander,
    name: str,
    first: int,
    start: int,
    steps: Steps,
) -> Progress:
    phase, is_quiet = getattr(config, name), not is_first_process()
    stop, recent, clock = first + phase.steps, [], time.monotonic()
    bar = tqdm(None, name, phase.steps, initial=start - first, mininterval=1, disable=is_quiet)
    with bar, contextlib.closing(steps), interrupts.deferred() as received:
        unread: dict[int, Metrics] = {}
        heard: int | jax.Array = 0
        for step, (network, opt_state, metrics) in enumerate(steps, start + 1):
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
                with failing_together():
                    folder.log({"step": step, "phase": name, **means})
                bar.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
                recent, clock = [], time.monotonic()
            if saving:
                with failing_together():
                    folder.save(step, (network, opt_state))
                clock = time.monotonic()
            if interrupted := interrupted or most_of_any_process(received() if saving else 0):
                logger.info("Saved step %d; the same command goes on from it.", step)
                interrupts.obey(interrupted)
    return network, opt_state


def _summary(steps: list[dict[str, float]], seconds: float, batch: int) -> dict[str, float]:
    means = {name: float(np.mean([step[name] for step in steps])) for name in steps[0]}
    streams_per_second = batch * len(steps) / seconds
    rates = {
        f"{name}_per_second": means[name] * streams_per_second for name in ("tokens", "updates")
    }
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
