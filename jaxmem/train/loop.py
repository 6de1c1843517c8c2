"""A training run from start to finish, or from its last checkpoint."""

import contextlib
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
from jaxmem.memory.associative.network import Network, abstract_network, initial_network
from jaxmem.sharding import failing_together, from_first_process, most_of_any_process, to_host
from jaxmem.train import interrupts
from jaxmem.train.config import SourceConfig, TrainingConfig
from jaxmem.train.coverage import report_coverage
from jaxmem.train.features import FeatureStore, Frozen
from jaxmem.train.losses import Metrics
from jaxmem.train.pipeline import Host, batches, training_episodes
from jaxmem.train.planning import caches_features, devices_for
from jaxmem.train.recipe import Recipe
from jaxmem.train.step import train_step
from jaxmem.train.streams import Sources
from jaxmem.train.workdir import Bystander, open_workdir

logger = logging.getLogger(__name__)

_LOG_EVERY = 25
_BASIS_ROWS = 128


@dataclasses.dataclass(frozen=True)
class _Run:
    config: TrainingConfig
    backbone: Backbone
    sources: Sources
    workdir: Bystander
    feature_cache: Path


def train(
    config: TrainingConfig, workdir: str | os.PathLike[str], backbone: Backbone | None = None
) -> None:
    """Trains a memory in `workdir`, going on from a checkpoint if there is one.

    The result is exported to `workdir/memory`, and the end of the warm-up to `workdir/warmup`.
    After `jax.distributed.initialize`, every process calls this and the first keeps the files.

    Args:
        backbone: From `training_backbone`, if it is loaded already.
    """
    warmup, main = Recipe.warmup(config), Recipe.main(config)
    sources, path = Sources.open(config), user_path(workdir)
    backbone = backbone or training_backbone(config)
    report_coverage(config, backbone, sources)
    digests = {"data": sources.digest, "backbone": backbone.full_digest}
    with contextlib.ExitStack() as stack:
        with failing_together():
            folder = stack.enter_context(open_workdir(path, config, digests))
        cache = user_path(config.data.feature_cache or path / "features")
        run = _Run(config, backbone, sources, folder, cache)
        step, network, opt_state = _start(run)
        phases = {"warmup": (warmup, 0), "train": (main, config.warmup.steps)}
        for name, (recipe, first) in phases.items():
            if step < first + recipe.phase.steps:
                network, opt_state = _run_phase(run, name, recipe, first, step, network, opt_state)
                step = first + recipe.phase.steps
            if name == "warmup" and step == config.warmup.steps > 0:
                with failing_together():
                    folder.export("warmup", Memory(config.memory, backbone, network))
        with failing_together():
            folder.export("memory", Memory(config.memory, backbone, network))
        shutil.rmtree(path / "features", ignore_errors=True)


def training_backbone(config: TrainingConfig) -> Backbone:
    """The backbone, on as many devices as the batches can be divided among."""
    devices = devices_for(config, jax.device_count(), jax.process_count())
    backbone = load_backbone(
        config.memory.backbone, config.dtype, devices=devices, shard_weights=config.shard_weights
    )
    config.memory.check_fits(backbone.config)
    logger.info("Loaded %s on %d of %d devices.", backbone.name, devices, jax.device_count())
    return backbone


def _start(run: _Run) -> tuple[int, Network, Any]:
    """The step, network and optimiser state to go on from. Both phases' have the same shapes."""
    config, init = run.config, Recipe.warmup(run.config).optimizer().init
    network = abstract_network(config.memory, run.backbone.config.hidden_size)
    like = (network, jax.eval_shape(init, network.learned))
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), like)
    with failing_together():
        restored = run.workdir.restore(like)
    step, state = from_first_process(restored or (-1, zeros))
    if step >= 0:
        logger.info("Resuming from step %d.", step)
    else:
        network = _given_network(run) if config.init_from else _new_network(run)
        step, state = 0, from_first_process((network, jax.jit(init)(network.learned)))
        with failing_together():
            run.workdir.save(0, state)
    network, opt_state = run.backbone.placement.replicate(state)
    return int(step), network, opt_state


def _new_network(run: _Run) -> Network:
    # The basis comes from the first source alone, so that adding another keeps cached features.
    sources = run.config.data.sources[:1]
    if sources[0].name == "file":  # It may have too few different words to measure a basis on.
        sources = (SourceConfig(weight=sources[0].weight), *sources)
    data = dataclasses.replace(run.config.data, sources=sources)
    config = dataclasses.replace(run.config, data=data)
    sample = dataclasses.replace(config.warmup, streams=_BASIS_ROWS // 16, rows=8, chunks=64)
    episodes = training_episodes(config, sample, 0, run.backbone, run.sources)
    taps = jax.jit(
        lambda decoder, ids, segments: decoder.taps(
            ids, segments > 0, config.memory.taps, segments=segments
        )
    )
    tapped = [
        to_host(taps(run.backbone.decoder, *rows))[rows.segments > 0]
        for index in range(len(episodes))
        for rows in (episodes[index].chunks, episodes[index].prompts)
    ]
    return initial_network(config.memory, run.backbone, np.concatenate(tapped), config.seed)


def _given_network(run: _Run) -> Network:
    ours = run.config.memory
    given = Memory.load(
        run.config.init_from,
        rule=ours.rule,
        rule_options=ours.rule_options,
        state_bytes=ours.state_bytes,
        backbone=run.backbone,
    )
    if dataclasses.replace(given.config, backbone=ours.backbone) != ours:
        raise InputError(f"init_from has the shape {given.config}, but this run has {ours}")
    return given.network


def _run_phase(
    run: _Run, name: str, recipe: Recipe, first: int, start: int, network: Network, opt_state: Any
) -> tuple[Network, Any]:
    config, phase, placement = run.config, recipe.phase, run.backbone.placement
    host = Host(jax.process_index(), jax.process_count())
    episodes = training_episodes(config, phase, 1 + recipe.through_head, run.backbone, run.sources)
    cached = caches_features(config, recipe, run.backbone.config, host.of)
    store = FeatureStore(run.backbone, network.basis, recipe, run.feature_cache if cached else None)
    inputs = batches(episodes, store.batch, phase.batch, config.seed, start - first, host)
    frozen, learned = Frozen(run.backbone.decoder, network.basis), network.learned
    if start == first:
        opt_state = placement.replicate(jax.jit(recipe.optimizer().init)(learned))
    stop, recent, clock = first + phase.steps, [], time.monotonic()
    bar = tqdm(
        None, name, phase.steps, initial=start - first, mininterval=1, disable=host.number > 0
    )
    with bar as progress, interrupts.deferred() as received:
        for step, batch in zip(range(start + 1, stop + 1), inputs, strict=False):
            key = jax.random.fold_in(jax.random.key(config.seed), step - first)
            learned, opt_state, metrics = train_step(
                recipe, placement, learned, opt_state, frozen, placement.split(batch), key
            )
            recent.append(_checked(metrics, step))
            progress.update()
            interrupted = most_of_any_process(received())
            saving = interrupted or step % config.save_every == 0 or step == stop
            if saving or step % _LOG_EVERY == 0:
                means = _summary(recent, time.monotonic() - clock, phase.batch)
                with failing_together():
                    run.workdir.log({"step": step, "phase": name, **means})
                progress.set_postfix(loss=f"{means['loss']:.3f}", refresh=False)
                recent, clock = [], time.monotonic()
            if saving:
                network = Network(config.memory, network.basis, learned)
                with failing_together():
                    run.workdir.save(step, (network, opt_state))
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


def _checked(metrics: Metrics, step: int) -> dict[str, float]:
    values = {name: float(value) for name, value in metrics.items()}
    if not all(map(math.isfinite, values.values())):
        raise InputError(
            f"the loss is not finite at step {step}; the last checkpoint is intact. "
            "Try a lower learning rate in a new workdir"
        )
    return values
