"""Builds an `Example` from a stream whose facts know where their evidence stands."""

import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxmem.data.stream import Fact, Stream
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.associative.layout import Layout, Packer, Vocabulary
from jaxmem.memory.associative.readout import Move
from jaxmem.text.tokens import tokenize
from jaxmem.train.associative.examples.arrays import Example, Labels, Probes, Rows
from jaxmem.train.associative.examples.packed_text import PackedText
from jaxmem.train.associative.examples.updates import updates
from jaxmem.train.config import StreamPhase
from jaxmem.train.inputs.sources import OWN, is_teachable

WINDOW = 24  # Holds the longest answer that is trained on, and the position before it.
_WHOLE_PROBE = 64
PASSAGE = 32
LABELS_PER_QUESTION = 8
# An answer in prose, which has no subject, matters more than the words round it, less than a fact.
_PROSE_WORTH = 0.15
# Sums of like sentences are close, so prose stays below the gate at which a slot is replaced.
_SUMMED_PROSE_WORTH = 0.08

Table = TypeVar("Table", Probes, Labels)
_Focus = tuple[tuple[int, int], ...]
_NO_FOCUS = ((0, 0), (0, 0))


class Use(enum.IntEnum):
    """What training makes of a fact, from best to worst."""

    TRAINED = enum.auto()
    NO_ROOM = enum.auto()
    NOT_DRAWN = enum.auto()
    APART = enum.auto()
    LONG_QUESTION = enum.auto()
    LONG_ANSWER = enum.auto()
    NOT_QUOTED = enum.auto()


class _Statement(NamedTuple):
    """A fact, the updates made by the time it is known, and its number in the stream."""

    born: int
    fact: Fact
    number: int


_NO_LABEL = Labels(-1, -1, -1, (0, 0), -1, -1, 0, -1, _NO_FOCUS, _NO_FOCUS)


def blank_example(memory: AssociativeConfig, phase: StreamPhase) -> Example:
    """An example of nothing but padding, for its shapes."""
    return _Tables(memory, phase).example()


class _Tables:
    """An example while it is being filled."""

    def __init__(self, memory: AssociativeConfig, phase: StreamPhase) -> None:
        self.size, self.length = phase.most_questions, memory.chunk_tokens
        # The layers above an inner read need a probe from its first token on.
        self.window = min(self.length, _WHOLE_PROBE) if memory.read_layers else WINDOW
        self.longest = self.window if memory.read_layers else self.length
        self.chunks, self.prompts = Packer(phase.rows, self.length), Packer(phase.rows, self.length)
        self.places = np.full((phase.chunks, self.length), -1, np.int32)
        self.worth = np.zeros(self.chunks.ids.size, np.float32)
        self.revises = np.zeros(self.chunks.ids.size, bool)
        self.topics = np.full(self.chunks.ids.size, -1, np.int32)
        self.facts: list[list[Any]] = []
        self.passages: list[list[Any]] = []
        self.labels: list[Labels] = []

    def example(self) -> Example:
        def probes(rows: list[list[Any]], size: int, window: int) -> Probes:
            return _table(Probes, rows, size, [*[[-1] * window] * 3, 0, -1, -1, 0])

        return Example(
            chunks=Rows(self.chunks.ids, self.chunks.segments),
            places=self.places,
            worth=self.worth,
            revises=self.revises,
            topics=self.topics,
            prompts=Rows(self.prompts.ids, self.prompts.segments),
            facts=probes(self.facts, self.size, self.window),
            passages=probes(self.passages, 1, PASSAGE),
            labels=_table(Labels, self.labels, self.size * LABELS_PER_QUESTION, _NO_LABEL),
        )


class ExampleBuilder(_Tables):
    """Builds one example, from as much of the start of a stream as fits."""

    def __init__(
        self,
        backbone: Vocabulary,
        memory: AssociativeConfig,
        phase: StreamPhase,
        seed: Sequence[int],
    ) -> None:
        super().__init__(memory, phase)
        self.tokenizer, self.layout = backbone.tokenizer, Layout.of(backbone)
        self.rng = np.random.default_rng(seed)
        self.relations = np.full(self.chunks.ids.size, -1, np.int32)
        self.chunker = self.layout.chunker(self.tokenizer, self.length)
        self.sums = memory.sums
        self.written: list[PackedText] = []
        self._uses: dict[int, Use] = {}

    def build(self, stream: Stream) -> Example:
        histories = list(self._write(stream).values())
        self._label(histories)
        self.passages.append(self._passage())
        # Not every question fits, so do not favour the early ones.
        for topic in self.rng.permutation(len(histories)).tolist():
            self._ask_each(histories[topic], topic)
        return self.example()

    def uses(self, stream: Stream) -> list[Use]:
        """What `build` makes of each fact."""
        self.build(stream)
        facts = (fact for update in updates(stream, self.chunker) for fact in update.facts)
        return [
            self._uses.get(number, Use.NO_ROOM) if is_teachable(fact) else Use.NOT_QUOTED
            for number, fact in enumerate(facts)
        ]

    def _write(self, stream: Stream) -> dict[str, list[_Statement]]:
        """Packs the chunks. Returns each question's statements."""
        histories: dict[str, list[_Statement]] = {}
        numbers = itertools.count()
        for tokens, facts in itertools.islice(updates(stream, self.chunker), len(self.places)):
            if (start := self.chunks.add(ids := self.layout.chunk(tokens.ids))) is None:
                break
            self.places[len(self.written), : len(ids)] = start + np.arange(len(ids))
            self.written.append(PackedText(tokens, start + len(self.layout.opener)))
            for fact, number in zip(facts, numbers, strict=False):
                if any(span.chunk < 0 for span in fact.evidence):
                    self._uses[number] = Use.APART
                elif is_teachable(fact):
                    statement = _Statement(len(self.written), fact, number)
                    histories.setdefault(fact.question, []).append(statement)
        return histories

    def _label(self, histories: list[list[_Statement]]) -> None:
        """Marks the chunk tokens that are answers."""
        numbers, in_prose = {"": -1}, _SUMMED_PROSE_WORTH if self.sums else _PROSE_WORTH
        for topic, history in enumerate(histories):
            for index, (_, fact, _) in enumerate(history):
                hops = self._hops(fact)
                for places in hops:
                    worth = 1.0 if fact.subject or OWN in fact.tags else in_prose
                    self.worth[places] = np.maximum(self.worth[places], worth)
                    if self.sums and not fact.subject:  # A read goes on, to see that prose ends.
                        after = self.worth[places[-1] + 1 :][:1]
                        after[:] = np.maximum(after, in_prose)
                if len(hops) == 1:
                    self.topics[hops[0]] = topic
                    # Only the first token has a counterpart in the old value for certain.
                    self.revises[hops[0][0]] = (
                        index > 0 and history[index - 1].fact.answer != fact.answer
                    )
                    self.relations[hops[0]] = numbers.setdefault(fact.relation, len(numbers))

    def _hops(self, fact: Fact) -> list[list[int]]:
        return [self.written[chunk].places(start, end) for chunk, start, end in fact.evidence]

    def _passage(self) -> list[Any]:
        """One chunk's opening, to be predicted from the state before it."""
        chunk = int(self.rng.integers(max(len(self.written), 1)))
        opening = self.places[chunk, : PASSAGE + 1]
        ids = self.chunks.ids.ravel()[opening[opening >= 0]].tolist()
        self.prompts.add(ids[:-1])
        places = range(len(ids) - 1)
        self.labels += [_silent(place) for place in places[1::2]]
        rows = (places, ids[1:], [Move.SILENT] * len(places))
        return [*(_right_aligned(row, PASSAGE) for row in rows), chunk, -1, -1, 0]

    def _ask_each(self, history: list[_Statement], topic: int) -> None:
        """Adds a probe for every statement of one question."""
        earlier = replaces = -1
        for index, (born, fact, in_stream) in enumerate(history):
            hops = self._hops(fact)
            restated = index > 0 and history[index - 1].fact.answer == fact.answer
            replaced = (at - 1 for at, later, _ in history[index:] if later.answer != fact.answer)
            last = next(replaced, len(self.written))
            # A value that its own chunk replaces teaches keys, but no state ever holds it.
            life = (born, -1, -1) if restated or not hops else (born, last, replaces)
            number = len(self.facts)
            label = _NO_LABEL._replace(topic=topic, natural=not fact.subject, earlier=earlier)
            self._uses[in_stream] = self._ask(fact, hops, life if last >= born else None, label)
            if not restated:
                replaces = number if len(self.facts) > number else -1
            earlier = hops[0][0] if len(hops) == 1 else -1

    def _ask(
        self, fact: Fact, hops: list[list[int]], life: tuple[int, int, int] | None, base: Labels
    ) -> Use:
        targets, moves, sources = zip(*self._script(hops), strict=True)
        question = tokenize(self.tokenizer, fact.question)
        prompt = self.layout.prompt(question.ids)
        ids = prompt + list(targets[:-1])
        if len(targets) >= WINDOW:
            return Use.LONG_ANSWER
        if len(ids) > self.longest:
            return Use.LONG_QUESTION
        full = len(self.labels) + len(targets) + 2 > self.size * LABELS_PER_QUESTION
        if full or len(self.facts) == self.size or (start := self.prompts.add(ids)) is None:
            return Use.NO_ROOM
        places = range(start, start + len(ids))
        rows = (_right_aligned(row, self.window) for row in (places, targets, moves))
        if life:
            self.facts.append([*rows, *life, not fact.subject])

        # The second of these stands just before the answer, where the read-out looks back to.
        for place in (self.rng.choice(places[: len(prompt) - 1]), places[len(prompt) - 2]):
            self.labels.append(_silent(int(place)))
        asking = PackedText(question, start + len(self.layout.opener))
        foci = self._foci(fact, asking, hops, answer_place=places[len(prompt) - 1] + 1)
        stated, asked = next(foci)
        for place, move, source in zip(places[len(prompt) - 1 :], moves, sources, strict=True):
            self.labels.append(
                self._copying(base, source, hops)._replace(
                    place=place,
                    move=move,
                    stated_focus=stated if move == Move.COPY else _NO_FOCUS,
                    asked_focus=asked,
                )
            )
            base = base._replace(earlier=-1)
            if move == Move.HOP:
                stated, asked = next(foci)
        return Use.TRAINED

    def _foci(
        self, fact: Fact, asking: PackedText, hops: list[list[int]], answer_place: int
    ) -> Iterator[tuple[_Focus, _Focus]]:
        """For each hop, what its statement and the question should attend to."""
        subject, asked = fact.subject, asking.mention(fact.subject)
        if not hops:
            yield _NO_FOCUS, self._columns(asked, [])
        for (chunk, start, end), places in zip(fact.evidence, hops, strict=True):
            stating, stated_words, asked_words = self.written[chunk], [], []
            answer = stating.text[start:end]
            if subject:
                besides = f"{fact.subject} {subject} {answer}"
                stated_words = stating.phrase_shared_with(asking.text, besides, near=start)
                asked_words = asking.phrase_shared_with(stating.text, besides)
            stated = self._columns(stating.mention(subject, before=start), stated_words)
            yield stated, self._columns(asked, asked_words)
            # The next subject is the bridge, which the answer has just said.
            subject, asked = answer, list(range(answer_place, answer_place + len(places)))
            answer_place += len(places) + len(self.layout.hop)

    def _copying(self, label: Labels, source: int, hops: list[list[int]]) -> Labels:
        """`label` with what is known of the token to copy, which may answer another question."""
        if source < 0:
            return label
        answer = next(places for places in hops if source in places)
        return label._replace(
            source=source,
            span=(answer[0], answer[-1] + 1),
            topic=int(self.topics[source]) if self.topics[source] >= 0 else label.topic,
            relation=int(self.relations[source]),
        )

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

    def _columns(self, *spans: list[int]) -> _Focus:
        return tuple((s[0] % self.length, s[-1] % self.length + 1) if s else (0, 0) for s in spans)


def _silent(place: int) -> Labels:
    return _NO_LABEL._replace(place=place, move=Move.SILENT)


def _right_aligned(values: Sequence[int], width: int) -> list[int]:
    return ([-1] * width + list(values))[-width:]


def _table(
    cls: type[Table], rows: Sequence[Sequence[Any]], size: int, blank: Sequence[Any]
) -> Table:
    padded = [*rows[:size], *[blank] * (size - len(rows))]
    return cls(*(np.array(column, np.int32) for column in zip(*padded, strict=True)))
