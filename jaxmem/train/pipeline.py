"""The input pipeline: a weighted mixture of sources, dealt among hosts, in shuffled batches.

Every element is a pure function of the config and its index, so a step number is all that a run
needs to resume. Grain is imported on use, so that the training step can be timed without it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.errors import InputError
from jaxmem.train.annotation import make_episode
from jaxmem.train.config import PhaseConfig, TrainingConfig
from jaxmem.train.episodes import Episode
from jaxmem.train.streams import Sources

Tree = TypeVar("Tree")


class Host(NamedTuple):
    number: int = 0
    of: int = 1


def training_episodes(
    config: TrainingConfig,
    phase: PhaseConfig,
    salt: int,
    backbone: Backbone,
    sources: Sources,
    host: Host = Host(),  # noqa: B008  (It is immutable.)
) -> list[Episode]:
    """This host's share of `phase.streams` episodes. Phases differ by `salt`."""
    import grain

    if phase.streams < host.of:
        raise InputError(f"{phase.streams} streams cannot be dealt among {host.of} hosts")
    parts = []
    for source in config.data.sources:
        if source.name == "synthetic":
            part = grain.MapDataset.range(phase.streams).map(
                lambda index: sources.generate(
                    phase.chunks, backbone.tokenizer, (config.seed, salt, index)
                )
            )
        else:
            part = grain.MapDataset.source(sources.datasets[source])
            part = part.shuffle(_seed(config.seed, salt))
        parts.append(part.repeat())
    mixture = grain.MapDataset.mix(parts, [source.weight for source in config.data.sources])
    return [
        make_episode(mixture[index], backbone, config.memory, phase, (config.seed, salt, index))
        # Blocks, since a stride could fall in step with the mixture's cycle.
        for index in np.array_split(range(phase.streams), host.of)[host.number].tolist()
    ]


def batches(streams: Sequence[Tree], size: int, seed: int, start: int) -> Iterator[Tree]:
    """Endless shuffled epochs of stacked streams, from batch number `start` on."""
    import grain

    epochs = grain.MapDataset.source(streams).shuffle(_seed(seed)).repeat()
    remaining = epochs[start * size :].to_iter_dataset(grain.ReadOptions(0, prefetch_buffer_size=0))
    return iter(remaining.batch(size, batch_fn=_stacked))


def _stacked(streams: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *streams)


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
