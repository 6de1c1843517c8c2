"""The sources of a run: numbered streams, of which some are held out for calibration."""

import dataclasses
import functools
import logging

import numpy as np

from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.data import Stream, StreamSpec, generate_stream
from jaxmem.data.synthetic import marked_chats
from jaxmem.data.synthetic.everyday.stream import everyday_stream
from jaxmem.errors import InputError
from jaxmem.memory.episodic.writing import Entry, entries
from jaxmem.train.config import SourceConfig
from jaxmem.train.episodic.questions import Annotated, annotated, stretch
from jaxmem.train.inputs.sources import GENERATED, Sources

logger = logging.getLogger(__name__)

_HELD_OUT_EVERY = 20
DRAWS_A_STREAM = 30  # From a generated one.
_GENERATED_FACTS = 40
_FROM_STORIES = 0.6
_STREAMS_ENCODED = 330
# Encoding a sentence costs a tenth of what training on it does, so a long text comes in stretches.
_LONG_TEXTS, _STRETCH, _DRAWS_A_STRETCH = ("squad", "fairytaleqa"), 32, 20


class Corpus:
    """Draw number `n` of a source is always the same stream, and comes round again late."""

    def __init__(self, sources: Sources, tokenizer: Tokenizer) -> None:
        self._sources, self._tokenizer, self._data = sources, tokenizer, sources.config.data
        self.sources = self._data.sources
        self.annotated = functools.lru_cache(maxsize=4096)(self._annotated)
        self._numbers = functools.cache(self._shuffled)
        self._in_stretches = _LONG_TEXTS if sources.config.memory.encoder else ()
        self._whole = functools.lru_cache(maxsize=1024)(self._whole_stream)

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
        visit, which = divmod(draw, len(numbers))
        if source.name in self._in_stretches and not held_out:
            part, visit = divmod(visit, _DRAWS_A_STRETCH)
            return numbers[which] + (1 + part) * len(self._sources.datasets[source]), visit
        return numbers[which], visit

    def any_draw(self, source: SourceConfig, rng: np.random.Generator, most: int = 2**30) -> int:
        """With an encoder, one of the first few hundred streams, whose vectors are kept."""
        draw = int(rng.integers(most))
        if not self._in_stretches:
            return draw
        return draw % (_STREAMS_ENCODED * (DRAWS_A_STREAM if source.name in GENERATED else 1))

    def holds_out(self, source: SourceConfig) -> bool:
        return source.name in GENERATED or bool(self._numbers(source, True))

    def prose(self, rng: np.random.Generator, sentences: int) -> list[Entry]:
        """A stretch of text that nothing is asked about.

        Most is from stories, if the run has any: on one book, worth learns only that book's style.
        """
        stories = [source for source in self.sources if source.name == "fairytaleqa"]
        if stories and rng.random() < _FROM_STORIES:
            number, _ = self.drawn(stories[0], self.any_draw(stories[0], rng, 2**20))
            told = self.annotated(stories[0], number).entries
            return told[(start := int(rng.integers(len(told)))) : start + sentences]
        start = int(rng.integers(max(len(self._sources.prose), 1)))
        text = " ".join(self._sources.prose[start : start + sentences])
        return list(entries(self._tokenizer, text))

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
        """Numbers past a data set's last stand for stretches of its streams."""
        if source.name in GENERATED or number < (count := len(self._sources.datasets[source])):
            return self._whole(source, number)
        whole = self._whole(source, number % count)
        rng = np.random.default_rng([self._data.seed, number])
        start = int(rng.integers(max(len(whole.entries) - _STRETCH, 0) + 1))
        return stretch(whole, range(start, start + _STRETCH))

    def _whole_stream(self, source: SourceConfig, number: int) -> Annotated:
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
        if name == "chats":
            return marked_chats.training_stream(split, number // 2)
        spec = StreamSpec(
            split, _GENERATED_FACTS, kinds=self._data.kinds, reverse=self._data.reverse
        )
        if rng.random() < 0.3:
            spec = dataclasses.replace(spec, facts=DRAWS_A_STREAM, tail=40, filler="similar")
        spec = dataclasses.replace(spec, plain=bool(rng.random() < self._data.plain))
        return generate_stream(spec, seed, self._sources.prose)
