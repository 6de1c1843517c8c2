"""Time for a chunk, and peak memory, as a stream grows tenfold."""

import functools
from collections.abc import Iterator

from benchmarks.speed.bench import Bench, sentences
from benchmarks.speed.harness import Work

MOST_RUNS = 1
"""The long stream is its own average."""


def works(bench: Bench) -> Iterator[Work]:
    memory, chunks = bench.memory, sentences(bench.scaled(10_000, 10))
    short = chunks[: len(chunks) // 10]
    for texts in (short, chunks):
        write = functools.partial(memory.write_chunks, memory.empty(), texts)
        if texts is short:
            write()  # Compiles, so that the peak is that of writing.
        yield Work(f"Writing {len(texts):,} chunks", {"jaxmem": write}, {}, len(texts), "chunks")
