"""GMR over all facts at once beside a loop, and a step with and without cached features."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from benchmarks.speed.bench import Bench
from benchmarks.speed.harness import Work, agree
from jaxmem import gmr_loss, ops
from jaxmem.data import StreamSpec, generate_stream
from jaxmem.memory.associative.basis import unit_length
from jaxmem.ops.delta import DeltaState
from jaxmem.train.associative.examples.annotation import ExampleBuilder
from jaxmem.train.associative.features import Batch, Frozen, with_features
from jaxmem.train.associative.likelihood import score_answers
from jaxmem.train.associative.objective import AssociativeObjective
from jaxmem.train.inputs.feeding import stacked
from jaxmem.train.step import initial_opt_state, train_step

FACTS, ANSWER_TOKENS = 16, 4


def works(bench: Bench) -> Iterator[Work]:
    yield _gmr(bench)
    yield _step(bench)


def _gmr(bench: Bench) -> Work:
    head, rng = bench.backbone.decoder.head_weights, np.random.default_rng(0)
    rule = ops.Delta(1024, 192, head.shape[1])
    weights = jnp.asarray(rng.standard_normal((rule.size, rule.value_dim), np.float32))
    queries = unit_length(jnp.asarray(rng.standard_normal((FACTS, ANSWER_TOKENS, 192), np.float32)))
    targets = jnp.asarray(rng.integers(len(head), size=(FACTS, ANSWER_TOKENS)))

    @jax.jit
    @jax.value_and_grad
    def loss(
        weights: Float[Array, "size D"],
        head: Float[Array, "vocab D"],
        queries: Float[Array, "B W K"],
        targets: Int[Array, "B W"],
    ) -> Float[Array, ""]:
        read = jax.vmap(functools.partial(rule.read, DeltaState(weights)))
        [(current, _)] = score_answers(head, (read(queries).values, targets))
        return gmr_loss(jnp.zeros(len(current)), current, 0.1)

    def loop() -> Any:
        each = [
            loss(weights, head, q[None], t[None]) for q, t in zip(queries, targets, strict=True)
        ]
        return jax.tree.map(lambda *parts: sum(parts) / FACTS, *each)

    def same(outputs: Mapping[str, Any]) -> float:
        return agree(*outputs.values(), bench.tolerance)

    rivals = {"vmap": lambda: loss(weights, head, queries, targets), "loop": loop}
    flops = 4.0 * head.size * targets.size
    name = f"GMR and its gradient, {FACTS} facts"
    return Work(name, rivals, count=FACTS, unit="facts", flops=flops, difference=same)


def steps(bench: Bench, streams: int) -> tuple[Callable[[Batch], Any], Batch, Callable[[], Batch]]:
    """A step that returns its metrics, a batch for it, and a way to that batch with features."""
    config, backbone, network = bench.config, bench.backbone, bench.memory.network
    phase = dataclasses.replace(
        config.train, rows=bench.scaled(config.train.rows, 2), batch=streams
    )
    objective = AssociativeObjective.of("train", config.replace(train=phase))
    stream = generate_stream(StreamSpec("train", facts=phase.chunks), 0)
    live = Batch(
        stacked([ExampleBuilder(backbone, config.memory, phase, [0]).build(stream)] * streams)
    )
    frozen, key = Frozen.of(backbone.decoder, network), jax.random.key(0)
    start = (network.learned, initial_opt_state(objective, network.learned))

    def step(batch: Batch) -> Any:
        state = jax.tree.map(jnp.copy, start)  # The step takes over its arguments.
        return train_step(objective, backbone.placement, *state, frozen, batch, key, 0)[2]

    return step, live, lambda: with_features(frozen, live)


def _step(bench: Bench) -> Work:
    step, live, cached = steps(bench, streams=1)

    def same(outputs: Mapping[str, Any]) -> float:
        return agree(*([metrics["loss"]] for metrics in outputs.values()), 100 * bench.tolerance)

    rivals = {
        "cached features": functools.partial(step, cached()),
        "features in the step": functools.partial(step, live),
    }
    return Work("A training step of the shipped config", rivals, difference=same)
