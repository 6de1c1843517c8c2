"""Asks a trained memory about held-out streams, from the state alone and from cached features.

A probe is right if the likeliest token is the gold one at every position of the answer, its end
included. That is just when greedy decoding would give the gold answer, token for token.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxmem.backbone import Backbone
from jaxmem.files import user_path
from jaxmem.memory import Memory
from jaxmem.memory.associative.network import Learned
from jaxmem.study.config import Study
from jaxmem.study.probes.held_out import held_out_streams
from jaxmem.study.probes.scores import Timeline
from jaxmem.train.associative import history
from jaxmem.train.associative.config import AssociativeLoss, StatePhase
from jaxmem.train.associative.examples.annotation import ExampleBuilder
from jaxmem.train.associative.examples.mixture import example_streams
from jaxmem.train.associative.features import Batch, Frozen, loader, with_features
from jaxmem.train.associative.footprint import cache_bytes
from jaxmem.train.associative.likelihood import score_answers
from jaxmem.train.associative.objective import AssociativeObjective
from jaxmem.train.inputs.feeding import stacked


class AssociativeProbes:
    def __init__(self, study: Study, backbone: Backbone, split: str, seed: int) -> None:
        design = study.design
        phase = StatePhase(
            streams=design.streams, rows=design.rows, chunks=design.chunks, questions=design.chunks
        )
        streams = held_out_streams(
            study, split, seed, functools.partial(example_streams, phase, backbone)
        )
        self._phase = phase
        self.examples = [
            ExampleBuilder(backbone, study.base.memory, phase, (number,)).build(stream)
            for number, stream in streams.items()
        ]
        self.timelines = [
            Timeline(f.born, f.last, f.replaces, f.natural > 0, int((e.places[:, 0] >= 0).sum()))
            for e in self.examples
            for f in [e.facts]
        ]

    def answered(
        self, config: Any, memory: Memory, times: Sequence[Int[np.ndarray, "A F"]]
    ) -> list[Bool[np.ndarray, "A F"]]:
        """Whether the `memory` that `config` trained answers each stream's facts at those times."""
        backbone, network = memory.backbone, memory.network
        config = config.replace(train=self._phase, loss=AssociativeLoss())
        objective = AssociativeObjective.of("train", config)
        fits = cache_bytes(config, objective, backbone.config)
        folder = user_path(config.data.feature_cache) if fits else None
        load = loader(backbone, frozen := Frozen.of(backbone.decoder, network), folder)
        batches = (stacked([load(example)]) for example in self.examples)
        answer = functools.partial(_answered, objective, network.learned, frozen)
        return [np.asarray(answer(*pair)) for pair in zip(batches, times, strict=True)]


@jax.jit
def _answered(
    objective: AssociativeObjective,
    learned: Learned,
    frozen: Frozen,
    batch: Batch,
    times: Int[Array, "A F"],
) -> Bool[Array, "A F"]:
    assert objective.rule is not None
    batch, facts = with_features(frozen, batch), batch.example.facts
    encoded = history.encode(learned, frozen, batch, 0.0, jax.random.key(0)[None])
    run = history.responder(
        learned, frozen, objective.memory, objective.rule, batch, encoded, times.reshape(1, -1)
    )

    def at(when: Int[Array, " F"]) -> Bool[Array, " F"]:
        hidden = run(facts.places, when.clip(min=0)[None]).hidden[0]
        targets = jnp.where(when[:, None] >= 0, facts.targets[0], -1)
        head, most = frozen.decoder.head_weights, batch.example.labels.place.size
        return score_answers(head, (hidden, targets), most=most)[0].is_likeliest & (when >= 0)

    return jax.lax.map(at, times)
