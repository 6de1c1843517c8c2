"""Ways to vary a stream that keep every fact's evidence in its place."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxmem.data import Chunk, Evidence, Fact, Stream
from jaxmem.text.words import UNKNOWN, quotation

_REACHES = (0, 40, 200)  # In characters: how far from its evidence an answer is looked for.


def interleaved(first: Stream, second: Stream, share: float, rng: np.random.Generator) -> Stream:
    """All of `first`, with the start of `second` put in at random as `share` of the chunks."""
    own = tuple(first.chunks)
    added = tuple(itertools.islice(second.chunks, round(len(own) * share / (1 - share))))
    is_added = rng.permutation(len(own) + len(added)) >= len(own)
    chunks: dict[int, Chunk] = {}
    for side, part in enumerate((own, added)):
        places = np.flatnonzero(is_added == side).tolist()
        chunks |= {at: _moved(chunk, places) for at, chunk in zip(places, part, strict=True)}
    return Stream(first.name, tuple(chunks[at] for at in sorted(chunks)))


def joined(streams: Iterable[Stream]) -> Stream:
    """One after another. A fact's evidence becomes a mention of its answer nearby, if any."""
    chunks: list[Chunk] = []
    for stream in streams:
        quoted = functools.partial(_quoted, [chunk.text for chunk in stream.chunks])
        own = [_with_facts(chunk, quoted) for chunk in stream.chunks]
        places = list(range(len(chunks), len(chunks) + len(own)))
        chunks += [_moved(chunk, places) for chunk in own]
    return Stream("joined", tuple(chunks))


def with_unanswerable(stream: Stream, other: Stream, share: float) -> Stream:
    """With questions of `other`, as many as `share` of its own, which it cannot answer."""
    own, others = ([fact for x in each.chunks for fact in x.facts] for each in (stream, other))
    *chunks, last = stream.chunks
    spread = others[:: max(round(1 / share), 1)][: round(share * len(own))]
    added = (Fact(fact.question, UNKNOWN, "absent") for fact in spread)
    return Stream(stream.name, (*chunks, Chunk(last.text, (*last.facts, *added))))


def tagged(stream: Stream, tag: str) -> Stream:
    """With that one tag on every fact."""
    chunks = (_with_facts(x, lambda fact: {"tags": (tag,)}) for x in stream.chunks)
    return Stream(stream.name, tuple(chunks))


def with_zeros(stream: Stream, digits: str) -> Stream:
    """`digits` become zeros within numbers, since people's are rounder than random ones."""
    rounded = functools.partial(re.compile(rf"(?:(?<=\d)|(?<=\d[.,]))[{digits}]").sub, "0")

    def changes(fact: Fact) -> dict[str, Any]:
        return {name: rounded(getattr(fact, name)) for name in ("question", "answer", "subject")}

    chunks = (_with_facts(Chunk(rounded(x.text), x.facts), changes) for x in stream.chunks)
    return Stream(stream.name, tuple(chunks))


def _quoted(texts: list[str], fact: Fact) -> dict[str, Any]:
    spans = () if fact.answer in ("yes", "no", UNKNOWN) else fact.evidence[-1:]
    for (at, start, end), reach in itertools.product(spans, _REACHES):
        if found := quotation(fact.answer).search(texts[at], max(start - reach, 0), end + reach):
            return {"evidence": (Evidence(at, *found.span()),)}
    return {"evidence": ()}


def _moved(chunk: Chunk, places: list[int]) -> Chunk:
    def moved(span: Evidence) -> Evidence:  # One below 0 is before the stream, and stays so.
        return span._replace(chunk=places[span.chunk]) if span.chunk >= 0 else span

    return _with_facts(chunk, lambda fact: {"evidence": tuple(map(moved, fact.evidence))})


def _with_facts(chunk: Chunk, changes: Callable[[Fact], dict[str, Any]]) -> Chunk:
    return Chunk(chunk.text, tuple(dataclasses.replace(x, **changes(x)) for x in chunk.facts))
