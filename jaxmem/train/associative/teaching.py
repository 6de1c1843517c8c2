"""Losses that teach keys, gates and moves directly, with neither the state nor the head."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxmem import ops
from jaxmem.memory.associative.basis import unit_length
from jaxmem.memory.associative.config import MARKS, AssociativeConfig
from jaxmem.memory.associative.encoder import Factors, Queries
from jaxmem.memory.associative.network import Learned
from jaxmem.memory.associative.readout import Move
from jaxmem.ops.overlap import overlap
from jaxmem.ops.rule import for_training, with_params
from jaxmem.train.associative.examples.arrays import Example, Labels

WEIGHTS = {
    **{"keys": 1.0, "crosstalk": 5.0, "moves": 1.0, "gates": 1.0},
    **{"replacement": 3.0, "revision": 0.5, "focus": 0.2, "roles": 0.5},
}
_STATED, _NATURAL = (25.0, 0.65), (50.0, 0.25)
"""For a product of subject and role, and for a sum of words: the sharpness of the softmax, and the
cosine of a rival that is always there. The right key must beat it, and no wrong one may."""
_SAME, _DIFFERENT, _DIFFERENT_IN_PROSE = 0.97, 0.78, 0.83
"""Where to push the cosines of two keys, on either side of the one at which slots match."""
_ROLE_SHARPNESS, _READ_SHARPNESS = 12.0, 50.0
_OPENING_WEIGHT = 4.0


def teaching_losses(
    memory: AssociativeConfig,
    unknown_weight: float,
    learned: Learned,
    writes: ops.Writes,
    factors: Factors,
    queries: Queries,
    example: Example,
) -> dict[str, Float[Array, ""]]:
    """The losses of one example, and `key_accuracy`. Rows come flattened: `[R * T, ...]`.

    Keys for a dense rule are prepared for it, since there even a distant key adds to what is read.
    """
    labels, keys, dense = example.labels, writes.keys, memory.traits.dense
    sums = memory.sums
    is_summed = labels.natural > 0 if memory.keys == "mixed" else jnp.full(len(labels.move), sums)
    sharpness, no_match = jnp.where(is_summed, *jnp.array([_NATURAL, _STATED])[..., None])
    vectors, hidden = queries.vectors[labels.place], queries.hidden[labels.place]
    copying, answering = labels.move == Move.COPY, labels.move >= Move.COPY

    opening = copying & (labels.source == labels.span[:, 0])
    sought, seeking, stress, replaceable = labels.source, copying, jnp.ones(len(copying)), copying
    if sums:
        # Finding an answer is far harder than following it.
        stress = jnp.where(opening, _OPENING_WEIGHT, 1)
        # The tokens of a sentence share most of their keys. Only those of one answer must differ.
        replaceable &= example.worth[labels.source] == 1
        # A query cannot know where an answer in prose ends, so it reads on to see. A stated fact
        # must end by its own marks, since it outlives the token that follows it.
        ends = (labels.move == Move.END) & jnp.roll(copying, 1) & is_summed
        sought = jnp.where(ends, jnp.roll(sought, 1) + 1, sought)
        seeking |= ends & (writes.gates[sought] > 0)

    # Other statements of the same question are neither the right key nor a wrong one.
    same_topic = (example.topics[None, :] == labels.topic[:, None]) & answering[:, None]
    candidates = (writes.gates > 0)[None, :] & ~(same_topic & ~_within(labels.span, len(keys)))

    cosines = jnp.where(candidates, vectors @ keys.T, -1)
    right = jnp.where(seeking, jnp.sum(vectors * keys[sought], axis=-1), no_match)
    best = jax.lax.stop_gradient(cosines.max(axis=-1))
    weights = jnp.exp(sharpness[:, None] * (cosines - best[:, None]))
    total = jnp.logaddexp(sharpness * best + jnp.log(weights.sum(axis=-1)), sharpness * no_match)

    if dense:
        # What a dense state gives if no write corrects another: the worst case, and no scan.
        rule = with_params(for_training(memory.make_rule(), len(keys)), learned.rule_params)
        shares = jnp.where(candidates, overlap(rule, cosines), 0)
        values = (shares * writes.gates[None, :]) @ writes.values
        lengths = jnp.sqrt(jnp.sum(values**2, axis=-1) + 1e-6)
        recall = ops.Recall(values / jnp.maximum(lengths, 1)[:, None], lengths)
    else:
        sharper = jax.lax.stop_gradient(jnp.exp(_READ_SHARPNESS * (cosines - best[:, None])))
        recall = ops.Recall(sharper @ writes.values / sharper.sum(axis=-1, keepdims=True), best)
    wanted = writes.values[labels.source, :-MARKS]
    followed = recall
    if sums and not dense:
        # In natural text the nearest key is often wrong, and its marks say nothing of the end.
        # Whether to start an answer is still decided from what was really found.
        followed = ops.Recall(
            jnp.where(seeking[:, None], writes.values[sought], recall.values), best
        )
        recall = ops.Recall(jnp.where(opening[:, None], recall.values, followed.values), best)
    purity = jnp.sum(unit_length(followed.values[:, :-MARKS]) * wanted, axis=-1)
    previous = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), followed)
    if sums and not dense:
        recall = with_decoys(recall, previous, writes.values, labels, ~is_summed)
    intent = learned.readout(hidden, recall, previous)

    answers, other_token = keys[labels.source], labels.source[None, :] != labels.source[:, None]
    rivals = candidates[:, labels.source] & copying[None, :] & other_token
    rivals &= replaceable[:, None] | (labels.span[:, :1] == labels.span[None, :, 0])
    nearest_rival = jnp.where(rivals, answers @ answers.T, -1).max(axis=-1)
    apart = jnp.where(replaceable, _DIFFERENT, _DIFFERENT_IN_PROSE)
    replaced = jnp.sum(answers * keys[labels.earlier], axis=-1)
    gates = jnp.where(writes.gates > 0, writes.gates, 0.5)
    gate_losses = optax.sigmoid_binary_cross_entropy(jax.scipy.special.logit(gates), example.worth)
    revision_losses = optax.sigmoid_binary_cross_entropy(factors.revises, example.revises)
    return {
        "keys": masked_mean(stress * (total - sharpness * right), answering),
        "crosstalk": masked_mean(1 - purity, copying),
        "moves": move_loss(intent.moves, labels.move, unknown_weight),
        "gates": masked_mean(gate_losses, writes.gates > 0),
        "revision": masked_mean(revision_losses, (example.worth == 1) & (not dense)),
        "replacement": masked_mean(jax.nn.relu(_SAME - replaced), labels.earlier >= 0)
        + masked_mean(jax.nn.relu(nearest_rival - apart), copying),
        "focus": _focus_loss(factors.focus[labels.source], labels.stated_focus)
        + _focus_loss(queries.factors.focus[labels.place], labels.asked_focus),
        "roles": _role_loss(
            factors.roles[labels.source], queries.factors.roles[labels.place], labels
        ),
        "key_accuracy": masked_mean(right >= best - 1e-4, copying),
        "first_key_accuracy": masked_mean(right >= best - 1e-4, opening),
    }


def with_decoys(
    recall: ops.Recall,
    previous: ops.Recall,
    values: Float[Array, "N V"],
    labels: Labels,
    is_stated: Bool[Array, " Q"],
) -> ops.Recall:
    """At every other end of a stated answer, a sure match: the answer's first token once more.

    Another fact may go on where this one ends, as 10.0.0.100 does after 10.0.0.1. Streams seldom
    have such a pair, so the read-out would learn to trust a match above the mark of an end.
    """
    ends = (labels.move == Move.END) & jnp.roll(labels.move == Move.COPY, 1) & is_stated
    ends &= labels.place % 2 == 0
    return ops.Recall(
        jnp.where(ends[:, None], values[jnp.roll(labels.span[:, 0], 1)], recall.values),
        jnp.where(ends, previous.confidence, recall.confidence),
    )


def move_loss(
    log_probs: Float[Array, "*B 5"], moves: Int[Array, " *B"], unknown_weight: float
) -> Float[Array, ""]:
    chosen = jnp.take_along_axis(log_probs, moves[..., None].clip(min=0), axis=-1)[..., 0]
    return -masked_mean(jnp.where(moves == Move.UNKNOWN, unknown_weight, 1) * chosen, moves >= 0)


def masked_mean(values: Array, mask: Bool[Array, " *B"]) -> Float[Array, ""]:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def _focus_loss(weights: Float[Array, "Q 2 T"], spans: Int[Array, "Q 2 2"]) -> Float[Array, ""]:
    """The divergence of `weights` from an even spread over each span, where there is one."""

    def of_pool(weights: Float[Array, "Q T"], spans: Int[Array, "Q 2"]) -> Float[Array, ""]:
        inside = _within(spans, weights.shape[1])
        count = inside.sum(axis=1, keepdims=True)
        terms = -jnp.log(weights * count + 1e-6) / jnp.maximum(count, 1)
        return masked_mean(jnp.sum(terms * inside, axis=1), count[:, 0] > 0)

    return jax.vmap(of_pool, in_axes=1)(weights, spans).sum()


def _role_loss(
    stated: Float[Array, "Q K"], asked: Float[Array, "Q K"], labels: Labels
) -> Float[Array, ""]:
    """Tells relations apart as if every fact of the stream were about one subject.

    Whole keys get only a rival or two with their own subject, which is too few to learn from.
    """
    known = labels.relation >= 0
    same = labels.relation[:, None] == labels.relation[None, :]
    rivals = known[None, :] & ~same

    def against_rivals(cosines: Float[Array, "Q Q"], right: Float[Array, " Q"]) -> Array:
        gaps = jnp.where(rivals, cosines - right[:, None], -2)
        return masked_mean(jnp.log1p(jnp.exp(_ROLE_SHARPNESS * gaps).sum(axis=-1)), known)

    among_stated = stated @ stated.T
    opens = known & (labels.source == labels.span[:, 0])
    other_token = labels.source[:, None] != labels.source[None, :]
    alike = same & opens[:, None] & opens[None, :] & other_token
    return (
        against_rivals(asked @ stated.T, jnp.sum(asked * stated, axis=-1))
        + against_rivals(among_stated, jnp.full(len(known), _SAME))
        + _ROLE_SHARPNESS / 4 * masked_mean(jax.nn.relu(_SAME - among_stated), alike)
    )


def _within(spans: Int[Array, "Q 2"], length: int) -> Bool[Array, "Q length"]:
    positions = jnp.arange(length)[None, :]
    return (spans[:, :1] <= positions) & (positions < spans[:, 1:])
