"""A data set: streams that are built on demand, with an index of their questions."""

import collections
import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, Self, overload

from jaxmem.data.stream import Chunk, Stream
from jaxmem.errors import InputError

Notes = collections.Counter[str]
"""How many items were skipped or repaired in the files, by cause."""


class Entry(NamedTuple):
    """A stream before it is built. `categories` has the category of each question, by its id."""

    build: Callable[[], Stream]
    categories: Mapping[str, str]


class Loaded(NamedTuple):
    """What a data set's `load` finds; see `Dataset`."""

    entries: Sequence[Entry]
    source: Mapping[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset(Sequence[Stream]):
    """A sequence of streams. Each is built when it is indexed, and is the same every time.

    Attributes:
        notes: How many items were skipped or repaired in the files, by cause.
        source: The files and options that it was made from, as JSON values.
    """

    name: str
    entries: Sequence[Entry] = dataclasses.field(repr=False)
    notes: Mapping[str, int]
    source: Mapping[str, Any]

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Stream: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Stream | Self:
        if isinstance(index, slice):
            return dataclasses.replace(self, entries=self.entries[index])
        return self.entries[index].build()

    @functools.cached_property
    def categories(self) -> dict[str, str]:
        """The task or category of every question, by the `id` of its fact."""
        return {id_: name for entry in self.entries for id_, name in entry.categories.items()}

    def sample(self, limit: int, seed: int = 0) -> Self:
        """Only `limit` questions, drawn from each category in turn, and only their streams.

        A larger sample with the same seed includes a smaller one.
        """
        if limit < 1:
            raise InputError(f"a sample needs at least 1 question, not {limit}")
        groups = collections.defaultdict(list)
        for id_, category in self.categories.items():
            groups[category].append(id_)
        for ids in groups.values():
            random.Random(seed).shuffle(ids)  # Seeded alike, so all lengths get the same stories.
        turns = itertools.zip_longest(*(groups[category] for category in sorted(groups)))
        drawn = (id_ for turn in turns for id_ in turn if id_ is not None)
        chosen = frozenset(itertools.islice(drawn, limit))
        sample = {"limit": limit, "seed": seed, "of": len(self.categories)}
        entries = [
            Entry(functools.partial(_asking_only, entry.build, chosen), kept)
            for entry in self.entries
            if (kept := {id_: name for id_, name in entry.categories.items() if id_ in chosen})
        ]
        return dataclasses.replace(self, entries=entries, source={**self.source, "sample": sample})


@dataclasses.dataclass(frozen=True)
class LazyChunks:
    """Chunks that are made afresh on every pass."""

    make: Callable[[], Iterator[Chunk]]

    def __iter__(self) -> Iterator[Chunk]:
        return self.make()


def _asking_only(build: Callable[[], Stream], ids: Set[str]) -> Stream:
    stream = build()

    def chunks() -> Iterator[Chunk]:
        for chunk in stream.chunks:
            facts = (dataclasses.replace(fact, asked=fact.id in ids) for fact in chunk.facts)
            yield Chunk(chunk.text, tuple(facts))

    return Stream(stream.name, LazyChunks(chunks))
