"""The scores on a memory's card: STRATA under several conditions, and perplexity on a book.

usage: python -m benchmarks.quality.memory_card --memory=MEMORY --book=FILE --out=DIR

Finished measures are kept in DIR, so a stopped run goes on.
"""

import dataclasses
import functools
import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import app, flags

from jaxmem.data import Chunk, Fact, Stream, StreamSpec, generate_stream, read_prose, split_text
from jaxmem.evaluate import MemoryReader, run_strata
from jaxmem.memory import Memory
from jaxmem.memory.associative import reading
from jaxmem.report.tables import Table, percent
from jaxmem.text.tokens import tokenize
from jaxmem.train.likelihood import token_log_likelihood

MEMORY = flags.DEFINE_string("memory", "smollm2-135m", "A name or a folder.")
BOOK = flags.DEFINE_string("book", None, "A book that it never trained on.", required=True)
OUT = flags.DEFINE_string("out", None, "The folder for the runs.", required=True)
SPLIT = flags.DEFINE_enum("split", "test", ["test", "validation"], "Tune on validation only.")

FACTS = 300
PASSAGES, PASSAGE_TOKENS = 64, 64


def measures(memory: Memory, prose: Sequence[str], out: Path) -> Iterator[list[str]]:
    def strata(name: str, age: int = 0, only: str = "", **settings: Any) -> dict[str, Any]:
        spec = StreamSpec(SPLIT.value, FACTS, tail=age, kinds=("once",))
        spec = dataclasses.replace(spec, **settings)
        stream, source = generate_stream(spec, 0, prose), {"spec": dataclasses.asdict(spec)}
        streams = [asking_only(stream, only) if only else stream]
        return run_strata(MemoryReader(memory), streams, out / name, ages=[age], source=source)

    # Retention counts only the facts that were learnt, so it needs more of them.
    once = strata("once", 1000, facts=FACTS + 100)
    yield row("Initial accuracy", once["ages"][0])
    first = strata("answer_first", only="answer_first", facts=2 * FACTS + 80)
    yield row("... answer before the subject", first["ages"][0])
    yield row("... held-out relations", strata("new", relations="new")["ages"][0])
    yield row("Retention at age 1000", once["ages"][1], "retention")
    padded = strata("prose", 1000, facts=FACTS + 130, prose_words=50)
    yield row("... with book prose in every chunk", padded["ages"][1], "retention")
    yield row("Initial accuracy after 10,000 chunks", strata("late", lead=10_000)["ages"][0])
    cloze = strata("cloze", 16, "cloze", facts=2 * FACTS, kinds=("cloze", "once"))
    yield row("A blank in unseen prose, age 16", cloze["ages"][1])
    updated = strata("updated", 64, kinds=("updated",))["ages"][1]
    yield row("Changed facts at age 64: new value", updated)
    yield row("... old value", updated, "stale_rate")
    yield row("Two-hop facts at age 16", strata("two_hop", 16, kinds=("multi_hop",))["ages"][1])
    absent = strata("absent", kinds=("absent",))
    yield row("Never written: says unknown", absent["kinds"]["absent"]["ages"][0])
    yield perplexity(memory, prose)


def asking_only(stream: Stream, kind_or_tag: str) -> Stream:
    """The same text, in which the other facts only compete."""

    def narrowed(fact: Fact) -> Fact:
        return dataclasses.replace(
            fact, asked=fact.asked and kind_or_tag in (fact.kind, *fact.tags)
        )

    chunks = [Chunk(chunk.text, tuple(map(narrowed, chunk.facts))) for chunk in stream.chunks]
    return Stream(stream.name, chunks)


def row(name: str, scores: dict[str, Any], score: str = "accuracy") -> list[str]:
    count = scores[{"retention": "n_learnt", "stale_rate": "n_updated"}.get(score, "n")]
    shown = percent(scores[score], scores[f"{score}_interval"])
    return [name, shown, str(count), percent(scores["occupancy"])]


def perplexity(memory: Memory, prose: Sequence[str]) -> list[str]:
    """Each passage is predicted without text before it, and with or without their state."""
    tokenizer, decoder = memory.backbone.tokenizer, memory.backbone.decoder
    text = " ".join(prose[len(prose) // 2 :])
    passages = split_text(text, tokenizer.count, PASSAGE_TOKENS, PASSAGE_TOKENS)[:PASSAGES]

    @functools.partial(jax.jit, static_argnames="on")
    def log_likelihood(decoder: Any, network: Any, state: Any, ids: Any, on: bool) -> jax.Array:
        inputs, mask = ids[:, :-1].clip(min=0), ids[:, :-1] >= 0
        if on:
            states = jax.tree.map(lambda array: array[None], state)
            hidden, _ = reading.forward(decoder, network, memory.rule, states, inputs, mask)
        else:
            hidden = decoder.final_norm(decoder.run(decoder.embed(inputs), mask)[0])
        return token_log_likelihood(hidden, decoder.head_weights, ids[:, 1:]).sum()

    state, tokens, totals = memory.empty(), 0, np.zeros(2)
    for passage in passages:
        ids = tokenizer.encode("\n") + tokenize(tokenizer, passage).ids[:PASSAGE_TOKENS]
        padded = np.array([ids + [-1] * (PASSAGE_TOKENS + 1 - len(ids))])
        totals += [log_likelihood(decoder, memory.network, state, padded, on) for on in (1, 0)]
        state, tokens = memory.write_chunks(state, [passage]), tokens + len(ids) - 1
    on, off = (math.exp(-total / tokens) for total in totals)
    shown = f"{on:.2f} against {off:.2f} ({on / off - 1:+.2%})"
    return [
        "Perplexity, on against off",
        shown,
        f"{tokens} tokens",
        percent(memory.occupancy(state)),
    ]


def main(_: Sequence[str]) -> None:
    rows = []
    for cells in measures(Memory.load(MEMORY.value), read_prose(BOOK.value), Path(OUT.value)):
        print(*cells, file=sys.stderr)
        rows.append(cells)
    print(Table(["Measure", "Score (95% interval)", "n", "Occupancy"], rows))


if __name__ == "__main__":
    app.run(main)
