"""Writing and a training step at a model's shape, on random weights that never touch a disk."""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from benchmarks.speed import training
from benchmarks.speed.bench import Bench, layer_parameters, write_tokenizer
from benchmarks.speed.harness import Work
from jaxmem.backbone import Backbone
from jaxmem.backbone.model import shape_of
from jaxmem.backbone.shapes import abstract_decoder
from jaxmem.train import load_config
from jaxmem.train.config import TrainingConfig

CONFIGS = {f"Qwen/Qwen2.5-{size}B-Instruct": f"qwen2.5-{size}b-gpu" for size in ("0.5", "1.5", "3")}
TOKENS, STREAMS = 8000, 2


class ShapeBench(Bench):
    @functools.cached_property
    def backbone(self) -> Backbone:
        shape = shape_of(self.model)
        leaves, structure = jax.tree.flatten(abstract_decoder(shape, self.dtype))
        decoder = structure.unflatten([_random(i, x.shape, x.dtype) for i, x in enumerate(leaves)])
        with tempfile.TemporaryDirectory() as folder:
            write_tokenizer(Path(folder), shape)
            backbone = Backbone(self.model, "random", "random", Path(folder), (0,), decoder)
            _ = backbone.tokenizer  # Read now, while it is there.
        return backbone

    @functools.cached_property
    def config(self) -> TrainingConfig:
        """This shape's own, if it has one."""
        config = load_config(CONFIGS[self.model]) if self.model in CONFIGS else super().config
        phase = dataclasses.replace(config.train, batch=STREAMS, accumulate=1)
        return dataclasses.replace(config, train=phase)


def works(bench: Bench) -> Iterator[Work]:
    bench = ShapeBench(**dataclasses.asdict(bench))
    memory, text = bench.memory, bench.text(bench.scaled(TOKENS, 128))
    name, tokens, empty = Path(bench.model).name, bench.backbone.count_tokens(text), memory.empty()
    yield Work(
        f"{name}, writing {tokens:,} tokens",
        {"jaxmem": lambda: memory.write(empty, text)},
        count=tokens,
        unit="tokens",
        flops=2.0 * layer_parameters(bench.backbone.config) * memory.config.taps[-1] * tokens,
    )

    def finite(outputs: Mapping[str, Any]) -> float:
        if not all(math.isfinite(outputs["jaxmem"][key]) for key in ("loss", "gradient_norm")):
            raise SystemExit("the loss or its gradient is not finite")
        return 0.0

    step, batch, _ = training.steps(bench, STREAMS)
    rivals = {"jaxmem": functools.partial(step, jax.device_put(batch))}
    title = f"{name}, a training step of {STREAMS} streams"
    yield Work(title, rivals, count=STREAMS, unit="streams", difference=finite)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _random(seed: int, shape: tuple[int, ...], dtype: Any) -> Array:
    """Matrices keep a vector's length, and norms' weights are near 1."""
    noise = jax.random.normal(jax.random.key(seed), shape, jnp.float32) * shape[-1] ** -0.5
    return (noise + (len(shape) == 1)).astype(dtype)
