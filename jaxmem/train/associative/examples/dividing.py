"""Divides long streams among examples, so that training reaches all their facts."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jaxmem.backbone import Backbone
from jaxmem.data.stream import Chunk, Fact, Stream
from jaxmem.memory.associative.layout import Layout, Packer
from jaxmem.text.tokens import tokenize
from jaxmem.train.associative.examples.annotation import (
    LABELS_PER_QUESTION,
    PASSAGE,
    WINDOW,
)
from jaxmem.train.associative.examples.updates import updates
from jaxmem.train.config import StreamPhase
from jaxmem.train.inputs.sources import is_teachable


class Sized(NamedTuple):
    """One update, and what it takes in an example: its tokens, its probes' and their labels."""

    chunk: Chunk
    tokens: int
    probes: list[int]
    labels: int


def sized(stream: Stream, backbone: Backbone, row_tokens: int) -> Iterator[Sized]:
    layout, tokenizer = Layout.of(backbone), backbone.tokenizer
    for tokens, facts in updates(stream, layout.chunker(tokenizer, row_tokens)):
        probes, labels = [], 0
        for fact in filter(is_teachable, facts):
            answer = len(tokenize(tokenizer, fact.answer).ids)
            probe = len(layout.prompt(tokenize(tokenizer, fact.question).ids)) + answer
            if answer + len(layout.end) < WINDOW and probe <= row_tokens:
                probes.append(probe)
                labels += answer + len(layout.end) + 2  # Two are on the question.
        yield Sized(Chunk(tokens.text, facts), len(layout.chunk(tokens.ids)), probes, labels)


def divided(stream: Iterable[Sized], phase: StreamPhase, row_tokens: int) -> Iterator[list[Chunk]]:
    """Runs of updates that each fill an example, with their evidence counted from their start."""
    run: list[Chunk] = []
    room, first = _Room(phase, row_tokens), 0
    for number, update in enumerate(stream):
        if not room.takes(update) and run:
            yield run
            run, room, first = [], _Room(phase, row_tokens), number
            room.takes(update)
        text, facts = update.chunk.text, update.chunk.facts
        run.append(Chunk(text, tuple(_counted_from(first, fact) for fact in facts)))
    yield run


class _Room:
    """What is left of an example, which also holds the opening of one chunk to predict."""

    def __init__(self, phase: StreamPhase, row_tokens: int) -> None:
        self._chunks, self._prompts = Packer(phase.rows, row_tokens), Packer(phase.rows, row_tokens)
        self._prompts.add(range(PASSAGE))
        self._updates, self._questions = phase.chunks, phase.most_questions
        self._labels = phase.most_questions * LABELS_PER_QUESTION - PASSAGE // 2

    def takes(self, update: Sized) -> bool:
        self._updates -= 1
        self._questions -= len(update.probes)
        self._labels -= update.labels
        places = [self._prompts.add(range(probe)) for probe in update.probes]
        places.append(self._chunks.add(range(update.tokens)))
        return None not in places and min(self._updates, self._questions, self._labels) >= 0


def _counted_from(first: int, fact: Fact) -> Fact:
    evidence = tuple(span._replace(chunk=span.chunk - first) for span in fact.evidence)
    return dataclasses.replace(fact, evidence=evidence)
