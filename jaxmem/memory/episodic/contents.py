"""What a state holds, as text."""

import dataclasses
import datetime
import functools
import itertools
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.memory.episodic import matching
from jaxmem.memory.episodic.labels import SPEAKER, TIME, Labels, moments
from jaxmem.memory.episodic.packing import names_of
from jaxmem.memory.episodic.slots import OPENS_TEXT, PARTS, EpisodicState
from jaxmem.text.outline import leans_back

_TURN_SENTENCES = 4  # How far back in a turn its question is looked for.
_DAY = 86400  # Seconds.


@dataclasses.dataclass(frozen=True)
class Episode:
    """A sentence that a state holds.

    Attributes:
        id: Names it to `forget`, for as long as the state holds it. None is used twice.
        score: From `recall`, the chance that this is the one asked about; else None.
        reply_to: From `recall`, what it answers in the turn before, if it is a reply.
    """

    id: int
    text: str
    speaker: str | None = None
    time: str | None = None
    source: str | None = None
    score: float | None = None
    reply_to: str | None = None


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
        asked = None if score is None else self.prompt(place)
        reply_to = None if asked is None else self.text(asked)
        id_, text = int(self.slots.id[place]), self.text(place)
        return Episode(id_, text, speaker, time, source, score, reply_to)

    def prompt(self, place: int) -> int | None:
        """The question in the turn before, or else the sentence there that this one leans on."""
        speakers, leans = self.slots.labels[:, SPEAKER], leans_back(self.text(place))
        earlier = list(itertools.islice(self._backwards(place), 2 * _TURN_SENTENCES))
        if not speakers[place]:
            return next((x for x in earlier[:1] if leans and self.is_question(x)), None)
        turns = [(who, list(run)) for who, run in itertools.groupby(earlier, speakers.__getitem__)]
        if turns and turns[0][0] == speakers[place] and len(turns.pop(0)[1]) > leans:
            return None  # Too far into its own turn.
        if not turns or not turns[0][0]:
            return None
        last, *_ = turn = turns[0][1][:_TURN_SENTENCES]
        return next(filter(self.is_question, turn), last if leans else None)

    def _backwards(self, place: int) -> Iterator[int]:
        while (before := self.before(place)) is not None:
            yield (place := before)

    def is_question(self, place: int) -> bool:
        return self.text(place).endswith(("?", "\uff1f"))

    def before(self, place: int) -> int | None:
        """The episode that was written just before, from the same source, if it is still held."""
        serial, source = self.slots.serial, self.slots.labels[:, 2]
        if place and serial[place - 1] + 1 == serial[place] and source[place - 1] == source[place]:
            return place - 1 - int(self.slots.part[place - 1])
        return None

    def after(self, place: int) -> int | None:
        following = place + self.size(place)
        is_held = following < len(self.slots.serial) and self.before(following) == place
        return following if is_held else None

    def date(self, place: int) -> datetime.date | None:
        return datetime.date.fromordinal(self.days[place]) if self.is_dated[place] else None

    @property
    def days(self) -> Int[np.ndarray, " N"]:
        """The ordinal of each slot's date, where it was written, or 0."""
        return self._times[0]

    @functools.cached_property
    def is_dated(self) -> Bool[np.ndarray, " N"]:
        return self.days > 0

    @functools.cached_property
    def order(self) -> Int[np.ndarray, " N"]:
        """Each slot's place by date, and then by when it was written.

        One without a date takes that of the line above it, or else the latest so far. One
        without an hour follows what was written before it that day.
        """
        seconds, rows = self._times[1], np.arange(len(self.days))
        anchor = np.maximum.accumulate(rows * (self.is_dated | (self.slots.opens == OPENS_TEXT)))
        so_far = np.maximum.accumulate(seconds)
        is_late = ~self.is_dated | ((seconds % _DAY == 0) & (so_far - seconds < _DAY))
        when = np.where(is_late, so_far, seconds)[anchor]
        return np.argsort(np.argsort(when, stable=True)).astype(np.int32)

    def in_order(self, places: Iterable[int]) -> list[int]:
        return sorted(places, key=self.order.__getitem__)

    @functools.cached_property
    def _times(self) -> Int[np.ndarray, "2 N"]:
        """Days as ordinals, and seconds on one clock, on which a time without a zone is UTC."""
        pairs = self.slots.labels[:, TIME:].astype(np.int64) @ [len(self.names), 1]
        _, firsts, inverse = np.unique(pairs, return_index=True, return_inverse=True)
        times = np.zeros((2, len(firsts)), np.int64)
        for at, x in enumerate(moments(np.array(self.names, object)[self.slots.labels[firsts]])):
            if x:
                clock = x.replace(tzinfo=None) - datetime.datetime.min
                times[:, at] = x.toordinal(), (clock - (x.utcoffset() or clock * 0)).total_seconds()
        return times[:, inverse]

    def headings(self, place: int) -> list[int]:
        return [int(each) for each in self._headings[:, place] if each >= 0]

    def text(self, place: int) -> str:
        ids = self.slots.tokens[place : place + PARTS].ravel()[: self.tokens(place)]
        return self._tokenizer.decode(ids).removeprefix(" ")  # Code keeps its indentation.
