"""The episodic memory's two phases, as the training loop takes them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from jaxmem.backbone import Backbone
from jaxmem.errors import InputError
from jaxmem.memory import EpisodicMemory
from jaxmem.memory.episodic import slots
from jaxmem.memory.episodic.answering import Answerer
from jaxmem.memory.episodic.extractor import Extractor
from jaxmem.memory.episodic.network import EpisodicNetwork, abstract_network
from jaxmem.sharding import Placement, to_host
from jaxmem.train.associative.losses import Metrics
from jaxmem.train.associative.objective import optimizer
from jaxmem.train.config import EpisodicTrainingConfig, LossConfig, PhaseConfig
from jaxmem.train.episodic import finding, reading
from jaxmem.train.episodic.calibration import calibrated, sharpened
from jaxmem.train.episodic.corpus import Corpus
from jaxmem.train.inputs.feeding import ahead
from jaxmem.train.inputs.sources import Sources

PARTS = {"warmup": "finder", "train": "reader"}
"""What each phase trains."""

_MEASURED_ROWS = 16
_STREAMS_KEPT = 512
_SEED_STRIDE = 100_003


class EpisodicTask:
    def __init__(
        self, config: EpisodicTrainingConfig, backbone: Backbone, sources: Sources
    ) -> None:
        self._config, self._backbone, self._sources = config, backbone, sources
        self._corpus = sources.once(Corpus, lambda: Corpus(sources, backbone.tokenizer))
        self._corpus.report_coverage()

    def abstract(self) -> tuple[EpisodicNetwork, Any]:
        network = abstract_network(self._config.memory, self._backbone.decoder)
        return network, jax.eval_shape(self._opt_state, network)

    def initial(self) -> tuple[EpisodicNetwork, Any]:
        network = self._given() if self._config.init_from else self._new()
        return network, jax.jit(self._opt_state)(network)

    def steps(
        self, name: str, start: int, network: EpisodicNetwork, opt_state: Any
    ) -> Generator[tuple[EpisodicNetwork, Any, Metrics], None, None]:
        config, placement, part = self._config, self._backbone.placement, PARTS[name]
        phase, decoder = getattr(config, name), self._backbone.decoder
        answerer, share = Answerer(self._backbone, network), phase.batch // jax.process_count()
        _ = answerer.embeddings  # All processes gather these together, so not in a thread.
        row = self._rows(name, answerer)

        def rows_of(step: int) -> Any:
            first = step * phase.batch + jax.process_index() * share
            return _stacked(map(row, range(first, first + share)))

        network, opt_state = nnx.clone(network), dict(opt_state)
        with contextlib.closing(ahead(rows_of, range(start, phase.steps), 2)) as inputs:
            for step, rows in enumerate(inputs, start):
                key = jax.random.fold_in(jax.random.key(config.seed), step)
                learned, opt_state[part], metrics = train_step(
                    *(phase, config.loss, placement),
                    *(getattr(network, part), opt_state[part], decoder, placement.split(rows), key),
                )
                setattr(network, part, learned)
                yield network, opt_state, metrics

    def finished(self, network: EpisodicNetwork) -> EpisodicNetwork:
        network, answerer = nnx.clone(network), Answerer(self._backbone, network)
        network.finder = sharpened(self._corpus, answerer)
        network.calibration = calibrated(self._corpus, answerer, self._config.calibration)
        return network

    def _rows(self, name: str, answerer: Answerer) -> Callable[[int], Any]:
        """Makes row number `n` of a phase, the same wherever and whenever it is asked for."""
        config, phase = self._config, getattr(self._config, name)
        count = max(phase.steps * phase.batch, _MEASURED_ROWS)
        schedule = self._corpus.schedule(count, config.seed * _SEED_STRIDE)
        if name == "train":
            examples = reading.RowBuilder(self._corpus, answerer)
            return lambda n: examples.row(*schedule[n], n / count)
        blank = slots.blank_slots(phase.rows, config.memory.key_dim, len(answerer.embeddings))
        make = functools.partial(
            finding.stream_of, self._corpus, answerer.query, blank=blank, facts=phase.chunks
        )
        # These depend on no weights, and take longer to make than to learn from.
        stream_of = self._sources.once(phase, lambda: functools.lru_cache(_STREAMS_KEPT)(make))
        return lambda n: stream_of(*schedule[n])

    def _opt_state(self, network: EpisodicNetwork) -> Any:
        return {
            part: optimizer(getattr(self._config, name), _matrices).init(getattr(network, part))
            for name, part in PARTS.items()
        }

    def _new(self) -> EpisodicNetwork:
        config, decoder = self._config, self._backbone.decoder
        network = jax.jit(lambda decoder: EpisodicNetwork(config.memory, decoder, config.seed))(
            decoder
        )
        row, taps = self._rows("train", Answerer(self._backbone, network)), jax.jit(Extractor.taps)
        pages = (_stacked([row(number).page]) for number in range(_MEASURED_ROWS))
        seen = np.concatenate(
            [to_host(taps(network.reader, decoder, p))[p.lines > 0] for p in pages]
        )
        network = jax.tree.map(to_host, network)
        network.reader.centre = nnx.Param(seen.mean(axis=0))
        network.reader.spread = nnx.Param(seen.std(axis=0) + 1e-3)
        return network

    def _given(self) -> EpisodicNetwork:
        ours = self._config.memory
        given = EpisodicMemory.load(self._config.init_from, backbone=self._backbone)
        free = {name: getattr(ours, name) for name in ("backbone", "state_bytes", "forgets")}
        if dataclasses.replace(given.config, **free) != ours:
            raise InputError(f"init_from has the shape {given.config}, but this run has {ours}")
        structure = jax.tree.structure(abstract_network(ours, self._backbone.decoder))
        return jax.tree.unflatten(structure, jax.tree.leaves(given.network))


@functools.partial(jax.jit, static_argnums=(0, 2))
def train_step(
    phase: PhaseConfig,
    weights: LossConfig,
    placement: Placement,
    learned: Any,
    opt_state: Any,
    decoder: Any,
    batch: finding.Stream | reading.Row,
    key: PRNGKeyArray,
) -> tuple[Any, Any, Metrics]:
    """One update from the mean loss over a batch's facts, however the batch is divided."""

    def summed(learned: Any, part: Any, keys: PRNGKeyArray) -> tuple[Array, Metrics]:
        if isinstance(part, reading.Row):
            sums = reading.loss(weights, learned, decoder, part)
            sums |= {"tokens": jnp.sum(part.page.segments > 0), "updates": jnp.zeros(())}
        else:
            each = jax.vmap(functools.partial(finding.loss, weights, learned, decoder.embeddings))
            lengths = part.slots.length.astype(int)
            sums = jax.tree.map(jnp.sum, each(part, keys))
            sums |= {"tokens": lengths.sum(), "updates": jnp.sum(lengths > 0)}
        return sums["loss"], sums

    def by_part(x: Array) -> Array:  # Every part has rows on every device.
        return x.reshape(-1, phase.parts(placement.size), *x.shape[1:]).swapaxes(0, 1)

    parts = jax.tree.map(by_part, (batch, jax.random.split(key, phase.batch)))
    results = jax.lax.map(lambda part: jax.grad(summed, has_aux=True)(learned, *part), parts)
    gradients, sums = jax.tree.map(lambda x: x.sum(axis=0), results)
    counts = {name: sums.pop(name) / phase.batch for name in ("tokens", "updates")}
    facts = jnp.maximum(sums.pop("facts"), 1)
    gradients, means = jax.tree.map(lambda x: x / facts, (gradients, sums))
    updates, opt_state = optimizer(phase, _matrices).update(gradients, opt_state, learned)
    metrics = means | counts | {"facts": facts, "gradient_norm": optax.tree.norm(gradients)}
    return placement.keep_whole((optax.apply_updates(learned, updates), opt_state, metrics))


def _matrices(learned: Any) -> Any:
    """Muon takes the matrices, and Adam the rest."""
    muon = optax.contrib.MuonDimensionNumbers()
    return jax.tree.map(lambda x: muon if x.ndim == 2 and min(x.shape) >= 16 else None, learned)


def _stacked(rows: Any) -> Any:
    return jax.tree.map(lambda *each: np.stack(each), *rows)
