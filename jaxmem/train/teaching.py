"""Losses that teach keys, gates and moves directly, with neither the state nor the head."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxmem import ops
from jaxmem.memory.basis import unit_length
from jaxmem.memory.config import MARKS
from jaxmem.memory.encoder import Queries
from jaxmem.memory.readout import Move, Readout
from jaxmem.train.episodes import Episode

_SHARPNESS = 25.0
_NO_MATCH = 0.65
"""The cosine of a rival that is always there: the right key must beat it, and no wrong one may."""
_SAME, _DIFFERENT = 0.97, 0.78
"""Where to push the cosines of two keys, on either side of the one at which slots match."""


def teaching_losses(
    readout: Readout,
    writes: ops.Writes,
    focus: Float[Array, "R*T T"],
    queries: Queries,
    episode: Episode,
    *,
    dense: bool,
) -> dict[str, Float[Array, ""]]:
    """The losses of one episode, and `key_accuracy`. Rows come flattened: `[R * T, ...]`.

    `dense` prepares the keys for a dense rule, in which even a distant key adds to what is read.
    """
    lessons, keys = episode.lessons, writes.keys
    vectors, hidden = queries.vectors[lessons.place], queries.hidden[lessons.place]
    copying, answering = lessons.move == Move.COPY, lessons.move >= Move.COPY

    # Other statements of the same question are neither the right key nor a wrong one.
    chunk_of = _chunk_numbers(episode.chunks.segments)
    same_topic = (episode.topics[None, :] == lessons.topic[:, None]) & answering[:, None]
    same_chunk = chunk_of[None, :] == chunk_of[lessons.source][:, None]
    candidates = (writes.gates > 0)[None, :] & ~(same_topic & ~same_chunk)

    cosines = jnp.where(candidates, vectors @ keys.T, -1)
    right = jnp.where(copying, jnp.sum(vectors * keys[lessons.source], axis=-1), _NO_MATCH)
    best = jax.lax.stop_gradient(cosines.max(axis=-1))
    weights = jnp.exp(_SHARPNESS * (cosines - best[:, None]))
    total = jnp.logaddexp(_SHARPNESS * best + jnp.log(weights.sum(axis=-1)), _SHARPNESS * _NO_MATCH)

    if dense:
        # What a dense state gives if no write corrects another: the worst case, and no scan.
        values = (jnp.where(candidates, cosines**2, 0) * writes.gates[None, :]) @ writes.values
        lengths = jnp.sqrt(jnp.sum(values**2, axis=-1) + 1e-6)
        recall = ops.Recall(values / jnp.maximum(lengths, 1)[:, None], lengths)
    else:
        sharper = jax.lax.stop_gradient(weights**2)
        recall = ops.Recall(sharper @ writes.values / sharper.sum(axis=-1, keepdims=True), best)
    wanted = writes.values[lessons.source, :-MARKS]
    purity = jnp.sum(unit_length(recall.values[:, :-MARKS]) * wanted, axis=-1)
    previous = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), recall)
    intent = readout(hidden, recall, previous)

    rivals = candidates & (jnp.arange(len(keys))[None, :] != lessons.source[:, None])
    nearest_rival = jnp.where(rivals, keys[lessons.source] @ keys.T, -1).max(axis=-1)
    replaced = jnp.sum(keys[lessons.source] * keys[lessons.earlier], axis=-1)
    gates = jnp.where(writes.gates > 0, writes.gates, 0.5)
    gate_losses = optax.sigmoid_binary_cross_entropy(jax.scipy.special.logit(gates), episode.worth)
    return {
        "keys": masked_mean(total - _SHARPNESS * right, answering),
        "crosstalk": masked_mean(1 - purity, copying),
        "moves": move_loss(intent.moves, lessons.move),
        "gates": masked_mean(gate_losses, writes.gates > 0),
        "replacement": masked_mean(jax.nn.relu(_SAME - replaced), lessons.earlier >= 0)
        + masked_mean(jax.nn.relu(nearest_rival - _DIFFERENT), copying),
        "focus": _focus_loss(focus[lessons.source], lessons.stated_subject)
        + _focus_loss(queries.focus[lessons.place], lessons.asked_subject),
        "key_accuracy": masked_mean(right >= best - 1e-4, copying),
    }


def move_loss(log_probs: Float[Array, "*B 5"], moves: Int[Array, " *B"]) -> Float[Array, ""]:
    chosen = jnp.take_along_axis(log_probs, moves[..., None].clip(min=0), axis=-1)[..., 0]
    return -masked_mean(chosen, moves >= 0)


def masked_mean(values: Array, mask: Bool[Array, " *B"]) -> Float[Array, ""]:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def _focus_loss(weights: Float[Array, "Q T"], spans: Int[Array, "Q 2"]) -> Float[Array, ""]:
    """The divergence of `weights` from an even spread over each span, where there is one."""
    columns = jnp.arange(weights.shape[1])[None, :]
    inside = (spans[:, :1] <= columns) & (columns < spans[:, 1:])
    count = inside.sum(axis=1, keepdims=True)
    terms = -jnp.log(weights * count + 1e-6) / jnp.maximum(count, 1)
    return masked_mean(jnp.sum(terms * inside, axis=1), count[:, 0] > 0)


def _chunk_numbers(segments: Int[Array, "R T"]) -> Int[Array, " R*T"]:
    rows, length = segments.shape
    return (segments + (length + 1) * jnp.arange(rows)[:, None]).ravel()
