"""A memory's scores on generated facts, for its card.

usage: python -m benchmarks.quality.card --out=DIR [--memory=MEMORY] [--measures=once,numbers]

Writes DIR/card.json. A stopped run goes on. The measure `small` needs the books in JAXMEM_DATA.
"""

import dataclasses
import functools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from benchmarks import command, record
from jaxmem import Memory
from jaxmem.data import Chunk, Fact, StreamSpec, generate_stream, read_prose
from jaxmem.data.datasets.books import books_of_split
from jaxmem.evaluate import MemoryReader, run_strata
from jaxmem.evaluate.statistics import share_interval

MEASURES = ("once", "updated", "two_hop", "absent", "small", "numbers")
SMALL_BYTES, NUMBER_STATES = 2**16, 4
PEOPLE = ("Mara Voss", "Teo Lind", "Ann Roy", "Ivo Marsh", "Lena Okoro", "Sam Petit", "Noor Aziz")
PEOPLE += ("Hugo Brandt",)
THINGS = ("Kestrel", "Juniper", "Basalt", "Meridian", "Tundra", "Osprey", "Cobalt", "Harbor")


def round_numbers(rng: random.Random) -> Iterator[Chunk]:
    for name in PEOPLE:
        pin = str(rng.randint(1, 9) * 10 ** rng.randint(3, 5))
        yield Chunk(f"{name}'s PIN is {pin}.", (Fact(f"What is {name}'s PIN?", pin),))


def addresses(rng: random.Random) -> Iterator[Chunk]:
    for name in THINGS:
        address = f"10.0.{rng.choice((0, 0, 1, 10))}.{rng.choice((1, 1, 10, 11, 100))}"
        what = f"IP address of the {name} server"
        yield Chunk(f"The {what} is {address}.", (Fact(f"What is the {what}?", address),))


def dates(rng: random.Random) -> Iterator[Chunk]:
    for name in THINGS:
        month, day = (rng.choice(("01", "01", "02", "10", "11")) for _ in range(2))
        date = f"{rng.choice((2000, 2020, 2022, 2024))}-{month}-{day}"
        what = f"deadline of Project {name}"
        yield Chunk(f"The {what} is {date}.", (Fact(f"What is the {what}?", date),))


def invoices(rng: random.Random) -> Iterator[Chunk]:
    for number, name in zip(rng.sample(range(1000, 10000), len(PEOPLE)), PEOPLE, strict=True):
        fact = Fact(f"Who does Invoice {number} belong to?", name)
        yield Chunk(f"Invoice {number} belongs to {name}.", (fact,))


NUMBERS = {
    "Copies a number like 1000": round_numbers,
    "Copies an address like 10.0.0.1": addresses,
    "Copies a date like 2024-01-01": dates,
    "Tells invoices apart by number": invoices,
}


@dataclasses.dataclass(frozen=True)
class Card:
    """Each of `MEASURES` is a method that gives its rows."""

    memory: str
    dtype: str
    split: str
    facts: int
    out: Path

    def once(self) -> record.Figures:
        first, late = self._strata("once", 1000)["ages"]
        return {"Initial accuracy": _row(first), "Retention at age 1000": _row(late, "retention")}

    def updated(self) -> record.Figures:
        _, later = self._strata("updated", 64)["ages"]
        return {
            "Changed facts at age 64: the new value": _row(later),
            "Changed facts at age 64: the old value": _row(later, "stale_rate"),
        }

    def two_hop(self) -> record.Figures:
        return {"Two-hop facts": _row(self._strata("multi_hop", 0)["ages"][0])}

    def absent(self) -> record.Figures:
        [scores] = self._strata("absent", 0)["kinds"]["absent"]["ages"]
        return {"Never written: says unknown": _row(scores)}

    def small(self) -> record.Figures:
        """The stream overflows the state, so this measures what the memory chooses to keep."""
        prose = [line for book in books_of_split(None, self.split) for line in read_prose(book)]
        spec = StreamSpec(self.split, self.facts, tail=256, kinds=("once",), prose_words=50)
        memory = Memory.load(self.memory, state_bytes=SMALL_BYTES, backbone=self._loaded.backbone)
        streams = [generate_stream(spec, 0, prose)]
        _, late = run_strata(MemoryReader(memory), streams, self.out / "small", ages=[256])["ages"]
        return {"In 64 KiB, amid prose: retention at age 256": _row(late, "retention")}

    def numbers(self) -> record.Figures:
        """Each state holds eight facts of one kind, and is asked once all are written."""
        memory, rows = self._loaded, {}
        for title, make in NUMBERS.items():
            rng, states, facts = random.Random(self.split == "validation"), [], []
            for _ in range(NUMBER_STATES):
                chunks = list(make(rng))
                states += [memory.write_chunks(memory.empty(), [x.text for x in chunks])] * 8
                facts += [chunk.facts[0] for chunk in chunks]
            replies = memory.answer(states, [fact.question for fact in facts], 16)
            right = [x.text == fact.answer for x, fact in zip(replies, facts, strict=True)]
            score = [sum(right) / len(right), *share_interval(right, range(len(right)))]
            rows[title] = {"Score": score, "Questions": len(right)}
        return rows

    @functools.cached_property
    def _loaded(self) -> Memory:
        return Memory.load(self.memory, dtype=self.dtype)

    def _strata(self, kind: str, age: int) -> dict[str, Any]:
        stream = generate_stream(StreamSpec(self.split, self.facts, tail=age, kinds=(kind,)), 0)
        return run_strata(MemoryReader(self._loaded), [stream], self.out / kind, ages=[age])


def _row(scores: dict[str, Any], name: str = "accuracy") -> dict[str, record.Figure]:
    count = scores[{"retention": "n_learnt", "stale_rate": "n_updated"}.get(name, "n")]
    score = None if scores[name] is None else [scores[name], *(scores[f"{name}_interval"] or ())]
    return {"Score": score, "Questions": count}


def define_flags() -> None:
    flags.DEFINE_string("memory", "episodic", "A name or a folder.")
    flags.DEFINE_list("measures", list(MEASURES), "Which to run.")
    flags.DEFINE_integer("facts", 200, "Questions in a measure.", lower_bound=1)
    flags.DEFINE_enum("split", "test", ["test", "validation"], "Tune on validation only.")
    command.define_dtype()


def run(given: flags.FlagValues, out: Path) -> None:
    card, figures = Card(given.memory, given.dtype, given.split, given.facts, out), {}
    for name in command.chosen(given.measures, MEASURES, "measure"):
        figures |= getattr(card, name)()
    record.save(out / "card.json", figures=figures)
    print(record.table(figures, {"Score": ".1%"}))


if __name__ == "__main__":
    command.main(define_flags, run)
