"""Whether memories copy repeated digits, and tell apart subjects that differ only by a number.

usage: python -m benchmarks.quality.digits MEMORY...

Prints each memory's share of exact answers as JSON, and its mistakes to standard error.
"""

import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence

from absl import app, flags

from jaxmem.memory import Memory

SEED = flags.DEFINE_integer("seed", 0, "Chooses the numbers.")
DTYPE = flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "Of the backbone.")

STATES = 4
NAMES = ("Mara Voss", "Teo Lind", "Ann Roy", "Ivo Marsh", "Lena Okoro", "Sam Petit", "Noor Aziz")
NAMES += ("Hugo Brandt",)
THINGS = ("Kestrel", "Juniper", "Basalt", "Meridian", "Tundra", "Osprey", "Cobalt", "Harbor")

Fact = tuple[str, str, str]
"""A statement, a question and its answer."""


def round_numbers(rng: random.Random) -> Iterator[Fact]:
    for name in NAMES:
        pin = str(rng.randint(1, 9) * 10 ** rng.randint(3, 5))
        yield f"{name}'s PIN is {pin}.", f"What is {name}'s PIN?", pin


def addresses(rng: random.Random) -> Iterator[Fact]:
    for name in THINGS:
        address = f"10.0.{rng.choice((0, 0, 1, 10))}.{rng.choice((1, 1, 10, 11, 100))}"
        statement = f"The IP address of the {name} server is {address}."
        yield statement, f"What is the IP address of the {name} server?", address


def dates(rng: random.Random) -> Iterator[Fact]:
    for name in THINGS:
        month, day = (rng.choice(("01", "01", "02", "10", "11")) for _ in range(2))
        date = f"{rng.choice((2000, 2020, 2022, 2024))}-{month}-{day}"
        question = f"What is the deadline of Project {name}?"
        yield f"The deadline of Project {name} is {date}.", question, date


def invoices(rng: random.Random) -> Iterator[Fact]:
    for number, name in zip(rng.sample(range(1000, 10000), len(NAMES)), NAMES, strict=True):
        yield f"Invoice {number} belongs to {name}.", f"Who does Invoice {number} belong to?", name


KINDS: dict[str, Callable[[random.Random], Iterator[Fact]]] = {
    "Like 1000": round_numbers,
    "Like 10.0.0.1": addresses,
    "Like 2024-01-01": dates,
    "Which invoice": invoices,
}


def share_right(memory: Memory, make: Callable[[random.Random], Iterator[Fact]]) -> float:
    """A state holds eight facts of one kind."""
    rng, states, facts = random.Random(SEED.value), [], []
    for _ in range(STATES):
        written = list(make(rng))
        states += [memory.write_chunks(memory.empty(), [x for x, _, _ in written])] * len(written)
        facts += written
    replies = memory.answer(states, [question for _, question, _ in facts], 16)
    wrong = [(x, y.text) for (_, _, x), y in zip(facts, replies, strict=True) if x != y.text]
    print(wrong, file=sys.stderr)
    return 1 - len(wrong) / len(facts)


def main(argv: Sequence[str]) -> None:
    for name in argv[1:]:
        memory = Memory.load(name, dtype=DTYPE.value)
        print(json.dumps({name: {kind: share_right(memory, x) for kind, x in KINDS.items()}}))


if __name__ == "__main__":
    app.run(main)
