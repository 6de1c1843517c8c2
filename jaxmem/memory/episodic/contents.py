"""What a state holds, as text."""

import dataclasses
import functools

import jax
import numpy as np

from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.memory.episodic import matching
from jaxmem.memory.episodic.labels import Labels
from jaxmem.memory.episodic.packing import names_of
from jaxmem.memory.episodic.slots import PARTS, EpisodicState


@dataclasses.dataclass(frozen=True)
class Episode:
    """A sentence that a state holds.

    Attributes:
        id: Names it to `forget`, for as long as the state holds it. None is used twice.
        score: From `recall`, the chance that this is the one asked about if any is; else None.
    """

    id: int
    text: str
    speaker: str | None = None
    time: str | None = None
    source: str | None = None
    score: float | None = None


class Contents:
    """A state on the host. An episode's *place* is the row of its first slot."""

    def __init__(self, state: EpisodicState, tokenizer: Tokenizer) -> None:
        self.on_device, self.slots = state.slots, jax.device_get(state.slots)
        self.names, self._tokenizer = names_of(state), tokenizer
        self._headings = matching.headings(self.slots)

    @functools.cached_property
    def places(self) -> list[int]:
        return np.flatnonzero((self.slots.serial > 0) & (self.slots.part == 0)).tolist()

    def size(self, place: int) -> int:
        """How many slots the episode has."""
        episodes = self.slots.serial[place : place + PARTS] - self.slots.part[place : place + PARTS]
        return int(np.sum(episodes == episodes[0]))

    def tokens(self, place: int) -> int:
        return int(self.slots.length[place : place + self.size(place)].sum())

    def labels(self, place: int) -> Labels:
        speaker, time, source = (self.names[number] for number in self.slots.labels[place])
        return speaker, time, source

    def episode(self, place: int, score: float | None = None) -> Episode:
        speaker, time, source = (name or None for name in self.labels(place))
        return Episode(int(self.slots.id[place]), self.text(place), speaker, time, source, score)

    def before(self, place: int) -> int | None:
        """The episode that was written just before, from the same source, if it is still held."""
        serial, source = self.slots.serial, self.slots.labels[:, 2]
        if place and serial[place - 1] + 1 == serial[place] and source[place - 1] == source[place]:
            return place - 1 - int(self.slots.part[place - 1])
        return None

    def headings(self, place: int) -> list[int]:
        return [int(each) for each in self._headings[:, place] if each >= 0]

    def text(self, place: int) -> str:
        ids = self.slots.tokens[place : place + PARTS].ravel()[: self.tokens(place)]
        return self._tokenizer.decode(ids).removeprefix(" ")  # Code keeps its indentation.
