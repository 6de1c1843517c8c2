"""Ways to vary a stream that keep every fact's evidence in its place."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

import numpy as np

from jaxmem.data import Chunk, Stream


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
    chunks = (
        Chunk(chunk.text, tuple(dataclasses.replace(fact, tags=(tag,)) for fact in chunk.facts))
        for chunk in stream.chunks
    )
    return Stream(stream.name, tuple(chunks))


def _moved(chunk: Chunk, places: list[int]) -> Chunk:
    """Evidence below 0 is before the stream, and stays so."""
    facts = (
        dataclasses.replace(
            fact,
            evidence=tuple(
                span._replace(chunk=places[span.chunk]) if span.chunk >= 0 else span
                for span in fact.evidence
            ),
        )
        for fact in chunk.facts
    )
    return Chunk(chunk.text, tuple(facts))


def with_zeros(stream: Stream, digits: str) -> Stream:
    """`digits` become zeros within numbers, since people's are rounder than random ones."""
    pattern = re.compile(rf"(?:(?<=\d)|(?<=\d[.,]))[{digits}]")

    def chunks() -> Iterator[Chunk]:
        for chunk in stream.chunks:
            facts = (
                dataclasses.replace(
                    fact,
                    question=pattern.sub("0", fact.question),
                    answer=pattern.sub("0", fact.answer),
                    subject=pattern.sub("0", fact.subject),
                )
                for fact in chunk.facts
            )
            yield Chunk(pattern.sub("0", chunk.text), tuple(facts))

    return Stream(stream.name, tuple(chunks()))
