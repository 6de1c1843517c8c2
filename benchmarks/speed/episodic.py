"""Writing, recall and asking with the shipped episodic memory. It needs `--real`."""

import itertools
from collections.abc import Iterator

from benchmarks.speed.bench import Bench
from benchmarks.speed.harness import Work
from jaxmem import Memory
from jaxmem.data import StreamSpec, generate_stream

SENTENCES, TOKENS = 16_000, 4000


def works(bench: Bench) -> Iterator[Work]:
    if not bench.real:
        return
    memory = Memory.load("episodic", dtype=bench.dtype)
    stream = generate_stream(StreamSpec(facts=32, tail=bench.scaled(SENTENCES)), 1)
    state = memory.feed(memory.empty(), [chunk.text for chunk in stream.chunks])
    asked = itertools.cycle(fact.question for chunk in stream.chunks for fact in chunk.facts)
    text = bench.text(tokens := bench.scaled(TOKENS))
    for name, run in {
        f"writing {tokens:,} tokens": lambda: memory.write(state, text),
        "writing a sentence": lambda: memory.write(state, "The audit is on 14 March."),
        "recall": lambda: memory.recall(state, next(asked)),
        "asking": lambda: memory.ask(state, next(asked)),
    }.items():
        yield Work(f"episodic, {name}", {"jaxmem": run})
