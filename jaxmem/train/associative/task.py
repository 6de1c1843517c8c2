"""The associative memory's two phases, as the training loop takes them."""

import contextlib
import dataclasses
from collections.abc import Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.errors import InputError
from jaxmem.memory import Memory
from jaxmem.memory.associative.network import Network, abstract_network, initial_network
from jaxmem.sharding import to_host
from jaxmem.train.associative.examples.coverage import report_coverage
from jaxmem.train.associative.examples.mixture import Host, batches, training_examples
from jaxmem.train.associative.features import FeatureStore, Frozen
from jaxmem.train.associative.losses import Metrics
from jaxmem.train.associative.objective import Objective
from jaxmem.train.associative.teacher import fetch_teacher
from jaxmem.train.config import SourceConfig, TrainingConfig
from jaxmem.train.inputs.feeding import worker_count
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.planning import caches_features
from jaxmem.train.step import train_step

_BASIS_ROWS = 128


class AssociativeTask:
    def __init__(
        self, config: TrainingConfig, backbone: Backbone, sources: Sources, feature_cache: Path
    ) -> None:
        self._config, self._backbone, self._sources = config, backbone, sources
        self._feature_cache = feature_cache
        self._objectives = {"warmup": Objective.warmup(config), "train": Objective.main(config)}
        self._opt_state = self._objectives["warmup"].optimizer().init  # Both have the same shapes.
        if config.loss.teacher:
            fetch_teacher(config.loss.teacher, backbone)
        report_coverage(config, backbone, sources)

    def abstract(self) -> tuple[Network, Any]:
        network = abstract_network(self._config.memory, self._backbone.config.hidden_size)
        return network, jax.eval_shape(self._opt_state, network.learned)

    def initial(self) -> tuple[Network, Any]:
        network = self._given() if self._config.init_from else self._new()
        return network, jax.jit(self._opt_state)(network.learned)

    def steps(
        self, name: str, start: int, network: Network, opt_state: Any
    ) -> Generator[tuple[Network, Any, Metrics], None, None]:
        config, backbone, objective = self._config, self._backbone, self._objectives[name]
        phase, placement = objective.phase, backbone.placement
        host, workers = Host(jax.process_index(), jax.process_count()), worker_count()
        examples = training_examples(
            config, phase, 1 + objective.through_head, backbone, self._sources, workers
        )
        cached = caches_features(config, objective, backbone.config, host.of)
        store = FeatureStore(
            backbone, network.basis, objective, self._feature_cache if cached else None
        )
        inputs = batches(examples, store.batch, phase.batch, config.seed, start, host, workers)
        frozen, learned = Frozen(backbone.decoder, network.basis), network.learned
        if start == 0:
            opt_state = placement.replicate(jax.jit(objective.optimizer().init)(learned))
        with contextlib.closing(inputs):
            for step, batch in zip(range(start + 1, phase.steps + 1), inputs, strict=False):
                key = jax.random.fold_in(jax.random.key(config.seed), step)
                learned, opt_state, metrics = train_step(
                    objective, placement, learned, opt_state, frozen, placement.split(batch), key
                )
                yield Network(config.memory, network.basis, learned), opt_state, metrics

    def finished(self, network: Network) -> Network:
        return network

    def _new(self) -> Network:
        # The basis comes from the first source alone, so that adding another keeps cached features.
        sources, backbone = self._config.data.sources[:1], self._backbone
        if sources[0].name == "file":  # It may have too few different words to measure a basis on.
            sources = (SourceConfig(weight=sources[0].weight), *sources)
        data = dataclasses.replace(self._config.data, sources=sources)
        config = dataclasses.replace(self._config, data=data)
        sample = dataclasses.replace(config.warmup, streams=_BASIS_ROWS // 16, rows=8, chunks=64)
        examples = training_examples(config, sample, 0, backbone, self._sources)
        taps = jax.jit(
            lambda decoder, ids, segments: decoder.taps(
                ids, segments > 0, config.memory.taps, segments=segments
            )
        )
        tapped = [
            to_host(taps(backbone.decoder, *rows))[rows.segments > 0]
            for index in range(len(examples))
            for rows in (examples[index].chunks, examples[index].prompts)
        ]
        return initial_network(config.memory, backbone, np.concatenate(tapped), config.seed)

    def _given(self) -> Network:
        ours = self._config.memory
        given = Memory.load(
            self._config.init_from,
            rule=ours.rule,
            rule_options=ours.rule_options,
            state_bytes=ours.state_bytes,
            backbone=self._backbone,
        )
        if dataclasses.replace(given.config, backbone=ours.backbone) != ours:
            raise InputError(f"init_from has the shape {given.config}, but this run has {ours}")
        return given.network
