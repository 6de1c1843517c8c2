"""The loss of a batch of streams: the mean of each stream's own."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmem import ops
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.associative.network import Learned
from jaxmem.ops.rule import for_training
from jaxmem.train.associative import history
from jaxmem.train.associative.config import (
    AssociativeLoss,
    AssociativePhase,
    AssociativeTrainingConfig,
)
from jaxmem.train.associative.examples.annotation import WINDOW
from jaxmem.train.associative.features import Batch, Frozen, with_features
from jaxmem.train.associative.likelihood import mean_shift, score_answers
from jaxmem.train.associative.teaching import WEIGHTS, masked_mean, move_loss, teaching_losses
from jaxmem.train.retention import Anchors, Metrics, Pool, retention_term, sample_pool
from jaxmem.train.step import Objective

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AssociativeObjective(Objective):
    """The warm-up has no `rule`: it writes no state, and has only the losses that teach."""

    phase: AssociativePhase
    loss: AssociativeLoss
    memory: AssociativeConfig = dataclasses.field(metadata=_STATIC)
    rule: ops.Rule | None = dataclasses.field(default=None, metadata=_STATIC)
    teaches: bool = dataclasses.field(default=True, metadata=_STATIC)
    backprop_chunks: int = dataclasses.field(default=0, metadata=_STATIC)

    @classmethod
    def of(cls, name: str, config: AssociativeTrainingConfig) -> "AssociativeObjective":
        memory, loss, phase = config.memory, config.loss, config.train
        if name == "warmup":
            return cls(config.warmup, loss, memory)
        rows = max(phase.rows / phase.overflow, 1)
        rule = for_training(memory.make_rule(), round(rows * memory.chunk_tokens))
        return cls(phase, loss, memory, rule, loss.teaching > 0, phase.backprop_chunks)

    @property
    def through_head(self) -> bool:
        return self.rule is not None

    def is_matrix(self, name: str, shape: tuple[int, ...]) -> bool:
        return "encoder" in name and "kernel" in name and min(shape) >= 32

    def keys(self, key: PRNGKeyArray, step: Int[Array, ""]) -> PRNGKeyArray:
        """One for a stream's dropout and one for its pool, so that arms differ in neither."""
        return jax.random.split(jax.random.fold_in(key, step + 1), (2, self.phase.batch)).T

    def totals(self, learned: Learned, frozen: Frozen, batch: Batch, keys: PRNGKeyArray) -> Metrics:
        batch = with_features(frozen, batch)
        if isinstance(self.rule, ops.Slots) and self.rule.size < batch.example.chunks.ids[0].size:
            learned = _with_fixed_readout(learned)
        encoded = history.encode(learned, frozen, batch, self.phase.dropout, keys[:, 0])
        weights, example, metrics, loss = self.loss, batch.example, {}, jnp.zeros(())
        if self.teaches:
            teach: Any = functools.partial(teaching_losses, self.memory, weights.unknown, learned)
            flat = jax.tree.map(history.join_rows, encoded)
            metrics = jax.tree.map(jnp.mean, jax.vmap(teach)(*flat, example))
            loss = jnp.stack([weight * metrics[name] for name, weight in WEIGHTS.items()]).sum()
        if self.rule is not None:
            facts, draw = example.facts, functools.partial(sample_pool, count=weights.pool_size)
            pool = jax.vmap(draw)(facts.born, facts.last, keys[:, 1])
            times = jnp.hstack([facts.born, example.passages.born, pool.times])
            run = history.responder(
                learned, frozen, self.memory, self.rule, batch, encoded, times, self.backprop_chunks
            )
            metrics |= _state_losses(run, weights, frozen.decoder.head_weights, batch, pool)
            loss = (
                weights.lm * metrics["lm"]
                + weights.absorption * metrics["absorption"]
                + weights.retention * metrics["retention"]
                + weights.teaching * (loss + metrics["state_moves"])
            )
        tokens, updates = (example.chunks.segments > 0).sum(), (example.places[..., 0] >= 0).sum()
        # These are means already, and every part of a batch has as many streams.
        return metrics | {"loss": loss, "count": jnp.ones(()), "tokens": tokens, "updates": updates}


def _with_fixed_readout(learned: Learned) -> Learned:
    """All but its inner reads. A phase that loses answers would upset when it says `unknown`."""
    fixed = jax.lax.stop_gradient(learned)
    fixed.encoder, fixed.readout.inner = learned.encoder, learned.readout.inner
    return fixed


def _state_losses(
    run: history.Responder,
    config: AssociativeLoss,
    head: Float[Array, "vocab D"],
    batch: Batch,
    pool: Pool,
) -> Metrics:
    facts, passages = batch.example.facts, batch.example.passages
    fresh, prose = run(facts.places, facts.born), run(passages.places, passages.born)
    (at_birth, learnt), (fluency, _) = score_answers(
        head,
        (fresh.hidden, facts.targets),
        (prose.hidden, passages.targets),
        most=batch.example.labels.place.size
        + passages.targets.size,  # An answer's token has a label.
    )
    scored = []  # The tokens of each call, of which only the last has a gradient.

    def score(chosen: Int[Array, "S N"], times: Int[Array, "S N"]) -> Float[Array, "S N"]:
        places, targets, teacher = _pick((facts.places, facts.targets, batch.teacher), chosen)
        hidden = run(places, times).hidden
        scored.append((targets >= 0).sum())
        [(gold, _)] = score_answers(head, (hidden, targets), most=chosen.size * WINDOW)
        return gold + mean_shift(hidden, head, targets, teacher) if config.needs_teacher else gold

    retention = retention_term(config, score, Anchors(at_birth, learnt, facts.born), pool)
    # A token's way through the head counts once, and its gradient's once more.
    trained = (facts.targets >= 0).sum() + (passages.targets >= 0).sum() + sum(scored[-1:])
    moves = jax.vmap(move_loss, (0, 0, None))(fresh.moves, facts.moves, config.unknown)
    return retention | {
        "lm": -fluency.mean(),
        "absorption": -jax.vmap(masked_mean)(at_birth, facts.targets[..., -1] >= 0).mean(),
        "state_moves": moves.mean(),
        "head_passes": (2 * trained + sum(scored[:-1])) / len(pool.facts),
    }


_pick = jax.vmap(lambda tree, chosen: jax.tree.map(lambda values: values[chosen], tree))
