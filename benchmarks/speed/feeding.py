"""How long the training loop waits for streams, when a step only sleeps.

usage: python -m benchmarks.speed.feeding [--config=qwen2.5-0.5b-gpu] [--workers=N] [--batch=N]

Every stream is new, and is built with SmolLM2's tokenizer. No weights are used.
"""

import contextlib
import dataclasses
import time
from collections.abc import Sequence

from absl import app, flags

import jaxmem
from jaxmem.train.associative.examples.mixture import batches, training_examples
from jaxmem.train.config import load_config
from jaxmem.train.inputs.sources import Sources

CONFIG = flags.DEFINE_string("config", "qwen2.5-0.5b-gpu", "Of an associative memory.")
MODEL = flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "For its tokenizer.")
WORKERS = flags.DEFINE_integer("workers", 2, "Processes; 0 is one thread.", lower_bound=0)
BATCH = flags.DEFINE_integer("batch", None, "In place of the config's.", lower_bound=1)
STEP_MS = flags.DEFINE_float("step_ms", 100, "How long a step sleeps.", lower_bound=1)

_UNCOUNTED, _STEPS = 10, 100


def main(_: Sequence[str]) -> None:
    config, backbone = load_config(CONFIG.value), jaxmem.load_backbone(MODEL.value)
    for name in ("warmup", "train"):
        phase, workers = getattr(config, name), WORKERS.value
        phase = dataclasses.replace(phase, batch=BATCH.value or phase.batch, accumulate=1)
        episodes = training_examples(config, phase, 1, backbone, Sources.open(config), workers)
        inputs, waits = batches(episodes, lambda x: x, phase.batch, 0, 0, workers=workers), []
        with contextlib.closing(inputs):
            for _ in range(_UNCOUNTED + _STEPS):
                start = time.perf_counter()
                next(inputs)
                waits.append(1000 * (time.perf_counter() - start))
                time.sleep(STEP_MS.value / 1000)
        wait = sum(waits[_UNCOUNTED:]) / _STEPS
        share = wait / (wait + STEP_MS.value)
        print(f"{name}: batch {phase.batch} waits {wait:.1f} ms a step, {share:.1%} of the time")


if __name__ == "__main__":
    app.run(main)
