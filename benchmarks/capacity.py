"""How many facts a state of a given size holds, for each rule and for its rivals.

usage: python -m benchmarks.capacity --memories=SLOTS,DELTA,RIDGE --out=DIR

One stream is written on and on. Each time its length has grown fourfold, a random sample of all
its facts is asked, unless the state is known to be under a tenth full. Facts held = facts written x
the share right. Loading stops once under a quarter are right.

Finished curves are kept in DIR/capacity.json, so a stopped run goes on.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import app, flags

from jaxmem.data import StreamSpec, generate_stream
from jaxmem.evaluate import MemoryReader, Reader, SlidingWindow, TextStore
from jaxmem.evaluate.answers import Gold
from jaxmem.files import read_json, write_atomically, write_json
from jaxmem.memory import Memory
from jaxmem.report import plots
from jaxmem.report.tables import Table, byte_size

MEMORIES = flags.DEFINE_list("memories", None, "One memory for each rule.", required=True)
OUT = flags.DEFINE_string("out", None, "The folder for the figures and the plot.", required=True)
SAMPLE = flags.DEFINE_integer("sample", 64, "Questions at each load.", lower_bound=1)

SIZES = (2**18, 2**20, 2**22)
LOADS = tuple(4**power for power in range(2, 10))
FAILED, NEARLY_EMPTY = 0.25, 0.1

Curve = list[dict[str, Any]]


def load_until_failure(reader: Reader) -> Curve:
    spec = StreamSpec("test", facts=0, tail=LOADS[-1])
    chunks, state = iter(generate_stream(spec, seed=0).chunks), reader.empty()
    written, curve = [], []
    for before, load in itertools.pairwise((0, *LOADS)):
        new = list(itertools.islice(chunks, load - before))
        state = reader.write(state, [chunk.text for chunk in new])
        written += [(fact, chunk.text) for chunk in new for fact in chunk.facts]
        occupancy = reader.occupancy(state)
        if occupancy is not None and occupancy < NEARLY_EMPTY:
            continue
        asked = random.Random(load).sample(written, min(SAMPLE.value, len(written)))
        replies = reader.answer([state] * len(asked), [fact.question for fact, _ in asked], 32)
        right = sum(
            Gold.of(fact, text).accepts(getattr(reply, "text", reply))
            for (fact, text), reply in zip(asked, replies, strict=True)
        )
        share = right / len(asked)
        curve.append(
            {"facts": len(written), "n": len(asked), "right": share, "occupancy": occupancy}
        )
        # A reader with room to spare that answers badly has not failed by load.
        if share < FAILED and load >= 64 and (occupancy is None or occupancy > 0.99):
            break
    return curve


def readers(size: int) -> Iterator[tuple[str, Reader]]:
    for name in MEMORIES.value:
        memory = Memory.load(name, state_bytes=size)
        yield memory.config.rule, MemoryReader(memory)
    yield "window", SlidingWindow.of_bytes(memory.backbone, size)
    yield "text store", TextStore(memory.backbone, size)


def most_held(curve: Curve) -> int:
    return round(max(point["facts"] * point["right"] for point in curve))


def plot(curves: dict[str, dict[str, Curve]]) -> bytes:
    with plots.new_figure(10, 3.8) as figure:
        held, loaded = figure.subplots(1, 2)
        for series, by_size in enumerate(curves.values()):
            counts = [most_held(by_size[str(size)]) for size in SIZES]
            plots.draw_curve(held, SIZES, counts, [None] * len(SIZES), series)
            facts, right = zip(
                *((p["facts"], p["right"]) for p in by_size[str(SIZES[-1])]), strict=True
            )
            plots.draw_curve(loaded, facts, right, [None] * len(facts), series)
        held.set(xscale="log", yscale="symlog", title="Most facts held", xlabel="State size")
        held.set_xticks(SIZES, list(map(byte_size, SIZES)))
        held.minorticks_off()
        held.set_ylim(0, 2 * held.get_ylim()[1])
        title = f"Share recalled from {byte_size(SIZES[-1])}"
        loaded.set(xscale="log", title=title, xlabel="Facts written")
        for axis in (held.yaxis, loaded.xaxis):
            axis.set_major_formatter("{x:,.0f}")
        plots.share_axis(loaded)
        plots.add_legend(figure, list(curves))
        return plots.encode(figure, "png")


def main(_: Sequence[str]) -> None:
    path = Path(OUT.value, "capacity.json")
    settings = {"format_version": 1, "memories": MEMORIES.value, "sample": SAMPLE.value}
    results = read_json(path) if path.exists() else {**settings, "curves": {}}
    if any(results[key] != value for key, value in settings.items()):
        raise app.UsageError(f"{path} holds a run with other settings")
    curves = results["curves"]
    for size in SIZES:
        for name, reader in readers(size):
            if str(size) not in curves.setdefault(name, {}):
                curves[name][str(size)] = load_until_failure(reader)
                write_json(path, results)
    write_atomically(path.with_suffix(".png"), plot(curves))
    rows = [[name, *(f"{most_held(c):,}" for c in by.values())] for name, by in curves.items()]
    print(Table(["Most facts held", *map(byte_size, SIZES)], rows))


if __name__ == "__main__":
    app.run(main)
