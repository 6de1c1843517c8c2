"""A phase's examples: a weighted mixture of sources, in shuffled epochs.

Every example is a pure function of the config and its position, so a step number is all that a run
needs to resume, on any number of hosts.
"""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from jaxmem.backbone import Backbone
from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.data import Stream, StreamSpec
from jaxmem.memory.associative.layout import Vocabulary
from jaxmem.train.associative.config import AssociativePhase, AssociativeTrainingConfig
from jaxmem.train.associative.examples.annotation import ExampleBuilder
from jaxmem.train.associative.examples.arrays import Example
from jaxmem.train.associative.examples.dividing import Sized, divided, sized
from jaxmem.train.config import PHASES, SourceConfig, StreamPhase
from jaxmem.train.inputs import blending, feeding
from jaxmem.train.inputs.sources import WHOLE_TEXTS, Sources, prose_of

_EXAMPLES_KEPT = 4096
_SHORT_TEXTS = ("documents", "molweni")  # Each alone would leave an example nearly empty.
_LONG_STATEMENT = "According to Oscar Dixon, Alan Szabo has a ticket to Branokas, I am told."


class Draw(NamedTuple):
    """What an example is made from: stream `number` of `source`, and a seed."""

    source: SourceConfig
    number: int
    seed: tuple[int, ...]


class _Tokenizing(NamedTuple):
    """A backbone without its weights."""

    tokenizer: Tokenizer
    end_ids: tuple[int, ...]


class Mixture:
    """`phase.streams` examples, each built when it is needed. Phases differ by `salt`."""

    def __init__(
        self,
        config: AssociativeTrainingConfig,
        phase: AssociativePhase,
        salt: int,
        backbone: Backbone,
        sources: Sources,
    ) -> None:
        import grain  # On use, since worker processes have no need of it.

        self.config, self.phase, self.backbone, self.sources = config, phase, backbone, sources
        seed = (config.data.seed, salt)

        def part(source: SourceConfig) -> Any:
            numbers = grain.MapDataset.range(phase.streams)
            if source.name != "synthetic":
                numbers = grain.MapDataset.range(len(self.streams(source))).shuffle(_seed(*seed))
            # By its index in its source, so that a changed mixture can use the features it has.
            return numbers.repeat().map_with_index(lambda at, n: Draw(source, n, (*seed, at)))

        chosen = config.data.sources
        mixed = grain.MapDataset.mix(list(map(part, chosen)), [each.weight for each in chosen])
        self._draws = mixed[: phase.streams]
        self._epochs = grain.MapDataset.source(self._draws).shuffle(_seed(config.seed)).repeat()

    @classmethod
    def of(
        cls, name: str, config: AssociativeTrainingConfig, backbone: Backbone, sources: Sources
    ) -> "Mixture":
        return cls(config, getattr(config, name), 1 + PHASES.index(name), backbone, sources)

    def __iter__(self) -> Iterator[Example]:
        return (self._example(self._draws[index]) for index in range(self.phase.streams))

    def draw(self, position: int) -> Draw:
        """That of a phase's example number `position`.

        One position in `data.reuse` takes a new stream, and the others take those of earlier steps.
        So new ones are needed at an even pace, and a stream stays with one host.
        """
        index, use = divmod(position, self.config.data.reuse)
        return self._epochs[index + use * self.phase.batch]

    def batches(
        self, steps: range, workers: int = 0, load: Callable[[Example], Any] = lambda x: x
    ) -> Generator[Any, None, None]:
        """As `feeding.batches`, with `workers` processes to build the examples."""
        make, ahead = functools.partial(self._example, workers=workers), 2 * self.config.data.reuse
        return feeding.batches(
            make, self.phase.batch, steps, self.draw, load, max(workers, 1), ahead, _EXAMPLES_KEPT
        )

    def streams(self, source: SourceConfig) -> Sequence[Stream]:
        return example_streams(self.phase, self.backbone, self.sources, source)

    def _example(self, draw: Draw, workers: int = 0) -> Example:
        source, number, seed = draw
        stream, backbone = None, self.backbone
        if source.name != "synthetic":
            stream = (streams := self.streams(source))[number]
            if source.name == "squad" and (share := self.config.data.unanswerable):
                other = streams[(number + len(streams) // 2) % len(streams)]
                if other.name != stream.name:
                    stream = blending.with_unanswerable(stream, other, share)
            stream = self.sources.blended(source, stream, seed)
        task = self.config, self.phase, stream, seed
        if not workers:
            return _built(self.sources, backbone, *task)
        pool = feeding.workers(workers)
        return pool.submit(_built_by_worker, backbone.folder, backbone.end_ids, *task).result()


def example_streams(
    phase: StreamPhase, backbone: Backbone, sources: Sources, source: SourceConfig
) -> Sequence[Stream]:
    """One for each example that a source can give. Of most, an example has only the start."""
    if source.name not in (*WHOLE_TEXTS, *_SHORT_TEXTS):
        return sources.datasets[source]
    length, share = sources.config.memory.chunk_tokens, sources.config.data.interleave
    # A generated chunk is about half as long as one of natural text.
    rows, chunks = round(phase.rows * (1 - share / 2)), round(phase.chunks * (1 - share))
    room = StreamPhase(rows=max(rows, 2), chunks=max(chunks, 2))

    def size() -> list[list[Sized]]:
        given = sources.datasets[source]
        if source.name in _SHORT_TEXTS:
            given = [blending.joined(given)]
        whole = tqdm(given, "Reading", unit="stream", leave=False, delay=5)
        return [list(sized(stream, backbone, length)) for stream in whole]

    def divide() -> list[Stream]:
        return [
            Stream(f"{source.name}/{number}", run)
            for number, text in enumerate(sources.once(source, size))
            for run in divided(text, room, length)
            if any(chunk.facts for chunk in run)
        ]

    return sources.once((source, room), divide)


def _built(
    sources: Sources,
    vocabulary: Vocabulary,
    config: AssociativeTrainingConfig,
    phase: StreamPhase,
    stream: Stream | None,
    seed: tuple[int, ...],
) -> Example:
    """Without a stream, one is generated. What its chunks look like varies, as users' text will."""
    if stream is None:
        rng, data, chunks = np.random.default_rng(seed), config.data, phase.chunks
        similar = rng.random() < 0.2
        room = max(config.memory.chunk_tokens // vocabulary.tokenizer.count(_LONG_STATEMENT), 1)
        spec = StreamSpec(
            split="train",
            facts=max(chunks // 4, 1) if similar else 2 * chunks,
            tail=chunks if similar else 0,
            kinds=tuple(rng.permutation(data.kinds).tolist()),
            filler="similar" if similar else "facts",
            facts_per_chunk=min(int(rng.choice([1, 1, 1, 1, 2, 2, 3, 5])), room),
            prose_words=int(rng.choice([0] * 8 + [15, 45])) if sources.prose else 0,
            reverse=data.reverse,
        )
        stream = sources.generated(spec, rng)
    return ExampleBuilder(vocabulary, config.memory, phase, seed).build(stream)


def _built_by_worker(
    folder: Path, end_ids: tuple[int, ...], config: AssociativeTrainingConfig, *task: Any
) -> Example:
    return _built(*_opened(folder, end_ids, config), config, *task)


@functools.lru_cache(1)
def _opened(
    folder: Path, end_ids: tuple[int, ...], config: AssociativeTrainingConfig
) -> tuple[Sources, Vocabulary]:
    return Sources(config, prose_of(config), {}, ""), _Tokenizing(Tokenizer(folder), end_ids)


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
