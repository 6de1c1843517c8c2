"""Retention by age in slots that the stream overflows four times, for memories side by side.

usage: python -m benchmarks.quality.overflow --out=DIR --memories=runs/none,runs/gmr

Writes DIR/overflow.json, with a column for each memory. A stopped run goes on. SQuAD comes from
JAXMEM_DATA.
"""

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from benchmarks import command, record
from jaxmem import ops
from jaxmem.data import Chunk, Dataset, Stream, StreamSpec, generate_stream, open_dataset
from jaxmem.data.datasets.dataset import Entry
from jaxmem.evaluate import MemoryReader, run_strata
from jaxmem.memory import AssociativeMemory

OVERFLOW, ASKED_CHUNKS, AGES = 4, 64, (16, 64, 192)


class AnswersOnly(MemoryReader):
    def log_likelihoods(self, *_: object, **__: object) -> None:
        """None, since the table does not use them and they cost as much as the answers."""


def generated(split: str, count: int) -> Sequence[Stream]:
    spec = StreamSpec(split, ASKED_CHUNKS, tail=AGES[-1], kinds=("once",))
    return [generate_stream(spec, seed) for seed in range(count)]


def squad(split: str, count: int) -> Dataset:
    """Articles end to end, with the questions on a stream's first chunks."""
    articles = open_dataset("squad", split=split)

    def build(number: int) -> Stream:
        chunks = (x for at in range(number, len(articles), count) for x in articles[at].chunks)
        asked = [
            Chunk(x.text, tuple(dataclasses.replace(fact, evidence=()) for fact in x.facts))
            for x in itertools.islice(chunks, ASKED_CHUNKS)
        ]
        tail = (Chunk(x.text) for x in itertools.islice(chunks, AGES[-1]))
        return Stream(f"articles from {number}", (*asked, *tail))

    entries = [Entry(functools.partial(build, n), articles.categories) for n in range(count)]
    return dataclasses.replace(articles, entries=entries)


def measure(
    memory: AssociativeMemory, streams: Sequence[Stream], out: Path
) -> dict[str, record.Figure]:
    tokens = statistics.fmean(
        sum(memory.backbone.count_tokens(chunk.text) for chunk in x.chunks) for x in streams
    )
    size = ops.state_bytes(dataclasses.replace(memory.rule, size=round(tokens / OVERFLOW)))
    small = dataclasses.replace(memory, config=dataclasses.replace(memory.config, state_bytes=size))
    first, *later = run_strata(AnswersOnly(small), streams, out, ages=AGES)["ages"]
    rows = {"Initial accuracy": [first["accuracy"], *first["accuracy_interval"]]}
    for age in later:
        interval = age["retention_interval"]
        rows[f"Retention at age {age['age']}"] = interval and [age["retention"], *interval]
    return {**rows}


def define_flags() -> None:
    flags.DEFINE_list("memories", ["associative"], "Names or folders, of memories with slots.")
    flags.DEFINE_integer("streams", 3, "Of each kind of text.", lower_bound=1)
    flags.DEFINE_enum("split", "test", ["test", "validation"], "Tune on validation only.")
    command.define_dtype()


def run(given: flags.FlagValues, out: Path) -> None:
    texts = {"Generated": generated, "SQuAD": squad}
    figures: dict[str, dict[str, record.Figure]] = {}
    columns = [Path(name).name for name in given.memories]
    for name, column in zip(given.memories, columns, strict=True):
        memory = AssociativeMemory.load(name, dtype=given.dtype)
        for text, make in texts.items():
            rows = measure(memory, make(given.split, given.streams), out / column / text)
            for row, figure in rows.items():
                figures.setdefault(f"{text} / {row}", {})[column] = figure
    record.save(out / "overflow.json", figures=figures)
    print(record.table(figures, dict.fromkeys(columns, ".1%")))


if __name__ == "__main__":
    command.main(define_flags, run)
