"""Time for a chunk, and peak memory, as a stream grows tenfold."""

import functools
from collections.abc import Iterator

from benchmarks.speed.bench import Bench, sentences
from benchmarks.speed.harness import Work

MOST_RUNS = 3


def works(bench: Bench) -> Iterator[Work]:
    memory, length = bench.memory, bench.scaled(1000)
    chunks = sentences(10 * length)
    tenths = [chunks[start : start + length] for start in range(0, len(chunks), length)]
    write = functools.partial(memory.write_chunks, memory.empty())
    write(tenths[0])  # Compiles, so that the peak is that of writing.
    short = {"one stream": lambda: write(tenths[0])}
    yield Work(f"Writing {length:,} chunks", short, {}, length, "chunks")

    # The same chunks on both sides, since a short run and a long one would meet different noise.
    rivals = {"one stream": lambda: write(chunks), "ten streams": lambda: [*map(write, tenths)][-1]}
    targets = {"ten streams": 1 / 1.1}
    yield Work(f"Writing {len(chunks):,} chunks", rivals, targets, len(chunks), "chunks")
