"""Does the work that each line of input names, with whichever jaxmem is on the path.

It prints a sample of each result, by which the revisions are held to agree.
"""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmem import Memory, ops
from jaxmem.data import StreamSpec, generate_stream
from jaxmem.train import load_config, train
from jaxmem.train.features import FeatureStore, Frozen
from jaxmem.train.pipeline import stacked, training_episodes
from jaxmem.train.recipe import Recipe
from jaxmem.train.step import train_step
from jaxmem.train.streams import Sources

Task = Callable[[], Any]


class Tasks:
    """Each method sets a piece of work up, and returns what is to be timed."""

    def __init__(self, model: str, folder: str) -> None:
        self._settings, self._folder = [f"memory.backbone={model}"], Path(folder)

    @functools.cached_property
    def _memory(self) -> Memory:
        return Memory.load(self._folder / "untrained")

    def prepare(self) -> Task:
        config = load_config("demo", [*self._settings, "warmup.steps=0", "train.steps=0"])
        train(config, self._folder / "untrained")
        return list

    def scan(self, state_bytes: str) -> Task:
        rule = ops.largest_within(ops.Delta(1, 192, 128), int(state_bytes))
        rng, shape = np.random.default_rng(0), (256, 32)
        keys = rng.standard_normal((*shape, rule.key_dim), np.float32)
        keys /= np.linalg.norm(keys, axis=-1, keepdims=True)
        values = rng.uniform(-1, 1, (*shape, rule.value_dim)).astype(np.float32)
        gates = rng.random(shape, np.float32)
        writes, empty = jax.device_put(ops.Writes(keys, values, gates, 0 * gates)), rule.init()
        return lambda: np.asarray(ops.scan_writes(rule, empty, writes).weights)[:1]

    def write(self) -> Task:
        memory, stream = self._memory, generate_stream(StreamSpec(facts=0, tail=200), 0)
        texts = [chunk.text for chunk in stream.chunks]
        return lambda: np.asarray(memory.write_chunks(memory.empty(), texts).weights)[:1]

    def step(self, phase: str) -> Task:
        config = load_config("demo", self._settings)
        backbone, network = self._memory.backbone, self._memory.network
        recipe = getattr(Recipe, phase)(config)
        episodes = training_episodes(config, recipe.phase, 2, backbone, Sources.open(config))
        store = FeatureStore(backbone, network.basis, recipe, self._folder / "features")
        batch = jax.device_put(stacked([store.batch(episodes[0])]))
        start = network.learned, jax.jit(recipe.optimizer().init)(network.learned)
        rest = Frozen(backbone.decoder, network.basis), batch, jax.random.key(0)

        def run() -> Any:
            state = jax.tree.map(jnp.copy, start)  # The step takes over its arguments.
            *_, metrics = jax.block_until_ready(
                train_step(recipe, backbone.placement, *state, *rest)
            )
            return [metrics["loss"], metrics["gradient_norm"]]

        return run


def main() -> None:
    tasks = Tasks(*sys.argv[1:])
    set_up = functools.cache(lambda name, *arguments: getattr(tasks, name)(*arguments))
    for line in sys.stdin:
        print(json.dumps(np.asarray(set_up(*line.split())()).tolist()), flush=True)


if __name__ == "__main__":
    main()
