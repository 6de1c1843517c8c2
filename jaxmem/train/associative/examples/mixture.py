"""The input pipeline: a weighted mixture of sources, in shuffled batches that hosts divide.

Every element is a pure function of the config and its index, so a step number is all that a run
needs to resume, on any number of hosts. Grain is imported on use, so that the training step can be
timed without it.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.data import Stream
from jaxmem.memory.associative.layout import Vocabulary
from jaxmem.train.associative.examples.annotation import make_example
from jaxmem.train.associative.examples.arrays import Example
from jaxmem.train.config import PhaseConfig, SourceConfig, TrainingConfig
from jaxmem.train.inputs import feeding
from jaxmem.train.inputs.sources import Sources, prose_of

Item = TypeVar("Item")
Tree = TypeVar("Tree")

_EXAMPLES_KEPT = 4096


class Host(NamedTuple):
    number: int = 0
    of: int = 1


class Draw(NamedTuple):
    """What an example is made from: stream `number` of `source`, and a seed."""

    source: SourceConfig
    number: int
    seed: tuple[int, ...]


class _Voice(NamedTuple):
    """A backbone without its weights."""

    tokenizer: Tokenizer
    end_ids: tuple[int, ...]


def training_examples(
    config: TrainingConfig,
    phase: PhaseConfig,
    salt: int,
    backbone: Backbone,
    sources: Sources,
    workers: int = 0,
) -> Sequence[Example]:
    """`phase.streams` examples, each built when it is first needed. Phases differ by `salt`.

    Args:
        workers: How many processes build them, for as many threads that ask at once.
    """
    pool = feeding.workers(workers) if workers else None

    @functools.lru_cache(_EXAMPLES_KEPT)
    def example(draw: Draw) -> Example:
        stream = None
        if draw.source.name != "synthetic":
            given = sources.streams(draw.source, phase, backbone)[draw.number]
            stream = sources.blended(draw.source, given, draw.seed)
        if pool is None:
            return _built(sources, backbone, phase, stream, draw.seed)
        setting = config, backbone.folder, backbone.end_ids
        return pool.submit(_built_by_worker, setting, phase, stream, draw.seed).result()

    return _draws(config, phase, salt, backbone, sources).map(example)


def _built(
    sources: Sources,
    speaker: Vocabulary,
    phase: PhaseConfig,
    stream: Stream | None,
    seed: tuple[int, ...],
) -> Example:
    stream = stream or sources.generate(phase.chunks, speaker.tokenizer, seed)
    return make_example(stream, speaker, sources.config.memory, phase, seed)


def _built_by_worker(setting: tuple[Any, ...], *arguments: Any) -> Example:
    return _built(*_opened(*setting), *arguments)


@functools.lru_cache(1)
def _opened(
    config: TrainingConfig, folder: Path, end_ids: tuple[int, ...]
) -> tuple[Sources, Vocabulary]:
    return Sources(config, prose_of(config), {}, ""), _Voice(Tokenizer(folder), end_ids)


def draws_used(
    config: TrainingConfig, phase: PhaseConfig, salt: int, backbone: Backbone, sources: Sources
) -> list[Draw]:
    """Those behind `training_examples` that the phase's steps get to."""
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
    workers: int = 0,
) -> Generator[Tree, None, None]:
    """This host's block of every batch of endless shuffled epochs, from batch `start` on.

    Streams are taken ahead, in threads. `load` may use the devices, so it runs in the caller's.
    """
    epochs, share = _epochs(streams, seed), size // host.of
    firsts = itertools.count(start * size + host.number * share, size)
    indices = (first + offset for first in firsts for offset in range(share))
    taken = feeding.ahead(epochs.__getitem__, indices, 2 * max(share, workers), max(workers, 1))
    with contextlib.closing(taken):
        while True:
            yield stacked([load(stream) for stream in itertools.islice(taken, share)])


def stacked(streams: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *streams)


def _epochs(items: Sequence[Item], seed: int) -> Any:
    import grain

    return grain.MapDataset.source(items).shuffle(_seed(seed)).repeat()


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
