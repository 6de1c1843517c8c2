"""Recall against the size of the state, for both shipped memories, on the same SQuAD articles.

usage: python -m benchmarks.state_sizes --out=DIR

Writes DIR/sizes.json and DIR/sizes.png. A stopped run goes on.
"""

from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from benchmarks.natural_text import in_one_state
from jaxmem.data import open_dataset
from jaxmem.evaluate import MemoryReader, run_qa
from jaxmem.files import write_atomically, write_json
from jaxmem.memory import Memory
from jaxmem.report import plots
from jaxmem.report.tables import byte_size

OUT = flags.DEFINE_string("out", None, "The folder for the runs and the plot.", required=True)
DTYPE = flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "Of the backbone.")

MEMORIES = {"episodic": "token ids", "smollm2-135m": "vectors"}
SIZES = (2**16, 2**18, 2**20, 2**22)
ARTICLES, QUESTIONS = 4, 80


def plot(curves: dict[str, list[float]]) -> bytes:
    with plots.new_figure(6, 3.6) as figure:
        axes = figure.subplots()
        for series, scores in enumerate(curves.values()):
            plots.draw_curve(axes, SIZES, scores, [None] * len(SIZES), series)
        title = f"{ARTICLES} SQuAD articles in one state, {QUESTIONS} questions"
        axes.set(xscale="log", title=title, xlabel="State size", ylabel="F1")
        axes.set_xticks(SIZES, list(map(byte_size, SIZES)))
        axes.minorticks_off()
        plots.share_axis(axes)
        plots.add_legend(figure, [f"{name} ({MEMORIES[name]})" for name in curves])
        return plots.encode(figure, "png")


def main(_: Sequence[str]) -> None:
    out, backbone = Path(OUT.value), None
    dataset = in_one_state(open_dataset("squad")[:ARTICLES]).sample(QUESTIONS)
    curves: dict[str, list[float]] = {name: [] for name in MEMORIES}
    for name, scores in curves.items():
        for size in SIZES:
            memory = Memory.load(name, state_bytes=size, backbone=backbone, dtype=DTYPE.value)
            scores.append(run_qa(MemoryReader(memory), dataset, out / f"{name}-{size}")["score"])
            backbone = memory.backbone
    write_json(out / "sizes.json", {"format_version": 1, "state_bytes": SIZES, "f1": curves})
    write_atomically(out / "sizes.png", plot(curves))
    print(curves)


if __name__ == "__main__":
    app.run(main)
