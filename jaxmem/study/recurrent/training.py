"""A phase of training as one compiled loop, which draws its own streams."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

import jaxmem
from jaxmem.nn import GatedDeltaCache
from jaxmem.study.costs import count_flops
from jaxmem.study.recurrent.config import Loss, Phase, RecurrentConfig
from jaxmem.study.recurrent.model import Model
from jaxmem.study.recurrent.task import Facts, Task, draw_stream
from jaxmem.train.retention import Metrics, find_arm


class _Fixed(NamedTuple):
    """What is compiled in. Weights, margins and schedules are not, so an arm compiles once."""

    task: Task
    chunks: int
    updates: int
    batch: int
    arm: str
    retained_facts: int
    pool: int


def warm_up(model: Model, config: RecurrentConfig, key: PRNGKeyArray) -> Model:
    """Replays as many facts as a stream has."""
    phase = config.warmup
    loss = Loss("uniform", retained_facts=phase.chunks, retention=phase.retention)
    return _run(model, key, config.task, phase, loss)[0]


def train(model: Model, config: RecurrentConfig, key: PRNGKeyArray) -> tuple[Model, dict[str, Any]]:
    """The trained model and its cost. `on_unlearnt` is of facts whose answer was not stated."""
    loss, streams = config.loss, config.train.steps * config.train.batch
    model, metrics = _run(model, key, config.task, config.train, loss)
    arm = find_arm(loss.arm)
    scored = loss.pool_size if arm.priority else loss.retained_facts
    active = metrics.get("active_share", 0)
    return model, {
        "facts_scored": streams * scored if arm.loss else 0,
        "facts_given_gradient": round(streams * loss.retained_facts * active),
        "active_share": metrics.get("active_share"),
        "on_unlearnt": metrics["unstated"] / active if active and loss.retention else None,
        "replay_age": config.train.updates * metrics["replay_age"] if arm.loss else None,
        "overlap": metrics.get("overlap"),
        "flops": flops(config),
    }


@functools.cache
def flops(config: RecurrentConfig) -> float:
    """Of the phase `train`."""
    model = jax.eval_shape(lambda: Model(config.task, config.model, nnx.Rngs(0)))
    fixed = _fixed(config.task, config.train, config.loss)
    step = _gradients.trace(model, jax.random.key(0), 1.0, 0.0, fixed)
    return config.train.steps * count_flops(step.jaxpr.jaxpr)


def _fixed(task: Task, phase: Phase, loss: Loss) -> _Fixed:
    shape = phase.chunks, phase.updates, phase.batch
    return _Fixed(task, *shape, loss.arm, loss.retained_facts, loss.pool)


def _run(
    model: Model, key: PRNGKeyArray, task: Task, phase: Phase, loss: Loss
) -> tuple[Model, dict[str, float]]:
    """The trained model, and the means of the metrics."""
    numbers = phase.steps, phase.learning_rate, float(loss.retention), float(loss.margin)
    model, sums = _fit(model, key, *numbers, _fixed(task, phase, loss))
    return model, {name: float(x) / phase.steps for name, x in sums.items()}


@functools.partial(jax.jit, static_argnames="fixed")
def _fit(
    model: Model,
    key: PRNGKeyArray,
    steps: int,
    learning_rate: float,
    retention: float,
    margin: float,
    fixed: _Fixed,
) -> tuple[Model, Metrics]:
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adam(lambda step: learning_rate * (1 - step / steps), b2=0.95),
    )

    def step(number: Array, carry: tuple[Model, Any, Metrics]) -> tuple[Model, Any, Metrics]:
        model, moments, sums = carry
        own_key = jax.random.fold_in(key, number)
        grads, metrics = _gradients(model, own_key, retention, margin, fixed)
        updates, moments = optimizer.update(grads, moments)
        return optax.apply_updates(model, updates), moments, jax.tree.map(jnp.add, sums, metrics)

    sums = optax.tree.zeros_like(_gradients.eval_shape(model, key, retention, margin, fixed)[1])
    model, _, sums = jax.lax.fori_loop(0, steps, step, (model, optimizer.init(model), sums))
    return model, sums


@functools.partial(jax.jit, static_argnames="fixed")
def _gradients(
    model: Model, key: PRNGKeyArray, retention: float, margin: float, fixed: _Fixed
) -> tuple[Model, Metrics]:
    """On a batch of new streams."""
    task = fixed.task

    def stream_loss(model: Model, marker: Array, key: PRNGKeyArray) -> tuple[Array, Metrics]:
        def score(cache: GatedDeltaCache, fact: Facts) -> Array:
            return model.ask(cache, fact.key)[fact.answer]

        def replayed(cache: GatedDeltaCache, fact: Facts) -> Array:
            log_p = model.ask(cache, fact.key)
            # The teacher knows the whole stream, and so each answer's true chance.
            taught = (1 - task.unlearnable) * log_p[fact.stated] + task.unlearnable * log_p.mean()
            found = taught if fixed.arm == "distill" else log_p[fact.answer]
            return found - marker * (fact.answer != fact.stated)

        stream_key, pool_key = jax.random.split(key)
        stream = draw_stream(task, fixed.chunks, fixed.updates, stream_key)
        found = jaxmem.retention_loss(
            model.write,
            score,
            model.empty(),
            stream.chunks,
            stream.facts,
            born=jnp.arange(fixed.chunks) + 1,
            last=stream.last,
            key=pool_key,
            arm=fixed.arm,
            margin=margin,
            retained_facts=fixed.retained_facts,
            pool=fixed.pool,
            replay_score=replayed,
        )
        return retention * found.loss - found.anchors.mean(), found.metrics

    def loss(model: Model, marker: Array) -> tuple[Array, Metrics]:
        keys = jax.random.split(key, fixed.batch)
        return jax.tree.map(jnp.mean, jax.vmap(stream_loss, (None, None, 0))(model, marker, keys))

    # The marker is zero. Its gradient counts the replays of answers that were not stated.
    (grads, marked), metrics = jax.grad(loss, (0, 1), has_aux=True)(model, jnp.zeros(()))
    return grads, metrics | {"unstated": marked / retention}
