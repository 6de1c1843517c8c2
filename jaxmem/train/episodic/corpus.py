"""The sources of a run: numbered streams, of which some are held out for calibration."""

import dataclasses
import functools
import logging

import numpy as np

from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.data import Stream, StreamSpec, generate_stream
from jaxmem.data.synthetic.everyday.stream import everyday_stream
from jaxmem.errors import InputError
from jaxmem.memory.episodic.writing import Entry, entries
from jaxmem.train.config import SourceConfig
from jaxmem.train.episodic.questions import Annotated, annotated
from jaxmem.train.inputs.sources import GENERATED, Sources

logger = logging.getLogger(__name__)

_HELD_OUT_EVERY = 20
DRAWS_A_STREAM = 12  # From a generated one.
_GENERATED_FACTS = 40
_FROM_STORIES = 0.6


class Corpus:
    """Draw number `n` of a source is always the same stream, and comes round again late."""

    def __init__(self, sources: Sources, tokenizer: Tokenizer) -> None:
        self._sources, self._tokenizer, self._data = sources, tokenizer, sources.config.data
        self.sources = self._data.sources
        self.annotated = functools.lru_cache(maxsize=4096)(self._annotated)
        self._numbers = functools.cache(self._shuffled)

    def schedule(self, count: int, salt: int) -> list[tuple[SourceConfig, int]]:
        """The source of each of `count` rows, and how many rows that source has had before."""
        weights = np.array([source.weight for source in self.sources])
        had, rows = np.zeros(len(weights), int), []
        for row in range(count):
            chosen = int(np.argmax((row + 1) * weights / weights.sum() - had))
            rows.append((self.sources[chosen], int(had[chosen]) + salt))
            had[chosen] += 1
        return rows

    def drawn(self, source: SourceConfig, draw: int, held_out: bool = False) -> tuple[int, int]:
        """A stream's number, and how often it has been drawn before."""
        if source.name in GENERATED:
            number, visit = divmod(draw, DRAWS_A_STREAM)
            return 2 * number + held_out, visit
        numbers = self._numbers(source, held_out)
        return numbers[draw % len(numbers)], draw // len(numbers)

    def holds_out(self, source: SourceConfig) -> bool:
        return source.name in GENERATED or bool(self._numbers(source, True))

    def prose(self, rng: np.random.Generator, sentences: int) -> list[Entry]:
        """A stretch of text that nothing is asked about.

        Most is from stories, if the run has any: on one book, worth learns only that book's style.
        """
        stories = [source for source in self.sources if source.name == "fairytaleqa"]
        if stories and rng.random() < _FROM_STORIES:
            number, _ = self.drawn(stories[0], int(rng.integers(2**20)))
            told = self.annotated(stories[0], number).entries
            return told[(start := int(rng.integers(len(told)))) : start + sentences]
        start = int(rng.integers(max(len(self._sources.prose), 1)))
        stretch = " ".join(self._sources.prose[start : start + sentences])
        return list(entries(self._tokenizer, stretch))

    def report_coverage(self) -> None:
        for source in (each for each in self.sources if each.name == "file"):
            all_ = [self.annotated(source, n) for n in range(len(self._sources.datasets[source]))]
            usable, unquoted = sum(len(x.questions) for x in all_), sum(x.unquoted for x in all_)
            if not usable:
                raise InputError(f"no sentence of {source.path} has the answer to its questions")
            logger.log(
                logging.WARNING if unquoted else logging.INFO,
                "%s: %d facts can be trained on, and %d cannot: no sentence has their answer.",
                *(source.path, usable, unquoted),
            )

    def _shuffled(self, source: SourceConfig, held_out: bool) -> list[int]:
        """A user's own file is trained on whole."""
        numbers = np.arange(len(self._sources.datasets[source]))
        is_held = ((numbers + 1) % _HELD_OUT_EVERY == 0) & (source.name != "file")
        rng = np.random.default_rng(self._data.seed)
        return rng.permutation(numbers[is_held == held_out]).tolist()

    def _annotated(self, source: SourceConfig, number: int) -> Annotated:
        if source.name in GENERATED:
            stream = self._generated(source.name, number)
        else:
            given = self._sources.datasets[source][number]
            stream = self._sources.blended(source, given, (self._data.seed, number))
        found = annotated(stream, self._tokenizer, first_mentions=source.name == "squad")
        np.random.default_rng([self._data.seed, number]).shuffle(found.questions)
        return found

    def _generated(self, name: str, number: int) -> Stream:
        rng = np.random.default_rng([self._data.seed, number])
        split, seed = "validation" if number % 2 else "train", int(rng.integers(2**31))
        if name == "everyday":
            return everyday_stream(split, seed)
        spec = StreamSpec(
            split, _GENERATED_FACTS, kinds=self._data.kinds, reverse=self._data.reverse
        )
        if rng.random() < 0.3:
            spec = dataclasses.replace(spec, facts=DRAWS_A_STREAM, tail=40, filler="similar")
        spec = dataclasses.replace(spec, plain=bool(rng.random() < self._data.plain))
        return generate_stream(spec, seed, self._sources.prose)
