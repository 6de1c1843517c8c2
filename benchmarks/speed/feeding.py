"""The share of its time that the training loop waits for streams, when a step only sleeps.

usage: python -m benchmarks.speed.feeding --out=DIR [--config=CONFIG] [--workers=N]

Streams are built with SmolLM2's tokenizer, and no weights are used.
"""

import time
from pathlib import Path

from absl import flags

import jaxmem
from benchmarks import command, record
from jaxmem.errors import InputError
from jaxmem.train import load_config
from jaxmem.train.associative.config import AssociativeTrainingConfig
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.inputs import feeding
from jaxmem.train.inputs.sources import Sources

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def define_flags() -> None:
    flags.DEFINE_string("config", "qwen2.5-0.5b-delta-gpu", "Of an associative memory.")
    flags.DEFINE_integer("workers", None, "Processes; by default as beside an accelerator.", 1)
    flags.DEFINE_float("step_ms", 100, "How long a step sleeps.", lower_bound=1)
    flags.DEFINE_integer("steps", 100, "Timed with reuse; without, a fifth as many.", 5)


def run(values: flags.FlagValues, out: Path) -> None:
    if not isinstance(config := load_config(values.config), AssociativeTrainingConfig):
        raise InputError(f"{values.config} does not train an associative memory")
    backbone, workers = jaxmem.load_backbone(MODEL), values.workers or feeding.spare_cores()
    figures: dict[str, dict[str, float]] = {}
    for reuse in dict.fromkeys((1, config.data.reuse)):
        reusing = config.replace(data={"reuse": reuse})
        for name in config.phases:
            mixture = Mixture.of(name, reusing, backbone, Sources.open(config))
            steps = values.steps if reuse > 1 else values.steps // 5
            share = _waiting(mixture, workers, steps, values.step_ms / 1000)
            figures.setdefault(f"data.reuse = {reuse}", {})[name] = share
    settings = {name: values[name].value for name in ("config", "step_ms", "steps")}
    record.save(out / "feeding.json", figures=figures, settings=settings | {"workers": workers})
    print(record.table(figures, dict.fromkeys(config.phases, ".1%")))


def _waiting(mixture: Mixture, workers: int, steps: int, seconds: float) -> float:
    """After a few steps, in which the workers start and the first streams are built."""
    uncounted, times = 4 + mixture.config.data.reuse, []
    # It is never run to its end, where nothing more would have to be built.
    batches = mixture.batches(range(10 * steps + uncounted), workers)
    for _ in range(uncounted + steps):
        start = time.perf_counter()
        next(batches)
        times.append(time.perf_counter() - start)
        time.sleep(seconds)
    batches.close()
    waited = sum(times[uncounted:])
    return waited / (waited + steps * seconds)


if __name__ == "__main__":
    command.main(define_flags, run)
