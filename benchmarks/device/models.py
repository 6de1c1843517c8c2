"""Work at a model's shape, on random weights that never touch a disk."""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from benchmarks.speed import training
from benchmarks.speed.bench import Bench, centre_of, layer_parameters, write_tokenizer
from benchmarks.speed.harness import Work, agree
from jaxmem.backbone import Backbone
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.model import shape_of
from jaxmem.backbone.shapes import abstract_decoder
from jaxmem.train import load_config
from jaxmem.train.config import TrainingConfig

CONFIGS = {f"Qwen/Qwen2.5-{size}B-Instruct": f"qwen2.5-{size}b-gpu" for size in ("0.5", "1.5", "3")}
HYBRID = "Qwen/Qwen3.5-0.8B"
TOKENS, STREAMS, PROMPT = 8000, 2, 2048


class ShapeBench(Bench):
    @functools.cached_property
    def backbone(self) -> Backbone:
        shape = shape_of(self.model)
        leaves, structure = jax.tree.flatten_with_path(abstract_decoder(shape, self.dtype))
        decoder = structure.unflatten(
            _random(i, x.shape, x.dtype, centre_of(jax.tree_util.keystr(path), shape))
            for i, (path, x) in enumerate(leaves)
        )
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


def works(bench: Bench, implementations: Sequence[str]) -> Iterator[Work]:
    """Writing and a training step; or, with recurrent layers, reading on each implementation."""
    bench = ShapeBench(**dataclasses.asdict(bench))
    if bench.backbone.config.recurrence:
        yield _reading(bench, implementations)
        return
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


def _reading(bench: Bench, implementations: Sequence[str]) -> Work:
    shape, length = bench.backbone.config, bench.scaled(PROMPT, 16)
    ids, rivals = np.random.default_rng(0).integers(shape.vocab_size, size=(1, length)), {}
    for name in implementations:
        decoder = nnx.clone(bench.backbone.decoder)
        decoder.set_attributes(implementation=name)
        rivals[name] = functools.partial(_last_logits, decoder, ids)

    def same(outputs: Mapping[str, Any]) -> float:
        return agree(*([outputs[implementations[i]]] for i in (0, -1)), max(bench.tolerance, 1e-2))

    return Work(
        f"{Path(bench.model).name}, reading {length:,} tokens",
        rivals,
        count=length,
        unit="tokens",
        flops=2.0 * layer_parameters(shape) * shape.num_layers * length,
        difference=same if implementations[1:] else None,
    )


@jax.jit
def _last_logits(decoder: Decoder, ids: Int[Array, "1 T"]) -> Float[Array, "1 V"]:
    return decoder.head(decoder.final_norm(decoder.run(decoder.embed(ids), ids >= 0)[0][:, -1]))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _random(seed: int, shape: tuple[int, ...], dtype: Any, centre: int) -> Array:
    """Matrices keep a vector's length."""
    noise = jax.random.normal(jax.random.key(seed), shape, jnp.float32) * shape[-1] ** -0.5
    return (noise + centre).astype(dtype)
