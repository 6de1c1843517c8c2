"""Ways to vary a stream that keep every fact's evidence in its place."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxmem.data import Chunk, Evidence, Fact, Stream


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


def _moved(chunk: Chunk, places: list[int]) -> Chunk:
    def moved(span: Evidence) -> Evidence:  # One below 0 is before the stream, and stays so.
        return span._replace(chunk=places[span.chunk]) if span.chunk >= 0 else span

    return _with_facts(chunk, lambda fact: {"evidence": tuple(map(moved, fact.evidence))})


def _with_facts(chunk: Chunk, changes: Callable[[Fact], dict[str, Any]]) -> Chunk:
    return Chunk(chunk.text, tuple(dataclasses.replace(x, **changes(x)) for x in chunk.facts))
