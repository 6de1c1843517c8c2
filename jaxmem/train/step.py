"""The loss of a batch of streams, and the compiled training step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxmem import ops
from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.basis import Basis
from jaxmem.memory.config import MemoryConfig
from jaxmem.memory.encoder import Features, Queries
from jaxmem.memory.network import Learned
from jaxmem.memory.writing import by_chunk
from jaxmem.train.config import LossConfig, PhaseConfig, TrainingConfig
from jaxmem.train.episodes import Rows
from jaxmem.train.features import Batch
from jaxmem.train.likelihood import mean_log_likelihood
from jaxmem.train.objectives import gmr_loss, respond, sample_retained, state_history
from jaxmem.train.teaching import masked_mean, move_loss, teaching_losses

Metrics = dict[str, Float[Array, ""]]

_TAUGHT = {
    "keys": 1.0,
    "crosstalk": 5.0,
    "moves": 1.0,
    "gates": 1.0,
    "replacement": 3.0,
    "focus": 0.2,
}


class Frozen(NamedTuple):
    decoder: Decoder
    basis: Basis


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The static part of a step. The warm-up has no `rule`, since it writes no state."""

    phase: PhaseConfig
    loss: LossConfig
    memory: MemoryConfig
    rule: ops.Rule | None

    @classmethod
    def warmup(cls, config: TrainingConfig) -> "Recipe":
        return cls(config.warmup, config.loss, config.memory, None)

    @classmethod
    def main(cls, config: TrainingConfig) -> "Recipe":
        rule = config.memory.make_rule()
        if isinstance(rule, ops.Slots):
            # Gradients need floats, and slots beyond a stream's tokens would only stay empty.
            tokens = config.train.rows * config.memory.chunk_tokens
            rule = dataclasses.replace(rule, storage="float32", size=min(rule.size, tokens))
        return cls(config.train, config.loss, config.memory, rule)

    def optimizer(self) -> optax.GradientTransformation:
        steps, peak = max(self.phase.steps, 2), self.phase.learning_rate
        rise = min(50, steps // 2)
        schedule = optax.join_schedules(
            [
                optax.linear_schedule(peak / rise, peak, rise),
                optax.linear_schedule(peak, peak / 50, steps - rise),
            ],
            [rise],
        )
        muon = optax.contrib.muon(
            schedule,
            weight_decay=0.05,
            consistent_rms=0.2,
            adam_b2=0.98,
            muon_weight_dimension_numbers=_hidden_matrices,
        )
        return optax.chain(optax.clip_by_global_norm(1.0), muon)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def train_step(
    recipe: Recipe,
    learned: Learned,
    opt_state: Any,
    frozen: Frozen,
    batch: Batch,
    key: PRNGKeyArray,
) -> tuple[Learned, Any, Metrics]:
    gradients, metrics = jax.grad(batch_loss, has_aux=True)(learned, recipe, frozen, batch, key)
    updates, opt_state = recipe.optimizer().update(gradients, opt_state, learned)
    metrics["gradient_norm"] = optax.tree.norm(gradients)
    return optax.apply_updates(learned, updates), opt_state, metrics


def batch_loss(
    learned: Learned, recipe: Recipe, frozen: Frozen, batch: Batch, key: PRNGKeyArray
) -> tuple[Float[Array, ""], Metrics]:
    encode_keys, sample_keys = jax.random.split(key, (2, len(batch.chunk_context)))
    encode = functools.partial(encode_stream, learned, frozen, recipe.phase.dropout)
    (writes, focus), queries = jax.vmap(encode)(batch, encode_keys)
    dense = recipe.memory.rule != "slots"
    teach: Callable[..., Metrics] = functools.partial(teaching_losses, learned.readout, dense=dense)
    taught = jax.vmap(teach)(*jax.tree.map(_join_rows, (writes, focus, queries)), batch.episode)
    metrics = jax.tree.map(jnp.mean, taught)
    loss = jnp.stack([weight * metrics[name] for name, weight in _TAUGHT.items()]).sum()
    if recipe.rule is not None:
        metrics |= state_losses(
            learned, recipe, frozen.decoder, batch, writes, queries, sample_keys
        )
        weights = recipe.loss
        loss = (
            weights.lm * metrics["lm"]
            + weights.absorption * metrics["absorption"]
            + weights.retention * metrics["retention"]
            + weights.teaching * (loss + metrics["state_moves"])
        )
    return loss, metrics | {"loss": loss}


def encode_stream(
    learned: Learned, frozen: Frozen, dropout: float, stream: Batch, key: PRNGKeyArray
) -> tuple[tuple[ops.Writes, Float[Array, "R T T"]], Queries]:
    """The writes, with their focus, and the queries of one stream's rows."""

    def features(rows: Rows, context: Float[Array, "R T C"], key: PRNGKeyArray) -> Features:
        kept = jax.random.bernoulli(key, 1 - dropout, (len(context), 1, context.shape[-1]))
        tokens = frozen.basis.token_codes(frozen.decoder.embed(rows.ids))
        return Features(tokens, context.astype(jnp.float32) * kept / (1 - dropout), rows.segments)

    chunk_key, prompt_key = jax.random.split(key)
    chunks = features(stream.episode.chunks, stream.chunk_context, chunk_key)
    prompts = features(stream.episode.prompts, stream.prompt_context, prompt_key)
    return jax.vmap(learned.encoder.writes)(chunks), jax.vmap(learned.encoder.queries)(prompts)[0]


def state_losses(
    learned: Learned,
    recipe: Recipe,
    decoder: Decoder,
    batch: Batch,
    writes: ops.Writes,
    queries: Queries,
    keys: PRNGKeyArray,
) -> Metrics:
    """Writes each stream into a state, and scores its probes against that state's history."""
    rule, episode = recipe.rule, batch.episode
    assert rule is not None
    history = jax.vmap(lambda *row: state_history(rule, by_chunk(*row)))(writes, episode.places)
    run = jax.vmap(
        functools.partial(respond, decoder, learned.readout, recipe.memory.read_layers, rule)
    )
    queries, residual = jax.tree.map(_join_rows, (queries, batch.prompt_residual))

    def score(places: Array, targets: Array, times: Array) -> tuple[Array, Array]:
        responses = run(history, queries, residual, places, times)
        return mean_log_likelihood(responses.hidden, decoder.head_weights, targets), responses.moves

    facts, passages = episode.facts, episode.passages
    fresh, moves = score(facts.places, facts.targets, facts.born)
    language, _ = score(passages.places, passages.targets, passages.born)

    sample = functools.partial(sample_retained, count=recipe.loss.retained_facts)
    chosen, times = jax.vmap(sample)(facts, key=keys)
    pick = jax.vmap(lambda values, chosen: values[chosen])
    anchor = pick(fresh, chosen).ravel()
    current = score(pick(facts.places, chosen), pick(facts.targets, chosen), times)[0].ravel()
    return {
        "lm": -language.mean(),
        "absorption": -masked_mean(fresh, facts.targets[..., -1] >= 0),
        "retention": gmr_loss(anchor, current, recipe.loss.margin),
        "active_hinges": jnp.mean(anchor - recipe.loss.margin > current),
        "state_moves": move_loss(moves, facts.moves),
    }


def _join_rows(rows: Float[Array, "S R T ..."]) -> Float[Array, "S R*T ..."]:
    return rows.reshape(len(rows), -1, *rows.shape[3:])


def _hidden_matrices(learned: Learned) -> Any:
    """Muon takes the encoder's wide matrices, and Adam the rest."""

    def choose(path: jax.tree_util.KeyPath, leaf: Array) -> Any:
        name = jax.tree_util.keystr(path)
        wide = "encoder" in name and "kernel" in name and min(leaf.shape) >= 32
        return optax.contrib.MuonDimensionNumbers() if wide else None

    return jax.tree.map_with_path(choose, learned)
