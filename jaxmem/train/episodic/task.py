"""The episodic memory, as the trainer takes it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxmem.backbone import DecoderConfig
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.shapes import abstract_decoder, layer_activations
from jaxmem.memory import EpisodicMemory
from jaxmem.memory.episodic import slots
from jaxmem.memory.episodic.answering import Answerer
from jaxmem.memory.episodic.extractor import Extractor
from jaxmem.memory.episodic.index import Embed, embedder, remembering
from jaxmem.memory.episodic.network import EpisodicNetwork, abstract_network
from jaxmem.memory.storage import leaf_name, named_arrays
from jaxmem.sharding import to_host
from jaxmem.train.episodic import calibration, finding, reading
from jaxmem.train.episodic.config import EpisodicTrainingConfig
from jaxmem.train.episodic.corpus import Corpus
from jaxmem.train.inputs import feeding
from jaxmem.train.step import Objective
from jaxmem.train.task import Batches, Footprint, Task

_MEASURED_ROWS = 16
_STREAMS_KEPT = 512
_SEED_STRIDE = 100_003


class EpisodicTask(Task[EpisodicTrainingConfig]):
    memory_class = EpisodicMemory
    parts = {"warmup": "finder", "train": "reader"}  # noqa: RUF012

    @staticmethod
    def footprint(config: EpisodicTrainingConfig, shape: DecoderConfig, devices: int) -> Footprint:
        memory, phase = config.memory, config.train
        dimensions = (memory.key_dim, shape.vocab_size)
        state = slots.blank_state(slots.size_within(memory.state_bytes, *dimensions), *dimensions)
        # The adapted layers keep their activations for the backward pass.
        attention = 2 * shape.num_heads * memory.context_tokens
        layer = layer_activations(shape) + attention
        tokens = memory.context_tokens * phase.batch // (devices * phase.parts(devices))
        network = abstract_network(memory, abstract_decoder(shape, jnp.float32))
        return Footprint(
            trained_parameters=sum(leaf.size for leaf in jax.tree.leaves(network)),
            state_bytes=slots.count_bytes(state),
            activation_bytes=4 * tokens * layer * (memory.taps[-1] - memory.plain_layers + 1),
        )

    @property
    def corpus(self) -> Corpus:
        return self.sources.once(Corpus, lambda: Corpus(self.sources, self.backbone.tokenizer))

    def check(self) -> None:
        self.corpus.report_coverage()

    def abstract_network(self) -> EpisodicNetwork:
        return abstract_network(self.config.memory, self.backbone.decoder)

    def new_network(self) -> EpisodicNetwork:
        config, decoder, taps = self.config, self.backbone.decoder, jax.jit(Extractor.taps)
        network = jax.jit(lambda x: EpisodicNetwork(config.memory, x, config.seed))(decoder)
        row = self._examples("train", network)
        pages = (feeding.stacked([row(number).page]) for number in range(_MEASURED_ROWS))
        seen = np.concatenate(
            [to_host(taps(network.reader, decoder, x))[x.lines > 0] for x in pages]
        )
        network = jax.tree.map(to_host, network)
        network.reader.centre = nnx.Param(seen.mean(axis=0))
        network.reader.spread = nnx.Param(seen.std(axis=0) + 1e-3)
        return network

    def adopted(self, network: EpisodicNetwork) -> EpisodicNetwork:
        """With an encoder gained or lost, weights stay as far as they fit, and the rest is new."""
        if network.finder.learns_keys != bool(self.config.memory.encoder):
            return network
        given, config = named_arrays(network), self.config

        def kept(path: jax.tree_util.KeyPath, new: jax.Array) -> np.ndarray:
            if (old := given.get(leaf_name(path))) is None:
                return to_host(new)
            return (
                np.concatenate([old, np.zeros(new.shape, old.dtype)])[: len(new)]
                if old.ndim
                else old
            )

        fresh = jax.jit(lambda x: EpisodicNetwork(config.memory, x, config.seed))
        return jax.tree.map_with_path(kept, fresh(self.backbone.decoder))

    def objective(self, phase: str) -> Objective:
        cls = finding.FinderObjective if phase == "warmup" else reading.ReaderObjective
        return cls(getattr(self.config, phase), self.config.loss)

    def inputs(self, phase: str, network: EpisodicNetwork, steps: range) -> tuple[Decoder, Batches]:
        size = getattr(self.config, phase).batch
        return self.backbone.decoder, feeding.batches(self._examples(phase, network), size, steps)

    def calibrated(self, network: EpisodicNetwork) -> EpisodicNetwork:
        network, answerer = nnx.clone(network), self._answerer(network)
        network.finder = calibration.sharpened(self.corpus, answerer)
        network.calibration = calibration.calibrated(self.corpus, answerer, self.config.calibration)
        return network

    def _answerer(self, network: EpisodicNetwork) -> Answerer:
        embed = self.sources.once(Embed, lambda: remembering(embedder(self.config.memory)))
        return Answerer(self.config.memory, self.backbone, network, embed)

    def _examples(self, name: str, network: EpisodicNetwork) -> Callable[[int], Any]:
        """Makes example number `n` of a phase, the same wherever and whenever it is asked for."""
        config, phase, answerer = self.config, getattr(self.config, name), self._answerer(network)
        vocabulary = len(answerer.index.embeddings)  # All processes gather these, not a thread.
        count = max(phase.steps * phase.batch, _MEASURED_ROWS)
        schedule = self.corpus.schedule(count, config.seed * _SEED_STRIDE)
        if name == "train":
            builder = reading.RowBuilder(self.corpus, answerer)
            return lambda n: builder.row(*schedule[n], n / count)
        blank = slots.blank_slots(phase.rows, config.memory.key_dim, vocabulary)
        make = functools.partial(
            finding.make_example, self.corpus, answerer.index, blank, phase.chunks
        )
        # These depend on no weights, and take longer to make than to learn from.
        example = self.sources.once(phase, lambda: functools.lru_cache(_STREAMS_KEPT)(make))
        return lambda n: example(*schedule[n])
