"""Scores a memory on held-out streams, from the state alone and from cached features.

A probe is right if the likeliest token is the gold one at every position of the answer, its end
included. That is just when greedy decoding would give the gold answer, token for token.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone import Backbone
from jaxmem.backbone.decoder import Decoder
from jaxmem.data import StreamSpec, generate_stream
from jaxmem.errors import InputError
from jaxmem.memory.associative.network import Learned
from jaxmem.study.config import Design, StudyConfig
from jaxmem.train.annotation import make_episode
from jaxmem.train.config import PhaseConfig
from jaxmem.train.episodes import Episode, Probes, has_anchor
from jaxmem.train.features import Batch, Frozen, with_features
from jaxmem.train.losses import encode_stream, responder
from jaxmem.train.pipeline import stacked
from jaxmem.train.recipe import Recipe

_HEAD_ROWS = 32
_KINDS = ("once", "updated", "multi_hop")  # A restatement would refresh a fact as it ages.


class Outcomes(NamedTuple):
    by_age: Bool[np.ndarray, "cohort ages"]  # The facts that stay true for the greatest age.
    late: Bool[np.ndarray, " _"]  # At age 0, those of the last third of the stream.
    new_value: Bool[np.ndarray, " U"]  # Of updated facts.
    old_value: Bool[np.ndarray, " U"]


def held_out_phase(design: Design) -> PhaseConfig:
    return PhaseConfig(streams=design.streams, rows=design.rows, chunks=design.chunks, dropout=0.0)


def held_out_episodes(
    config: StudyConfig, backbone: Backbone, split: str, seed: int
) -> list[Episode]:
    design, phase = config.study, held_out_phase(config.study)
    kinds = tuple(kind for kind in config.data.kinds if kind in _KINDS) or _KINDS
    phrasings = "train" if design.plain else None
    spec = StreamSpec(split, design.chunks, kinds=kinds, phrasings=phrasings, plain=design.plain)
    episodes = [
        make_episode(generate_stream(spec, number), backbone, config.memory, phase, (number,))
        for number in range(seed * design.streams, (seed + 1) * design.streams)
    ]
    if not any(len(_cohort(episode.facts, design)) for episode in episodes):
        raise InputError("no held-out fact reaches the greatest age; raise study.rows or .chunks")
    return episodes


def _cohort(facts: Probes, design: Design) -> Int[np.ndarray, " N"]:
    return np.flatnonzero(has_anchor(facts) & (facts.born + design.ages[-1] <= facts.last))


def probe(
    learned: Learned, recipe: Recipe, frozen: Frozen, streams: Iterable[Batch], design: Design
) -> dict[str, Any]:
    each = (_outcomes(learned, recipe, frozen, stream, design) for stream in streams)
    by_age, late, new_value, old_value = map(np.concatenate, zip(*each, strict=True))
    return {
        "initial_accuracy": _share(by_age[:, 0]),
        "ages": [
            {
                "age": age,
                "n": len(right),
                "accuracy": _share(right),
                "retention": _share(right[by_age[:, 0]]),
            }
            for age, right in zip(design.ages, by_age.T, strict=True)
        ],
        "late": {"n": len(late), "accuracy": _share(late)},
        "updated": {"n": len(new_value), "accuracy": _share(new_value), "stale": _share(old_value)},
    }


def _outcomes(
    learned: Learned, recipe: Recipe, frozen: Frozen, stream: Batch, design: Design
) -> Outcomes:
    facts: Probes = stream.episode.facts
    ages, updates = np.array(design.ages), int((stream.episode.places[:, 0] >= 0).sum())
    # The last two rows ask for a fact, and for the one that it replaced, at the same moment.
    later = np.stack([facts.born, facts.last + 1]) + design.updated_age
    times = np.vstack([facts.born + ages[:, None], later]).clip(0, updates)
    hidden = np.asarray(_respond(learned, recipe, frozen, stacked([stream]), times))

    cohort = _cohort(facts, design)
    late = np.flatnonzero((facts.last >= facts.born) & (3 * facts.born > 2 * updates))
    updated = np.flatnonzero((facts.replaces >= 0) & (later[0] <= facts.last))
    asked = [
        *((row, cohort) for row in range(len(ages))),
        *((0, late), (-2, updated), (-1, facts.replaces[updated])),
    ]
    right = _all_likeliest(
        frozen.decoder,
        np.concatenate([hidden[row, chosen] for row, chosen in asked]),
        np.concatenate([facts.targets[chosen] for _, chosen in asked]),
    )
    *by_age, late_right, new, old = np.split(right, np.cumsum([len(x) for _, x in asked[:-1]]))
    return Outcomes(np.stack(by_age, axis=1), late_right, new, old)


@functools.partial(jax.jit, static_argnums=1)
def _respond(
    learned: Learned, recipe: Recipe, frozen: Frozen, batch: Batch, times: Int[Array, "A F"]
) -> Float[Array, "A F W D"]:
    batch = with_features(frozen, recipe, batch)
    encode = functools.partial(encode_stream, learned, frozen, 0.0, key=jax.random.key(0))
    (writes, _), queries = jax.vmap(encode)(batch)
    run = responder(learned, recipe, frozen, batch, writes, queries)
    return jax.lax.map(lambda row: run(batch.episode.facts.places, row[None]).hidden[0], times)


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


def _share(hits: Bool[np.ndarray, " N"]) -> float | None:
    return float(hits.mean()) if len(hits) else None
