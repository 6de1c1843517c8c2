"""Checks the kernels on whatever device JAX finds, and times jaxmem there. It downloads nothing.

usage: python -m benchmarks.device --out=DIR

Prints a verdict on the device's kernel first, and writes DIR/device.json as it goes. The status is
1 if a check or a section failed.
"""

import os
from pathlib import Path

from absl import flags

from benchmarks import command
from benchmarks.device import models, suite


def define_flags() -> None:
    flags.DEFINE_list("models", [*models.CONFIGS, models.HYBRID], "Shapes to time, or none.")
    flags.DEFINE_float("minutes", None, "Gives up after this; 9 on a large GPU, or 60.", 0.001)
    flags.DEFINE_integer("runs", 5, "Timed runs of each side.", lower_bound=1)
    flags.DEFINE_float("scale", 1.0, "Shrinks the work, to try the command out.", 0.001, 1.0)


def run(given: flags.FlagValues, out: Path) -> int:
    # Sections share a GPU with each other and with PyTorch, and the peer must use its own kernels.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", FLA_FLASH_QLA="0")
    found = suite.run(given.models, given.scale, given.runs, given.minutes, out / "device.json")
    print(suite.summary(found))
    return int(bool(found["failures"]) or not all(x["passed"] for x in found["checks"]))


if __name__ == "__main__":
    command.main(define_flags, run)
