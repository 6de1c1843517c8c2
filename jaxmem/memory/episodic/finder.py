"""The learned part of writing and recall: keys, worth, and how much a shared word counts.

It sees the backbone's embeddings and none of its layers, so writing is cheap.
Axes: N slots, T tokens, Q terms, K key size, D hidden size.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, UInt

from jaxmem.memory.episodic import matching, meaning
from jaxmem.memory.episodic.config import EpisodicConfig
from jaxmem.memory.episodic.slots import AnyArray, SlotTable
from jaxmem.memory.episodic.terms import Query
from jaxmem.memory.norms import unit_rms

NOTHING = -1e9
"""The score of a slot that is not the first of an episode."""

_KEY_STEPS = 40  # Of a byte, for a key whose numbers have a root mean square of 1.
_PACE = 8.0  # Adam moves a parameter slowly, and the few below must move by whole units.
_FIRST_CREDITS = (2.0, -1.0, -2.0, -1.0, -1.5, 0.0, -1.5, -2.0)  # Logits, for `matching.PLACES`.


class Scope(NamedTuple):
    """What a search knows of each slot from its labels."""

    allowed: Bool[AnyArray, " N"]
    roles: Int[AnyArray, " N"]  # What its speaker is to the question; see `speakers`.
    order: Int[AnyArray, " N"]  # Its place in order of time.


class Scores(NamedTuple):
    total: Float[Array, " N"]  # The logit that the episode has the answer.
    own: UInt[Array, " N"]  # The terms that it has itself.
    coverage: Float[Array, " N"]  # The share of the terms' weight that it gets.
    similarity: Float[Array, " N"]  # Of its key and the query's.
    match: Float[Array, ""]  # The logit that any episode has the answer.


class Finder(nnx.Module):
    def __init__(self, config: EpisodicConfig, hidden_size: int, rngs: nnx.Rngs) -> None:
        width, zeros = 2 * config.width // 3, nnx.initializers.zeros
        self.project = nnx.Linear(hidden_size, width, rngs=rngs)
        self.up = nnx.Linear(3 * width, width, rngs=rngs)
        self.down = nnx.Linear(width, width, kernel_init=zeros, rngs=rngs)
        self.attend = nnx.Linear(width, 2, kernel_init=zeros, rngs=rngs)
        if config.encoder:
            self.judge = meaning.Judge(8 * config.key_dim, rngs)
        else:
            self.key = nnx.Linear(width, config.key_dim, use_bias=False, rngs=rngs)
            self.ask = nnx.Linear(width, config.key_dim, kernel_init=zeros, rngs=rngs)
        self.learns_keys = not config.encoder
        self.appraise = nnx.Linear(width, 1, kernel_init=zeros, rngs=rngs)
        self.stress = nnx.Linear(width, 1, kernel_init=zeros, rngs=rngs)
        self.credits = nnx.Param(jnp.array(_FIRST_CREDITS) / _PACE)
        self.mix = nnx.Param(jnp.zeros(5))

    def describe(
        self, embeddings: Float[Array, "V D"], slots: SlotTable
    ) -> tuple[Float[Array, "N K"], Float[Array, " N"]]:
        """Each slot's key, and its episode's worth from 0 to 1. Episodes must be whole."""
        hidden, pooled = self._encode(embeddings, slots.tokens, slots.length, 0)
        mean = hidden.sum(axis=-2) / jnp.maximum(slots.length, 1)[:, None]
        appraisal = _PACE * self.appraise(unit_rms(mean))[:, 0]
        worth = jax.nn.sigmoid(appraisal[jnp.arange(len(appraisal)) - slots.part])
        return _KEY_STEPS * unit_rms(self.key(pooled)) if self.learns_keys else slots.key, worth

    def rescale_worth(self, factor: float, shift: float) -> None:
        """Changes every worth's logit, in place."""
        assert self.appraise.bias is not None
        self.appraise.kernel[...] = self.appraise.kernel[...] * np.float32(factor)
        self.appraise.bias[...] = self.appraise.bias[...] * np.float32(factor) + np.float32(
            shift / _PACE
        )

    def score(
        self, embeddings: Float[Array, "V D"], slots: SlotTable, query: Query, scope: Scope
    ) -> Scores:
        hidden, pooled = self._encode(embeddings, query.ids, query.length, 1)
        if self.learns_keys:
            wanted = unit_rms(self.key(pooled) + self.ask(pooled))
            cosines = slots.key.astype(jnp.float32) @ wanted / (_KEY_STEPS * len(wanted))
            cosines = matching.over_episode(slots, cosines, jnp.maximum)
        else:
            cosines = self.judge.similarity(slots.key, query.vector)
        is_first = (slots.serial > 0) & (slots.part == 0)

        masks = matching.find(slots, query)
        found = matching.bits(masks)
        count = jnp.sum(is_first)
        rarity, kin_rarity = (
            jnp.log((count + 1) / (jnp.sum(has & is_first[:, None], axis=0) + 0.5))
            for has in (found[0], found[0] | found[1] | found[2])
        )
        credits = jax.nn.sigmoid(_PACE * self.credits[...])
        missed = jnp.ones(found.shape[1:])
        for place, name in enumerate(matching.PLACES):
            share = kin_rarity / rarity if "relative" in name else 1.0
            missed *= 1 - credits[place] * share * found[place]
        stress = jnp.where(query.required, 1.0, jnp.exp(self.stress(hidden)[query.places, 0]))
        words, floor, brevity, keys, prior = _PACE * self.mix[...]
        weights = (query.terms > 0) * stress * (rarity + jax.nn.softplus(floor))
        shared = (1 - missed) @ weights

        tokens = matching.over_episode(slots, slots.length.astype(jnp.float32), jnp.add)
        length = jnp.log((tokens + 8) / 40)
        total = (
            shared * jnp.exp(words / 4 - 0.5 - brevity / 4 * length)
            + 2 * jnp.exp(keys) * cosines
            + prior * length
        )
        is_about = ~query.required.any() | (found[0] & query.required).any(axis=1)
        total = jnp.where(is_first & is_about & scope.allowed, total, NOTHING)
        coverage, own = (x / (weights.sum() + 1e-6) for x in (shared, found[0] @ weights))
        if self.learns_keys:
            return Scores(total, masks[0], coverage, cosines, jnp.array(jnp.inf))

        scores, best = jax.lax.top_k(total, min(meaning.CANDIDATES, len(total)))
        gains, match = self.judge(
            query.vector,
            scores,
            slots.key[jnp.stack([best, jnp.maximum(best - 1, 0)], axis=1)],
            jnp.stack([2 * coverage, 2 * own, length], axis=1)[best],
            scope.roles[best],
            scope.order[best],
        )
        return Scores(total.at[best].add(gains), masks[0], coverage, cosines, match)

    def _encode(
        self,
        embeddings: Float[Array, "V D"],
        ids: Int[Array, "... T"],
        length: Int[Array, "..."],
        role: int,
    ) -> tuple[Float[Array, "... T width"], Float[Array, "... width"]]:
        mask = (jnp.arange(ids.shape[-1]) < length[..., None])[..., None]
        hidden = self.project(unit_rms(embeddings[ids].astype(jnp.float32))) * mask
        padded = jnp.pad(hidden, [*[(0, 0)] * (hidden.ndim - 2), (1, 1), (0, 0)])
        windows = jnp.concatenate([padded[..., :-2, :], hidden, padded[..., 2:, :]], axis=-1)
        hidden = unit_rms(hidden + self.down(jax.nn.relu(self.up(windows)))) * mask
        weights = jax.nn.softmax(jnp.where(mask, self.attend(hidden)[..., role, None], NOTHING), -2)
        return hidden, jnp.sum(weights * hidden, axis=-2)
