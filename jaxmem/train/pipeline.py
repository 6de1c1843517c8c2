"""The input pipeline: a weighted mixture of sources, in shuffled batches that hosts divide.

Every element is a pure function of the config and its index, so a step number is all that a run
needs to resume, on any number of hosts. Grain is imported on use, so that the training step can be
timed without it.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.data import Stream
from jaxmem.train.annotation import make_episode
from jaxmem.train.config import PhaseConfig, TrainingConfig
from jaxmem.train.episodes import Episode
from jaxmem.train.streams import Sources

Item = TypeVar("Item")
Tree = TypeVar("Tree")

_EPISODES_KEPT = 4096


class Host(NamedTuple):
    number: int = 0
    of: int = 1


def training_episodes(
    config: TrainingConfig, phase: PhaseConfig, salt: int, backbone: Backbone, sources: Sources
) -> Sequence[Episode]:
    """`phase.streams` episodes, each built when it is first needed. Phases differ by `salt`."""
    import grain

    seed = (config.data.seed, salt)

    def annotate(index: int, stream: Stream) -> Episode:
        return make_episode(stream, backbone, config.memory, phase, (*seed, index))

    indices, parts = grain.MapDataset.range(phase.streams), []
    for source in config.data.sources:
        if source.name == "synthetic":
            part = indices.map(
                lambda index: sources.generate(phase.chunks, backbone.tokenizer, (*seed, index))
            )
        else:
            part = grain.MapDataset.source(sources.datasets[source]).shuffle(_seed(*seed))
        # By its index in its source, so that a changed mixture can use the features it has.
        parts.append(part.repeat().map_with_index(annotate))
    mixture = grain.MapDataset.mix(parts, [source.weight for source in config.data.sources])
    return indices.map(functools.lru_cache(_EPISODES_KEPT)(mixture.__getitem__))


def batches(
    streams: Sequence[Item],
    load: Callable[[Item], Tree],
    size: int,
    seed: int,
    start: int,
    host: Host = Host(),  # noqa: B008  (It is immutable.)
) -> Iterator[Tree]:
    """This host's block of every batch of endless shuffled epochs, from batch `start` on."""
    import grain

    epochs = grain.MapDataset.source(streams).shuffle(_seed(seed)).repeat().map(load)
    share = size // host.of
    for first in range(start * size + host.number * share, len(epochs), size):
        yield stacked([epochs[index] for index in range(first, first + share)])


def stacked(streams: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *streams)


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
