"""Turns frozen features into what a chunk writes and what a question asks for.

Its subclasses say how a key is made. Each builds keys from fixed token codes, which is what lets
unseen names work.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmem import ops
from jaxmem.memory.associative.attention import Attention, Block
from jaxmem.memory.associative.basis import Features, unit_length
from jaxmem.memory.associative.config import MARKS, AssociativeConfig
from jaxmem.memory.associative.numbers import with_numbers
from jaxmem.memory.norms import unit_rms

LOOKBACK = 3
SMALL = nnx.initializers.variance_scaling(0.1, "fan_in", "normal")
_POOL_DIM = 32
_REVISION_SLACK = 1 / 3  # A sure correction replaces a slot from two thirds of the usual cosine.


class Past(NamedTuple):
    """The last P positions that the encoder saw, kept while decoding."""

    segments: Int[Array, " P"]
    tokens: Float[Array, "P K"]
    numerals: Int[Array, " P"]
    hidden: Float[Array, "P W"]
    blocks: tuple[Float[Array, "2 P W"], ...]

    @property
    def codes(self) -> Float[Array, "P K"]:
        """What keys are made of."""
        return with_numbers(self.tokens, self.numerals, self.segments)

    def earlier(self, values: Float[Array, "P X"], distance: int) -> Float[Array, "P X"]:
        return shifted(values, self.segments, distance)

    def pairs(self, codes: Float[Array, "P X"]) -> Float[Array, "P X"]:
        """Neighbours, which tell "Ann Lee" from "Lee Ann". Rolling a code gives a fresh one."""
        return jnp.roll(codes, 1, axis=-1) * jnp.roll(self.earlier(codes, 1), 2, axis=-1)


class Factors(NamedTuple):
    """What keys or queries were made from. Only training looks at it."""

    focus: Float[Array, "*B T 2 S"]  # The weights that pooled the subject and the relation.
    roles: Float[Array, "*B T K"]  # Of unit length.
    revises: Float[Array, "*B T"] | None = None  # The log-odds that a token changes a known value.


class Queries(NamedTuple):
    vectors: Float[Array, "*B T K"]
    hidden: Float[Array, "*B T W"]
    factors: Factors


class Encoder(nnx.Module):
    """One stack serves both sides: chunks see themselves whole, and questions causally."""

    first_slopes = (0.0, 0.0)  # By which a key's two pools favour what is near, before training.

    def __init__(self, config: AssociativeConfig, rngs: nnx.Rngs) -> None:
        width, key_dim = config.width, config.key_dim
        self.key_dim, self.code_dim = key_dim, config.value_dim - MARKS
        self.forgets_locally = not config.traits.dense
        self.embed = nnx.Linear(key_dim + config.context_dim, width, rngs=rngs)
        self.asking = nnx.Param(jax.random.normal(rngs.params(), (width,)) * 0.5)
        self.blocks = nnx.List([Block(width, rngs) for _ in range(config.depth)])
        self.write_pools = Attention(width, _POOL_DIM, self.first_slopes, rngs)
        self.query_pools = Attention(width, _POOL_DIM, (0.0, 0.0), rngs)
        self._add_key_layers(config, rngs)
        self.marks = nnx.Linear(width, MARKS, rngs=rngs)
        self.gates = nnx.Linear(width, 2, kernel_init=SMALL, rngs=rngs)

    def writes(self, features: Features) -> tuple[ops.Writes, Factors]:
        """What every token of a row writes. Padding and openers write nothing."""
        hidden, seen, visible = self._encode(features, self.no_past(0), causal=False)
        keys, factors = self._address(hidden, seen, visible, asking=False)
        codes = unit_length(features.tokens[:, : self.code_dim])
        values = jnp.concatenate([codes, jnp.tanh(self.marks(hidden)) / MARKS], axis=-1)
        worth, forget = self.gates(hidden).T
        revises = forget - 3
        if self.forgets_locally:
            log_decay = jnp.log1p(-_REVISION_SLACK * jax.nn.sigmoid(revises))
        else:
            log_decay = -jax.nn.softplus(forget - 14)  # Starts at no decay to speak of.
        segments = features.segments
        written = (segments > 0) & (segments == jnp.pad(segments, (1, 0))[:-1])
        writes = ops.Writes(
            keys=keys,
            values=values,
            gates=written * (1e-6 + (1 - 2e-6) * jax.nn.sigmoid(worth - 2)),
            log_decay=written * log_decay,
        )
        return writes, factors._replace(revises=revises)

    def queries(self, features: Features, past: Past | None = None) -> tuple[Queries, Past]:
        """At every position, the key of the token that should come next."""
        past = self.no_past(0) if past is None else past
        hidden, seen, visible = self._encode(features, past, causal=True)
        vectors, factors = self._address(hidden, seen, visible, asking=True)
        new = len(hidden)
        blocks = tuple(block[:, new:] for block in seen.blocks)
        kept = jax.tree.map(lambda x: x[new:], seen._replace(blocks=()))._replace(blocks=blocks)
        return Queries(vectors, hidden, factors), kept

    def no_past(self, length: int) -> Past:
        width = self.embed.out_features
        return Past(
            segments=jnp.zeros(length, jnp.int32),
            tokens=jnp.zeros((length, self.key_dim)),
            numerals=jnp.zeros(length, jnp.int32),
            hidden=jnp.zeros((length, width)),
            blocks=tuple(jnp.zeros((2, length, width)) for _ in self.blocks),
        )

    def _encode(
        self, features: Features, past: Past, *, causal: bool
    ) -> tuple[Float[Array, "T W"], Past, Bool[Array, "T S"]]:
        segments = jnp.concatenate([past.segments, features.segments])
        visible = features.segments[:, None] == segments[None, :]
        hidden = self._embedded(features, asking=causal)
        if causal:
            visible = jnp.tril(visible, k=len(past.segments))
            hidden += self.asking[...][None, :]
        caches = []
        for block, cache in zip(self.blocks, past.blocks, strict=True):
            hidden, cache = block(hidden, cache, visible)
            caches.append(cache)
        hidden = unit_rms(hidden)
        tokens = jnp.concatenate([past.tokens, features.tokens])
        numerals = jnp.concatenate([past.numerals, features.numerals])
        seen = Past(
            segments, tokens, numerals, jnp.concatenate([past.hidden, hidden]), tuple(caches)
        )
        return hidden, seen, visible

    def _embedded(self, features: Features, *, asking: bool) -> Float[Array, "T W"]:
        inputs = [features.tokens, features.context.astype(jnp.float32)]
        return self.embed(jnp.concatenate(inputs, axis=-1))

    def _focus(
        self, hidden: Float[Array, "T W"], seen: Past, visible: Bool[Array, "T S"], asking: bool
    ) -> Float[Array, "2 T S"]:
        pools = self.query_pools if asking else self.write_pools
        return pools(hidden, pools.key(seen.hidden), visible)

    @abc.abstractmethod
    def _add_key_layers(self, config: AssociativeConfig, rngs: nnx.Rngs) -> None: ...

    @abc.abstractmethod
    def _address(
        self, hidden: Float[Array, "T W"], seen: Past, visible: Bool[Array, "T S"], *, asking: bool
    ) -> tuple[Float[Array, "T K"], Factors]:
        """The keys of these tokens or, when `asking`, of those that should follow them."""


def shifted(
    values: Float[Array, "S X"], segments: Int[Array, " S"], distance: int
) -> Float[Array, "S X"]:
    """The values `distance` positions back in the same sequence, or zeros."""
    source = jnp.arange(len(values)) - distance
    same = (source >= 0) & (source < len(values)) & (jnp.roll(segments, distance) == segments)
    return jnp.roll(values, distance, axis=0) * same[:, None]
