"""The loss of a batch of streams: the mean of each stream's own."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmem import ops
from jaxmem.memory.associative.basis import Features
from jaxmem.memory.associative.encoder import Factors, Queries
from jaxmem.memory.associative.network import Learned
from jaxmem.memory.associative.writing import by_chunk
from jaxmem.train import retention as arms
from jaxmem.train.associative.examples.arrays import Probes, Rows
from jaxmem.train.associative.features import Batch, Frozen
from jaxmem.train.associative.history import Responses, respond, sample_retained, state_history
from jaxmem.train.associative.likelihood import (
    Scored,
    mean_log_likelihood,
    mean_shift,
    scored_together,
)
from jaxmem.train.associative.objective import Objective
from jaxmem.train.associative.teaching import masked_mean, move_loss, teaching_losses
from jaxmem.train.config import LossConfig

Metrics = dict[str, Float[Array, ""]]

Responder = Callable[[Int[Array, "S F W"], Int[Array, "S F"]], Responses]
"""Runs probes, given by their places, against each stream's state after so many updates."""

_TAUGHT = {
    "keys": 1.0,
    "crosstalk": 5.0,
    "moves": 1.0,
    "gates": 1.0,
    "replacement": 3.0,
    "revision": 0.5,
    "focus": 0.2,
    "roles": 0.5,
}


class Keys(NamedTuple):
    """A stream's randomness, which is the same however a batch is divided and whatever the arm."""

    dropout: PRNGKeyArray
    pool: PRNGKeyArray

    @classmethod
    def split(cls, key: PRNGKeyArray, streams: int) -> "Keys":
        return cls(*jax.random.split(key, (2, streams)))


def batch_loss(
    learned: Learned, objective: Objective, frozen: Frozen, batch: Batch, keys: Keys
) -> tuple[Float[Array, ""], Metrics]:
    encode = functools.partial(encode_stream, learned, frozen, objective.phase.dropout)
    (writes, factors), queries = jax.vmap(encode)(batch, keys.dropout)
    weights, metrics, loss = objective.loss, {}, jnp.zeros(())
    if objective.teaches:
        teach: Callable[..., Metrics] = functools.partial(
            teaching_losses,
            learned.readout,
            memory=objective.memory,
            unknown_weight=weights.unknown,
        )
        flat = jax.tree.map(_join_rows, (writes, factors, queries))
        metrics = jax.tree.map(jnp.mean, jax.vmap(teach)(*flat, batch.example))
        loss = jnp.stack([weight * metrics[name] for name, weight in _TAUGHT.items()]).sum()
    if objective.through_head:
        run = responder(learned, objective, frozen, batch, writes, queries)
        metrics |= _state_losses(run, weights, frozen.decoder.head_weights, batch, keys.pool)
        loss = (
            weights.lm * metrics["lm"]
            + weights.absorption * metrics["absorption"]
            + weights.retention * metrics["retention"]
            + weights.teaching * (loss + metrics["state_moves"])
        )
    example = batch.example
    sizes = {
        "tokens": (example.chunks.segments > 0).sum(axis=(1, 2)).mean(),
        "updates": (example.places[..., 0] >= 0).sum(axis=1).mean(),
    }
    return loss, metrics | sizes | {"loss": loss}


def encode_stream(
    learned: Learned, frozen: Frozen, dropout: float, stream: Batch, key: PRNGKeyArray
) -> tuple[tuple[ops.Writes, Factors], Queries]:
    """The writes, with their factors, and the queries of one stream's rows."""

    def features(rows: Rows, context: Float[Array, "R T C"], key: PRNGKeyArray) -> Features:
        kept = jax.random.bernoulli(key, 1 - dropout, (len(context), 1, context.shape[-1]))
        context = context.astype(jnp.float32) * kept / (1 - dropout)
        return frozen.basis.features(frozen.decoder.embed(rows.ids), context, rows.segments)

    chunk_key, prompt_key = jax.random.split(key)
    chunks = features(stream.example.chunks, stream.chunk_context, chunk_key)
    prompts = features(stream.example.prompts, stream.prompt_context, prompt_key)
    return jax.vmap(learned.encoder.writes)(chunks), jax.vmap(learned.encoder.queries)(prompts)[0]


def responder(
    learned: Learned,
    objective: Objective,
    frozen: Frozen,
    batch: Batch,
    writes: ops.Writes,
    queries: Queries,
) -> Responder:
    """Writes each stream into a state, and keeps that state's history to probe."""
    rule, span = objective.rule, objective.phase.backprop_chunks
    assert rule is not None
    write = jax.vmap(lambda *stream: state_history(rule, by_chunk(*stream), span))
    history = write(writes, batch.example.places)
    fixed = (frozen.decoder, learned.readout, objective.memory.read_layers, rule)
    flat = jax.tree.map(_join_rows, (queries, batch.prompt_residual))
    return functools.partial(jax.vmap(functools.partial(respond, *fixed)), history, *flat)


def _state_losses(
    run: Responder,
    config: LossConfig,
    head: Float[Array, "vocab D"],
    batch: Batch,
    keys: PRNGKeyArray,
) -> Metrics:
    facts, passages = batch.example.facts, batch.example.passages
    fresh, prose = run(facts.places, facts.born), run(passages.places, passages.born)
    at_birth, (fluency, _) = scored_together(
        (fresh.hidden, prose.hidden), head, (facts.targets, passages.targets)
    )
    anchors = at_birth.log_likelihood
    retention = retention_loss(run, config, head, batch, at_birth, keys)
    return retention | {
        "lm": -fluency.mean(),
        "absorption": -jax.vmap(masked_mean)(anchors, facts.targets[..., -1] >= 0).mean(),
        "state_moves": jax.vmap(move_loss, (0, 0, None))(
            fresh.moves, facts.moves, config.unknown
        ).mean(),
        "head_passes": retention["head_passes"] + 2 * (_tokens(facts) + _tokens(passages)),
    }


def retention_loss(
    run: Responder,
    config: LossConfig,
    head: Float[Array, "vocab D"],
    batch: Batch,
    at_birth: Scored,
    keys: PRNGKeyArray,
) -> Metrics:
    """The arm's loss, and its costs for each stream.

    `head_passes` counts a token's way through the head once, and its gradient's once more.
    """
    arm, facts, count = arms.ARMS[config.arm], batch.example.facts, config.retained_facts
    anchors, was_learnt = at_birth
    if arm.loss is None:
        names = ("retention", "facts_scored", "facts_given_gradient", "head_passes")
        return dict.fromkeys(names, jnp.zeros(()))

    pool, times = jax.vmap(functools.partial(sample_retained, count=config.pool_size))(facts, keys)
    metrics = {"facts_scored": jnp.float32(count), "head_passes": jnp.zeros(())}
    if arm.priority is not None and config.pool_size > count:
        pooled, anchor = _pick(facts, pool), _pick(anchors, pool)
        hidden = jax.lax.stop_gradient(run(pooled.places, times).hidden)
        scores = anchor, mean_log_likelihood(hidden, head, pooled.targets)
        picks, by_loss = (
            arms.choose(priority, *scores, count) for priority in (arm.priority, arms.highest_loss)
        )
        pool, times = _pick((pool, times), picks)
        metrics = {
            "facts_scored": jnp.float32(config.pool_size),
            "head_passes": _tokens(pooled),
            "overlap": (picks[..., None] == by_loss[..., None, :]).any(axis=-1).mean(),
        }

    chosen, times = pool[:, :count], times[:, :count]
    probes = _pick(facts, chosen)
    hidden = run(probes.places, times).hidden
    taught = current = mean_log_likelihood(hidden, head, probes.targets)
    if arm.needs_teacher:
        taught += mean_shift(hidden, head, probes.targets, _pick(batch.teacher, chosen))
    kept = jax.vmap(
        lambda key: jax.random.bernoulli(jax.random.fold_in(key, 1), config.mask_rate, (count,))
    )(keys)
    replayed = jax.tree.map(jnp.ravel, arms.Replayed(_pick(anchors, chosen), current, taught, kept))
    metrics |= arms.spending(arm.loss, replayed, config.margin, _pick(was_learnt, chosen).ravel())
    return metrics | {
        "retention": arm.loss(replayed, config.margin),
        "replay_age": jnp.mean(times - probes.born),
        "facts_given_gradient": count * metrics["active_share"],
        "head_passes": metrics["head_passes"] + 2 * _tokens(probes),
    }


_pick = jax.vmap(lambda tree, chosen: jax.tree.map(lambda values: values[chosen], tree))


def _tokens(probes: Probes) -> Float[Array, ""]:
    return (probes.targets >= 0).sum(axis=(1, 2)).mean()


def _join_rows(rows: Float[Array, "S R T ..."]) -> Float[Array, "S R*T ..."]:
    return rows.reshape(len(rows), -1, *rows.shape[3:])
