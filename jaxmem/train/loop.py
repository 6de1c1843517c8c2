"""A training run from start to finish, or from its last checkpoint."""

import dataclasses
import logging
import math
import os
import shutil
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxmem.backbone import Backbone, load_backbone
from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.memory import Memory
from jaxmem.memory.network import Network, abstract_network, initial_network
from jaxmem.train.config import TrainingConfig
from jaxmem.train.features import with_features
from jaxmem.train.pipeline import Host, batches, training_episodes
from jaxmem.train.step import Frozen, Metrics, Recipe, train_step
from jaxmem.train.streams import Sources
from jaxmem.train.workdir import Workdir, open_workdir

logger = logging.getLogger(__name__)

_LOG_EVERY = 25
_BASIS_ROWS = 128


@dataclasses.dataclass(frozen=True)
class _Run:
    config: TrainingConfig
    backbone: Backbone
    sources: Sources
    workdir: Workdir

    @property
    def feature_cache(self) -> Path:
        shared = self.config.data.feature_cache
        return user_path(shared) if shared else self.workdir.path / "features"


def train(config: TrainingConfig, workdir: str | os.PathLike[str]) -> None:
    """Trains a memory in `workdir`, going on from a checkpoint if there is one.

    The result is exported to `workdir/memory`, and the end of the warm-up to `workdir/warmup`.
    """
    warmup, main = Recipe.warmup(config), Recipe.main(config)
    sources = Sources.open(config)
    backbone = load_backbone(config.memory.backbone, config.dtype)
    config.memory.check_fits(backbone)
    with open_workdir(user_path(workdir), config) as folder:
        run = _Run(config, backbone, sources, folder)
        step, network, opt_state = _start(run)
        phases = {"warmup": (warmup, 0), "train": (main, config.warmup.steps)}
        for name, (recipe, first) in phases.items():
            if step < first + recipe.phase.steps:
                network, opt_state = _run_phase(run, name, recipe, first, step, network, opt_state)
                step = first + recipe.phase.steps
            if name == "warmup" and step == config.warmup.steps > 0:
                Memory(config.memory, backbone, network).save(folder.path / "warmup")
        Memory(config.memory, backbone, network).save(folder.path / "memory")
        shutil.rmtree(folder.path / "features", ignore_errors=True)


def _start(run: _Run) -> tuple[int, Network, Any]:
    """The step, network and optimiser state to go on from. Both phases' have the same shapes."""
    config, init = run.config, Recipe.warmup(run.config).optimizer().init
    if (step := run.workdir.last_step) is not None:
        logger.info("Resuming from step %d.", step)
        like = abstract_network(config.memory, run.backbone.config.hidden_size)
        network, opt_state = run.workdir.restore((like, jax.eval_shape(init, like.learned)))
        return step, network, opt_state
    network = _given_network(config) if config.init_from else _new_network(run)
    opt_state = jax.jit(init)(network.learned)
    run.workdir.save(0, (network, opt_state))
    return 0, network, opt_state


def _new_network(run: _Run) -> Network:
    config = run.config
    sample = dataclasses.replace(config.warmup, streams=_BASIS_ROWS // 16, rows=8, chunks=64)
    taps = jax.jit(
        lambda decoder, ids, segments: decoder.taps(
            ids, segments > 0, config.memory.taps, segments=segments
        )
    )
    tapped = [
        np.asarray(taps(run.backbone.decoder, *rows))[rows.segments > 0]
        for episode in training_episodes(config, sample, 0, run.backbone, run.sources)
        for rows in (episode.chunks, episode.prompts)
    ]
    return initial_network(config.memory, run.backbone, np.concatenate(tapped), config.seed)


def _given_network(config: TrainingConfig) -> Network:
    ours = config.memory
    given = Memory.load(
        config.init_from, rule=ours.rule, state_bytes=ours.state_bytes, backbone=ours.backbone
    )
    if given.config != ours:
        raise InputError(f"init_from has the shape {given.config}, but this run has {ours}")
    return given.network


def _run_phase(
    run: _Run, name: str, recipe: Recipe, first: int, start: int, network: Network, opt_state: Any
) -> tuple[Network, Any]:
    config, phase, through_head = run.config, recipe.phase, recipe.rule is not None
    host = Host(jax.process_index(), jax.process_count())
    episodes = training_episodes(config, phase, 1 + through_head, run.backbone, run.sources, host)
    streams = with_features(
        episodes,
        run.backbone,
        config.memory,
        network.basis,
        run.feature_cache,
        through_head=through_head,
    )
    frozen, learned = Frozen(run.backbone.decoder, network.basis), network.learned
    if start == first:
        opt_state = jax.jit(recipe.optimizer().init)(learned)
    stop, recent, clock = first + phase.steps, [], time.monotonic()
    inputs = batches(streams, phase.batch, config.seed, start - first)
    with tqdm(desc=name, initial=start - first, total=phase.steps, mininterval=1) as progress:
        for step, batch in zip(range(start + 1, stop + 1), inputs, strict=False):
            key = jax.random.fold_in(jax.random.key(config.seed), step - first)
            learned, opt_state, metrics = train_step(recipe, learned, opt_state, frozen, batch, key)
            recent.append(_checked(metrics, step))
            progress.update()
            if step % _LOG_EVERY == 0 or step == stop:
                means = {key: float(np.mean([each[key] for each in recent])) for key in metrics}
                seconds = (time.monotonic() - clock) / len(recent)
                run.workdir.log({"step": step, "phase": name, "step_seconds": seconds, **means})
                progress.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
                recent, clock = [], time.monotonic()
            if step % config.save_every == 0 or step == stop:
                network = Network(config.memory, network.basis, learned)
                run.workdir.save(step, (network, opt_state))
    return network, opt_state


def _checked(metrics: Metrics, step: int) -> dict[str, float]:
    values = {name: float(value) for name, value in metrics.items()}
    if not all(map(math.isfinite, values.values())):
        raise InputError(
            f"the loss is not finite at step {step}; the last checkpoint is intact. "
            "Try a lower learning rate in a new workdir"
        )
    return values
