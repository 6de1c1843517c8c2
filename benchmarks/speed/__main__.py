"""Times jaxmem beside its peers, on whatever device JAX finds.

usage: python -m benchmarks.speed --out=DIR [--sections=gated_delta,writing] [--real]

Writes DIR/speed.json and DIR/speed.png. A stopped run goes on with the sections that it lacks.
"""

from pathlib import Path

from absl import flags

from benchmarks import command
from benchmarks.speed import results, suite
from benchmarks.speed.bench import Bench


def define_flags() -> None:
    flags.DEFINE_list("sections", list(suite.ALL), "Which to run.")
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "Whose shape to use.")
    flags.DEFINE_bool("real", False, "Use its real weights, and the shipped memories.")
    flags.DEFINE_integer("runs", 5, "Timed runs of each side.", lower_bound=1)
    flags.DEFINE_float("scale", 1.0, "Shrinks the work, to try the suite out.", 0.001, 1.0)
    command.define_dtype()


def run(given: flags.FlagValues, out: Path) -> None:
    bench = Bench(given.model, given.dtype, given.real, given.scale)
    sections = command.chosen(given.sections, suite.ALL, "section")
    print(results.table(suite.run(bench, sections, given.runs, out)))


if __name__ == "__main__":
    command.main(define_flags, run)
