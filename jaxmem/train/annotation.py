"""Builds an `Episode` from a stream whose facts know where their evidence stands."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.data.stream import Fact, Stream
from jaxmem.memory.config import MemoryConfig
from jaxmem.memory.layout import Layout, Packer, spaced
from jaxmem.memory.readout import Move
from jaxmem.train.config import PhaseConfig
from jaxmem.train.episodes import Episode, Lessons, Probes, Rows

_WINDOW = 24  # Holds the longest answer that is trained on, and the position before it.
_PASSAGE = 32
_LESSONS_PER_QUESTION = 8
_CLOZE_WORTH = 0.15  # A name in prose matters more than the words round it, and less than a fact.
_ARTICLE = re.compile(r"^(?:the|an?) ", re.IGNORECASE)

Table = TypeVar("Table", Probes, Lessons)


class _Lesson(NamedTuple):
    """One row of `Lessons`."""

    place: int = -1
    move: int = -1
    source: int = -1
    topic: int = -1
    earlier: int = -1
    stated_subject: tuple[int, int] = (0, 0)
    asked_subject: tuple[int, int] = (0, 0)


class _Placed(NamedTuple):
    """A text that has been packed: the place of its first token, and each token's characters."""

    text: str
    start: int
    offsets: list[tuple[int, int]]

    def places(self, start: int, end: int) -> list[int]:
        # The offsets count the space that was put before the text.
        inside = (low <= end and high > start + 1 for low, high in self.offsets)
        return list(itertools.compress(itertools.count(self.start), inside))

    def mention(self, subject: str, before: int = 0) -> list[int]:
        """The last mention that starts before the character `before`, or else the first."""
        name = re.escape(_ARTICLE.sub("", subject))
        found = re.finditer(rf"(?<!\w){name}(?!\w)", self.text, re.IGNORECASE) if name else ()
        spans = [match.span() for match in found]
        earlier = [span for span in spans if span[0] < before]
        return self.places(*(earlier[-1] if earlier else spans[0])) if spans else []


def make_episode(
    stream: Stream,
    backbone: Backbone,
    memory: MemoryConfig,
    phase: PhaseConfig,
    seed: Sequence[int],
) -> Episode:
    """As much of the start of `stream` as fits. Its chunks' words must be one space apart."""
    return _Builder(backbone, memory, phase, np.random.default_rng(seed)).build(stream)


class _Builder:
    def __init__(
        self, backbone: Backbone, memory: MemoryConfig, phase: PhaseConfig, rng: np.random.Generator
    ) -> None:
        self.tokenizer, self.layout, self.rng = backbone.tokenizer, Layout.of(backbone), rng
        self.size, self.length = phase.chunks, memory.chunk_tokens
        # The layers above an inner read need a probe from its first token on.
        self.window = self.length if memory.read_layers else _WINDOW
        self.chunks, self.prompts = Packer(phase.rows, self.length), Packer(phase.rows, self.length)
        self.places = np.full((self.size, self.length), -1, np.int32)
        self.worth = np.zeros(self.chunks.ids.size, np.float32)
        self.topics = np.full(self.chunks.ids.size, -1, np.int32)
        self.written: dict[int, _Placed] = {}
        self.facts: list[list[Any]] = []
        self.lessons: list[_Lesson] = []

    def build(self, stream: Stream) -> Episode:
        histories = list(self._write(stream).values())
        passage = self._passage()
        # Not every question fits, so do not favour the early ones.
        for topic in self.rng.permutation(len(histories)).tolist():
            self._ask_each(histories[topic], topic)
        blank = [-1] * self.window
        return Episode(
            chunks=Rows(self.chunks.ids, self.chunks.segments),
            places=self.places,
            worth=self.worth,
            topics=self.topics,
            prompts=Rows(self.prompts.ids, self.prompts.segments),
            facts=_table(Probes, self.facts, self.size, [blank, blank, blank, 0, -1]),
            passages=_table(Probes, [passage], 1, passage),
            lessons=_table(Lessons, self.lessons, self.size * _LESSONS_PER_QUESTION, _Lesson()),
        )

    def _write(self, stream: Stream) -> dict[str, list[tuple[int, Fact]]]:
        """Packs the chunks. Returns each question's statements, with the updates made by then."""
        histories: dict[str, list[tuple[int, Fact]]] = {}
        for number, chunk in enumerate(itertools.islice(stream.chunks, 2 * self.size)):
            [(words, offsets)] = self.tokenizer.encode_with_offsets([f" {chunk.text}"])
            if len(ids := self.layout.opener + words) > self.length:
                continue
            if len(self.written) == self.size or (start := self.chunks.add(ids)) is None:
                break
            self.places[len(self.written), : len(ids)] = start + np.arange(len(ids))
            self.written[number] = _Placed(chunk.text, start + len(self.layout.opener), offsets)
            for fact in chunk.facts:
                teachable = fact.evidence or fact.kind == "absent"
                if teachable and all(span.chunk in self.written for span in fact.evidence):
                    histories.setdefault(fact.question, []).append((len(self.written), fact))
        return histories

    def _passage(self) -> list[Any]:
        """One chunk's opening, to be predicted from the state before it."""
        chunk = int(self.rng.integers(max(len(self.written), 1)))
        opening = self.places[chunk, : _PASSAGE + 1]
        ids = self.chunks.ids.ravel()[opening[opening >= 0]].tolist()
        self.prompts.add(ids[:-1])
        places = range(len(ids) - 1)
        self.lessons += [_Lesson(place, Move.SILENT) for place in places[1::2]]
        rows = (places, ids[1:], [Move.SILENT] * len(places))
        return [*(_right_aligned(row, _PASSAGE) for row in rows), chunk, -1]

    def _ask_each(self, history: list[tuple[int, Fact]], topic: int) -> None:
        """Adds a probe for every statement of one question."""
        earlier = -1
        for index, (born, fact) in enumerate(history):
            hops = [self.written[chunk].places(start, end) for chunk, start, end in fact.evidence]
            for places in hops:
                worth = _CLOZE_WORTH if fact.kind == "cloze" else 1.0
                self.worth[places] = np.maximum(self.worth[places], worth)
            if len(hops) == 1:
                self.topics[hops[0]] = topic
            restated = index > 0 and history[index - 1][1].answer == fact.answer
            replaced = (at - 1 for at, later in history[index:] if later.answer != fact.answer)
            last = -1 if restated or not hops else next(replaced, len(self.written))
            self._ask(fact, hops, (born, last), _Lesson(topic=topic, earlier=earlier))
            earlier = hops[0][0] if len(hops) == 1 else -1

    def _ask(self, fact: Fact, hops: list[list[int]], life: tuple[int, int], base: _Lesson) -> None:
        targets, moves, sources = zip(*self._script(hops), strict=True)
        question = spaced(fact.question)
        [(words, offsets)] = self.tokenizer.encode_with_offsets([question])
        prompt = self.layout.opener + words + self.layout.cue
        ids = prompt + list(targets[:-1])
        full = len(self.lessons) + len(targets) + 2 > self.size * _LESSONS_PER_QUESTION
        if full or len(self.facts) == self.size or len(targets) >= _WINDOW:
            return
        if (start := self.prompts.add(ids)) is None:
            return
        places = range(start, start + len(ids))
        rows = (_right_aligned(row, self.window) for row in (places, targets, moves))
        self.facts.append([*rows, *life])

        # The second of these stands just before the answer, where the read-out looks back to.
        for place in (self.rng.choice(places[: len(prompt) - 1]), places[len(prompt) - 2]):
            self.lessons.append(_Lesson(int(place), Move.SILENT))
        asking = _Placed(question[1:], start + len(self.layout.opener), offsets)
        asked = asking.mention(fact.subject)
        stated: list[int] = []
        if fact.evidence:
            chunk, answer_start, _ = fact.evidence[0]
            stated = self.written[chunk].mention(fact.subject, before=answer_start)
        for place, move, source in zip(places[len(prompt) - 1 :], moves, sources, strict=True):
            self.lessons.append(
                base._replace(
                    place=place,
                    move=move,
                    source=source,
                    stated_subject=self._columns(stated if move == Move.COPY else []),
                    asked_subject=self._columns(asked),
                )
            )
            base = base._replace(earlier=-1)
            if move == Move.HOP:  # The subject is now the bridge, which the answer has just said.
                asked, stated = list(places[len(prompt) : len(prompt) + len(hops[0])]), []

    def _script(self, hops: list[list[int]]) -> list[tuple[int, Move, int]]:
        """An answer's tokens, each with its move and the place that it is copied from."""

        def spoken(ids: list[int], move: Move) -> list[tuple[int, Move, int]]:
            # The read-out says the first token of a fixed word, and the backbone any others.
            return [(token, Move.SILENT if i else move, -1) for i, token in enumerate(ids)]

        script = [] if hops else spoken(self.layout.unknown, Move.UNKNOWN)
        for hop, places in enumerate(hops):
            script += spoken(self.layout.hop, Move.HOP) if hop else []
            script += [(int(self.chunks.ids.flat[place]), Move.COPY, place) for place in places]
        return script + spoken(self.layout.end, Move.END)

    def _columns(self, places: list[int]) -> tuple[int, int]:
        return (places[0] % self.length, places[-1] % self.length + 1) if places else (0, 0)


def _right_aligned(values: Sequence[int], width: int) -> list[int]:
    return ([-1] * width + list(values))[-width:]


def _table(
    cls: type[Table], rows: Sequence[Sequence[Any]], size: int, blank: Sequence[Any]
) -> Table:
    padded = [*rows[:size], *[blank] * (size - len(rows))]
    return cls(*(np.array(column, np.int32) for column in zip(*padded, strict=True)))
