"""The input pipeline: a weighted mixture of sources, in shuffled batches that hosts divide.

Every element is a pure function of the config and its index, so a step number is all that a run
needs to resume, on any number of hosts. Grain is imported on use, so that the training step can be
timed without it.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.train.annotation import make_episode
from jaxmem.train.config import PhaseConfig, SourceConfig, TrainingConfig
from jaxmem.train.episodes import Episode
from jaxmem.train.streams import Sources

Item = TypeVar("Item")
Tree = TypeVar("Tree")

_EPISODES_KEPT = 4096


class Host(NamedTuple):
    number: int = 0
    of: int = 1


class Draw(NamedTuple):
    """What an episode is made from: stream `number` of `source`, and a seed."""

    source: SourceConfig
    number: int
    seed: tuple[int, ...]


def training_episodes(
    config: TrainingConfig, phase: PhaseConfig, salt: int, backbone: Backbone, sources: Sources
) -> Sequence[Episode]:
    """`phase.streams` episodes, each built when it is first needed. Phases differ by `salt`."""

    @functools.lru_cache(_EPISODES_KEPT)
    def episode(draw: Draw) -> Episode:
        if draw.source.name == "synthetic":
            stream = sources.generate(phase.chunks, backbone.tokenizer, draw.seed)
        else:
            stream = sources.streams(draw.source, phase, backbone)[draw.number]
        return make_episode(stream, backbone, config.memory, phase, draw.seed)

    return _draws(config, phase, salt, backbone, sources).map(episode)


def draws_used(
    config: TrainingConfig, phase: PhaseConfig, salt: int, backbone: Backbone, sources: Sources
) -> list[Draw]:
    """Those behind `training_episodes` that the phase's steps get to."""
    epochs = _epochs(_draws(config, phase, salt, backbone, sources), config.seed)
    return [epochs[index] for index in range(min(phase.steps * phase.batch, phase.streams))]


def _draws(
    config: TrainingConfig, phase: PhaseConfig, salt: int, backbone: Backbone, sources: Sources
) -> Any:
    import grain

    seed = (config.data.seed, salt)

    def part(source: SourceConfig) -> Any:
        numbers = grain.MapDataset.range(phase.streams)
        if source.name != "synthetic":
            count = len(sources.streams(source, phase, backbone))
            numbers = grain.MapDataset.range(count).shuffle(_seed(*seed))
        # By its index in its source, so that a changed mixture can use the features it has.
        return numbers.repeat().map_with_index(lambda at, n: Draw(source, n, (*seed, at)))

    chosen = config.data.sources
    mixture = grain.MapDataset.mix(list(map(part, chosen)), [source.weight for source in chosen])
    return mixture[: phase.streams]


def batches(
    streams: Sequence[Item],
    load: Callable[[Item], Tree],
    size: int,
    seed: int,
    start: int,
    host: Host = Host(),  # noqa: B008  (It is immutable.)
) -> Iterator[Tree]:
    """This host's block of every batch of endless shuffled epochs, from batch `start` on."""
    epochs = _epochs(streams, seed).map(load)
    share = size // host.of
    for first in range(start * size + host.number * share, len(epochs), size):
        yield stacked([epochs[index] for index in range(first, first + share)])


def stacked(streams: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *streams)


def _epochs(items: Sequence[Item], seed: int) -> Any:
    import grain

    return grain.MapDataset.source(items).shuffle(_seed(seed)).repeat()


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
