"""A stream as fixed-shape arrays: its packed chunks, its questions and what to teach about them.

Axes: R rows of T tokens, N chunks, F questions with windows of W positions, Q lessons. A *place* is
an index into flattened rows, and -1 stands for none.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxmem.backbone import Backbone
from jaxmem.data.stream import Evidence, Fact, Stream
from jaxmem.memory.config import MemoryConfig
from jaxmem.memory.layout import Layout, Packer, spaced
from jaxmem.memory.readout import Move
from jaxmem.train.config import PhaseConfig

_WINDOW = 24  # Holds the longest answer that is trained on, and the position before it.
_PASSAGE = 32
_LESSONS_PER_QUESTION = 9
_CLOZE_WORTH = 0.3  # A name in prose matters more than the words round it, and less than a fact.

Table = TypeVar("Table", "Probes", "Lessons")


class Rows(NamedTuple):
    ids: Int[np.ndarray, "R T"]
    segments: Int[np.ndarray, "R T"]


class Probes(NamedTuple):
    """Sequences to score against a state, by the last W positions of each."""

    places: Int[np.ndarray, "F W"]
    targets: Int[np.ndarray, "F W"]  # The next token where it is scored, or -1.
    moves: Int[np.ndarray, "F W"]
    born: Int[np.ndarray, " F"]  # After how many updates its answer can first be known.
    last: Int[np.ndarray, " F"]  # After how many updates it is last true; -1 if it has no anchor.


class Lessons(NamedTuple):
    """Positions of the probes at which the right move and key are known."""

    place: Int[np.ndarray, " Q"]
    move: Int[np.ndarray, " Q"]
    source: Int[np.ndarray, " Q"]  # The place of the chunk token to copy.
    topic: Int[np.ndarray, " Q"]  # Numbers the different questions.
    earlier: Int[np.ndarray, " Q"]  # The token that `source` should replace in the state.


class Episode(NamedTuple):
    chunks: Rows
    places: Int[np.ndarray, "N T"]
    worth: Float[np.ndarray, " R*T"]
    topics: Int[np.ndarray, " R*T"]  # Which question each chunk token answers.
    prompts: Rows
    facts: Probes
    passages: Probes
    lessons: Lessons


class _Written(NamedTuple):
    """Where a chunk's tokens lie in the rows, and in its text."""

    start: int
    offsets: list[tuple[int, int]]

    def places_of(self, span: Evidence) -> list[int]:
        covered = (lo < span.end and hi > span.start for lo, hi in self.offsets)
        return [self.start + index for index, inside in enumerate(covered) if inside]


def make_episode(
    stream: Stream,
    backbone: Backbone,
    memory: MemoryConfig,
    phase: PhaseConfig,
    seed: Sequence[int],
) -> Episode:
    """As much of the start of `stream` as fits. Its chunks' words must be one space apart."""
    return _Builder(backbone, memory, phase, np.random.default_rng(seed)).build(stream)


def has_anchor(facts: Probes) -> Bool[np.ndarray, " F"]:
    """The facts that GMR can sample: first statements that outlive at least one update."""
    return facts.last > facts.born


class _Builder:
    def __init__(
        self, backbone: Backbone, memory: MemoryConfig, phase: PhaseConfig, rng: np.random.Generator
    ):
        self.tokenizer, self.layout, self.rng = backbone.tokenizer, Layout.of(backbone), rng
        self.size, self.length = phase.chunks, memory.chunk_tokens
        # The layers above an inner read need a probe from its first token on.
        self.window = self.length if memory.read_layers else _WINDOW
        self.chunks, self.prompts = Packer(phase.rows, self.length), Packer(phase.rows, self.length)
        self.places = np.full((self.size, self.length), -1, np.int32)
        self.worth = np.zeros(self.chunks.ids.size, np.float32)
        self.topics = np.full(self.chunks.ids.size, -1, np.int32)
        self.written: dict[int, _Written] = {}
        self.topic_numbers: dict[str, int] = {}
        self.facts: list[list[Any]] = []
        self.lessons: list[tuple[int, ...]] = []

    def build(self, stream: Stream) -> Episode:
        facts = self._write(stream)
        passage = self._passage()
        statements: dict[str, list[tuple[int, Fact]]] = {}
        for born, fact in facts:
            statements.setdefault(fact.question, []).append((born, fact))
        # Not every question fits, so do not favour the early ones.
        histories = list(statements.values())
        for index in self.rng.permutation(len(histories)):
            self._ask_each(histories[index])
        blank = np.full(self.window, -1)
        return Episode(
            chunks=Rows(self.chunks.ids, self.chunks.segments),
            places=self.places,
            worth=self.worth,
            topics=self.topics,
            prompts=Rows(self.prompts.ids, self.prompts.segments),
            facts=_table(Probes, self.facts, self.size, [blank, blank, blank, 0, -1]),
            passages=_table(Probes, [passage], 1, passage),
            lessons=_table(Lessons, self.lessons, self.size * _LESSONS_PER_QUESTION, [-1] * 5),
        )

    def _write(self, stream: Stream) -> list[tuple[int, Fact]]:
        """Packs the chunks, and returns their facts with the number of updates so far."""
        facts, opener = [], self.layout.opener
        for number, chunk in enumerate(itertools.islice(stream.chunks, 2 * self.size)):
            [(ids, offsets)] = self.tokenizer.encode_with_offsets([f" {chunk.text}"])
            if len(opener + ids) > self.length:
                continue
            if len(self.written) == self.size or (start := self.chunks.add(opener + ids)) is None:
                break
            self.places[len(self.written), : len(opener + ids)] = start + np.arange(
                len(opener + ids)
            )
            spans = [(lo - 1, hi - 1) for lo, hi in offsets]
            self.written[number] = _Written(start + len(opener), spans)
            facts += [
                (len(self.written), fact)
                for fact in chunk.facts
                if all(span.chunk in self.written for span in fact.evidence)
            ]
        return facts

    def _passage(self) -> list[Any]:
        """One chunk's opening, to be predicted from the state before it."""
        chunk = int(self.rng.integers(max(len(self.written), 1)))
        places = self.places[chunk, : _PASSAGE + 1]
        ids = self.chunks.ids.ravel()[places[places >= 0]].tolist()
        start = self.prompts.add(ids[:-1])
        assert start is not None, "the rows are still empty"
        places = list(range(start, start + len(ids) - 1))
        self.lessons += [(place, Move.SILENT, -1, -1, -1) for place in places[1::2]]
        silent = [Move.SILENT] * len(places)
        return [*(_right_aligned(row, _PASSAGE) for row in (places, ids[1:], silent)), chunk, -1]

    def _ask_each(self, history: list[tuple[int, Fact]]) -> None:
        """Adds a probe for every statement of one question."""
        topic = self.topic_numbers.setdefault(history[0][1].question, len(self.topic_numbers))
        earlier = -1
        for index, (born, fact) in enumerate(history):
            hops = [self.written[span.chunk].places_of(span) for span in fact.evidence]
            for places in hops:
                worth = _CLOZE_WORTH if fact.kind == "cloze" else 1.0
                self.worth[places] = np.maximum(self.worth[places], worth)
            if len(hops) == 1:
                self.topics[hops[0]] = topic
            restated = index > 0 and history[index - 1][1].answer == fact.answer
            replaced = (at - 1 for at, later in history[index:] if later.answer != fact.answer)
            last = -1 if restated or not hops else next(replaced, len(self.written))
            self._ask(fact.question, hops, born, last, topic, earlier)
            earlier = hops[0][0] if len(hops) == 1 else -1

    def _ask(
        self, question: str, hops: list[list[int]], born: int, last: int, topic: int, earlier: int
    ) -> None:
        targets, moves, sources = zip(*self._script(hops), strict=True)
        prompt = self.layout.opener + self.tokenizer.encode(spaced(question)) + self.layout.cue
        ids = prompt + list(targets[:-1])
        full = len(self.lessons) + len(targets) + 2 > self.size * _LESSONS_PER_QUESTION
        if full or len(self.facts) == self.size or len(targets) >= _WINDOW:
            return
        if (start := self.prompts.add(ids)) is None:
            return
        places = range(start, start + len(ids))
        rows = (_right_aligned(row, self.window) for row in (places, targets, moves))
        self.facts.append([*rows, born, last])
        # The second of these stands just before the answer, where the read-out looks back to.
        for place in (self.rng.choice(places[: len(prompt) - 1]), places[len(prompt) - 2]):
            self.lessons.append((place, Move.SILENT, -1, -1, -1))
        for step, place in enumerate(places[len(prompt) - 1 :]):
            self.lessons.append((place, moves[step], sources[step], topic, -1 if step else earlier))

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


def _right_aligned(values: Sequence[int], width: int) -> list[int]:
    return ([-1] * width + list(values))[-width:]


def _table(
    cls: type[Table], rows: Sequence[Sequence[Any]], size: int, blank: Sequence[Any]
) -> Table:
    padded = [*rows[:size], *[blank] * (size - len(rows))]
    return cls(*(np.array(column, np.int32) for column in zip(*padded, strict=True)))
