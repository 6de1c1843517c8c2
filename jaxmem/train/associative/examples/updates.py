"""A stream as the updates that a memory makes of it."""

import bisect
import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jaxmem.data.stream import Evidence, Fact, Stream
from jaxmem.text.normalizing import span_in_one_line
from jaxmem.text.tokens import Chunker, Tokens


class Update(NamedTuple):
    """The evidence of `facts` counts updates, not chunks. Below 0, it is before the stream."""

    tokens: Tokens
    facts: tuple[Fact, ...]


class _Cut(NamedTuple):
    """A chunk's text, the number of its first update, and where each of its updates lies in it."""

    text: str
    first: int
    starts: list[int]
    ends: list[int]


def updates(stream: Stream, chunker: Chunker) -> Iterator[Update]:
    """What `Memory.write_chunks` would write. An answer that is cut in two loses its evidence."""
    cuts: list[_Cut] = []
    first = 0
    for chunk in stream.chunks:
        pieces = chunker.pieces(chunk.text)
        ends = [piece.start + len(piece.text) for piece in pieces]
        cuts.append(_Cut(chunk.text, first, [piece.start for piece in pieces], ends))
        facts: list[list[Fact]] = [[] for _ in pieces]
        for fact in chunk.facts:
            evidence = _renumbered(fact.evidence, cuts)
            latest = max((span.chunk - first for span in evidence), default=-1)
            facts[max(latest, -1)].append(dataclasses.replace(fact, evidence=evidence))
        yield from map(Update, pieces, map(tuple, facts))
        first += len(pieces)


def _renumbered(evidence: Iterable[Evidence], cuts: list[_Cut]) -> tuple[Evidence, ...]:
    spans = []
    for chunk, start, end in evidence:
        if not 0 <= chunk < len(cuts):
            spans.append(Evidence(-1, start, end))
            continue
        text, first, starts, ends = cuts[chunk]
        start, end = span_in_one_line(text, start, end)
        piece = bisect.bisect_right(starts, start) - 1
        if not start < end <= ends[piece]:
            return ()
        spans.append(Evidence(first + piece, start - starts[piece], end - starts[piece]))
    return tuple(spans)
