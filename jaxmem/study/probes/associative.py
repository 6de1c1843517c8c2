"""Asks a trained memory about held-out streams, from the state alone and from cached features.

A probe is right if the likeliest token is the gold one at every position of the answer, its end
included. That is just when greedy decoding would give the gold answer, token for token.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone import Backbone
from jaxmem.backbone.decoder import Decoder
from jaxmem.data import Stream
from jaxmem.files import user_path
from jaxmem.memory import Memory
from jaxmem.memory.associative.network import Learned
from jaxmem.train.associative.examples.annotation import make_example
from jaxmem.train.associative.examples.mixture import stacked
from jaxmem.train.associative.features import Batch, FeatureStore, Frozen, with_features
from jaxmem.train.associative.losses import encode_stream, responder
from jaxmem.train.associative.objective import Objective
from jaxmem.train.config import LossConfig, PhaseConfig, TrainingConfig
from jaxmem.train.planning import caches_features

_HEAD_ROWS = 32


class Timeline(NamedTuple):
    """When the F facts of a stream hold, in updates. The arrays are those of `Probes`."""

    born: Int[np.ndarray, " F"]
    last: Int[np.ndarray, " F"]
    replaces: Int[np.ndarray, " F"]
    natural: Bool[np.ndarray, " F"]
    updates: int


class AssociativeProbes:
    """Streams, by their seeds, each cut to so many rows and chunks."""

    def __init__(
        self,
        streams: Mapping[int, Stream],
        config: TrainingConfig,
        backbone: Backbone,
        *,
        rows: int,
        chunks: int,
    ) -> None:
        self._backbone = backbone
        self._phase = PhaseConfig(streams=len(streams), rows=rows, chunks=chunks, dropout=0.0)
        self._examples = [
            make_example(stream, backbone, config.memory, self._phase, (seed,))
            for seed, stream in streams.items()
        ]
        self.timelines = [
            Timeline(f.born, f.last, f.replaces, f.natural > 0, int((e.places[:, 0] >= 0).sum()))
            for e in self._examples
            for f in [e.facts]
        ]

    def mark(
        self, config: TrainingConfig, workdir: Path, times: Sequence[Int[np.ndarray, "A F"]]
    ) -> list[Bool[np.ndarray, "A F"]]:
        """Whether the memory that `config` trained in `workdir` answers each stream's facts.

        Args:
            times: After how many updates to ask each fact, A times over; -1 not to ask.
        """
        backbone = self._backbone
        network = Memory.load(workdir, backbone=backbone).network
        objective = Objective.main(
            dataclasses.replace(config, train=self._phase, loss=LossConfig())
        )
        cache = config.data.feature_cache
        cached = cache and caches_features(config, objective, backbone.config)
        store = FeatureStore(
            backbone, network.basis, objective, user_path(cache) if cached else None
        )
        frozen, marks = Frozen(backbone.decoder, network.basis), []
        for example, when in zip(self._examples, times, strict=True):
            batch, asked = stacked([store.batch(example)]), when >= 0
            hidden = np.asarray(
                _respond(network.learned, objective, frozen, batch, when.clip(min=0))
            )
            targets = example.facts.targets[asked.nonzero()[1]]
            right = np.zeros_like(asked)
            right[asked] = _all_likeliest(backbone.decoder, hidden[asked], targets)
            marks.append(right)
        return marks


@functools.partial(jax.jit, static_argnums=1)
def _respond(
    learned: Learned, objective: Objective, frozen: Frozen, batch: Batch, times: Int[Array, "A F"]
) -> Float[Array, "A F W D"]:
    batch = with_features(frozen, objective, batch)
    encode = functools.partial(encode_stream, learned, frozen, 0.0, key=jax.random.key(0))
    (writes, _), queries = jax.vmap(encode)(batch)
    run = responder(learned, objective, frozen, batch, writes, queries)
    return jax.lax.map(lambda row: run(batch.example.facts.places, row[None]).hidden[0], times)


def _all_likeliest(
    decoder: Decoder, hidden: Float[np.ndarray, "N W D"], targets: Int[np.ndarray, "N W"]
) -> Bool[np.ndarray, " N"]:
    """Goes along the answers together, sparing the head those that are wrong already."""
    right = np.ones(len(targets), bool)
    for column, wanted in enumerate(targets.T):
        undecided = right & (wanted >= 0)
        right[undecided] = _likeliest(decoder, hidden[undecided, column]) == wanted[undecided]
    return right


def _likeliest(decoder: Decoder, hidden: Float[np.ndarray, "N D"]) -> Int[np.ndarray, " N"]:
    padded = np.pad(hidden, [(0, -len(hidden) % _HEAD_ROWS), (0, 0)])
    blocks = padded.reshape(-1, _HEAD_ROWS, hidden.shape[1])
    return np.array([_argmax(decoder, block) for block in blocks], int).ravel()[: len(hidden)]


@jax.jit
def _argmax(decoder: Decoder, hidden: Float[Array, "N D"]) -> Int[Array, " N"]:
    return jnp.argmax(decoder.head(hidden), axis=-1)
