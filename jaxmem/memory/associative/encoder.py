"""Turns frozen features into what a chunk writes and what a question asks for.

A key, like a query, is the elementwise product of two vectors:

    subject   the codes of the tokens that say whom this is about, pooled by attention
    role      what is said of them, and which tokens of the answer came just before

The cosine of two such products is close to the product of the two cosines, so a match needs both.
The subject is made of fixed token codes, which is what lets unseen names work.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmem import ops
from jaxmem.memory.associative.attention import Attention, Block
from jaxmem.memory.associative.basis import unit_length, unit_rms
from jaxmem.memory.associative.config import MARKS, MemoryConfig

_LOOKBACK = 3  # Enough to find one's place in a number or a code.
_POOL_DIM = 32
_REVISION_SLACK = 1 / 3  # A sure correction replaces a slot from two thirds of the usual cosine.


class Features(NamedTuple):
    """A row of packed sequences. `segments` numbers them from 1; padding is 0."""

    tokens: Float[Array, "*B T K"]
    context: Float[Array, "*B T C"]
    segments: Int[Array, "*B T"]


class Past(NamedTuple):
    """The last P positions that the encoder saw, kept while decoding."""

    segments: Int[Array, " P"]
    tokens: Float[Array, "P K"]
    hidden: Float[Array, "P W"]
    blocks: tuple[Float[Array, "2 P W"], ...]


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

    def __init__(self, config: MemoryConfig, rngs: nnx.Rngs) -> None:
        width, key_dim = config.width, config.key_dim
        small = nnx.initializers.variance_scaling(0.1, "fan_in", "normal")
        self.code_dim = config.value_dim - MARKS
        self.forgets_locally = not config.traits.dense
        self.embed = nnx.Linear(key_dim + config.context_dim, width, rngs=rngs)
        self.asking = nnx.Param(jax.random.normal(rngs.params(), (width,)) * 0.5)
        self.blocks = nnx.List([Block(width, rngs) for _ in range(config.depth)])
        self.write_pools = Attention(width, _POOL_DIM, (0.0, 0.0), rngs)
        self.query_pools = Attention(width, _POOL_DIM, (0.0, 0.0), rngs)
        self.relation = nnx.Linear(key_dim, key_dim, use_bias=False, rngs=rngs)
        # A role of all ones makes the untrained encoder a bag-of-words matcher.
        self.role = nnx.Linear(
            width, key_dim, kernel_init=small, bias_init=nnx.initializers.ones, rngs=rngs
        )
        self.mix = nnx.Linear(width, _LOOKBACK + 1, kernel_init=small, rngs=rngs)
        self.marks = nnx.Linear(width, MARKS, rngs=rngs)
        self.gates = nnx.Linear(width, 2, kernel_init=small, rngs=rngs)

    def writes(self, features: Features) -> tuple[ops.Writes, Factors]:
        """What every token of a row writes. Padding and openers write nothing."""
        hidden, seen, visible = self._encode(features, self.no_past(0), causal=False)
        keys, factors = self._address(self.write_pools, hidden, seen, visible, lag=1)
        codes = unit_length(features.tokens[:, : self.code_dim])
        values = jnp.concatenate([codes, jnp.tanh(self.marks(hidden)) / MARKS], axis=-1)
        worth, forget = self.gates(hidden).T
        revises = forget - 3
        if self.forgets_locally:
            log_decay = jnp.log1p(-_REVISION_SLACK * jax.nn.sigmoid(revises))
        else:
            log_decay = -jax.nn.softplus(forget - 14)  # Starts at no decay to speak of.
        segments = features.segments
        written = (segments > 0) & (segments == _shift(segments, 1))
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
        vectors, factors = self._address(self.query_pools, hidden, seen, visible, lag=0)
        new = len(hidden)
        blocks = tuple(block[:, new:] for block in seen.blocks)
        kept = Past(seen.segments[new:], seen.tokens[new:], seen.hidden[new:], blocks)
        return Queries(vectors, hidden, factors), kept

    def no_past(self, length: int) -> Past:
        width, key_dim = self.role.kernel.shape
        return Past(
            segments=jnp.zeros(length, jnp.int32),
            tokens=jnp.zeros((length, key_dim)),
            hidden=jnp.zeros((length, width)),
            blocks=tuple(jnp.zeros((2, length, width)) for _ in self.blocks),
        )

    def _encode(
        self, features: Features, past: Past, *, causal: bool
    ) -> tuple[Float[Array, "T W"], Past, Bool[Array, "T S"]]:
        segments = jnp.concatenate([past.segments, features.segments])
        visible = features.segments[:, None] == segments[None, :]
        inputs = [features.tokens, features.context.astype(jnp.float32)]
        hidden = self.embed(jnp.concatenate(inputs, axis=-1))
        if causal:
            visible = jnp.tril(visible, k=len(past.segments))
            hidden += self.asking[...][None, :]
        caches = []
        for block, cache in zip(self.blocks, past.blocks, strict=True):
            hidden, cache = block(hidden, cache, visible)
            caches.append(cache)
        hidden = unit_rms(hidden)
        tokens = jnp.concatenate([past.tokens, features.tokens])
        seen = Past(segments, tokens, jnp.concatenate([past.hidden, hidden]), tuple(caches))
        return hidden, seen, visible

    def _address(
        self,
        pools: Attention,
        hidden: Float[Array, "T W"],
        seen: Past,
        visible: Bool[Array, "T S"],
        lag: int,
    ) -> tuple[Float[Array, "T K"], Factors]:
        """Keys or queries. The token before the one addressed is `lag` back."""

        def earlier(distance: int) -> Float[Array, "S K"]:
            same = seen.segments == _shift(seen.segments, distance)
            return _shift(seen.tokens, distance) * same[:, None]

        new = len(hidden)
        mix = 2 * jax.nn.sigmoid(self.mix(seen.hidden) - 1)
        # Pairs of neighbours tell "order 418" from "order 841". Rolling a code gives a fresh one.
        pairs = jnp.roll(seen.tokens, 1, axis=-1) * jnp.roll(earlier(1), 2, axis=-1)
        subject_weights, relation_weights = focus = pools(hidden, pools.key(seen.hidden), visible)
        subject = subject_weights @ (seen.tokens + mix[:, -1:] * pairs)
        role = self.role(hidden) + self.relation(relation_weights @ seen.tokens)
        for back in range(_LOOKBACK):
            code = jnp.roll(earlier(lag + back)[-new:], back + 3, axis=-1)
            role += mix[-new:, back, None] * code
        # Unbounded, a few components would dominate the product and blur subjects together.
        subject, role = jnp.tanh(unit_rms(subject)), jnp.tanh(unit_rms(role))
        return unit_length(subject * role), Factors(focus.swapaxes(0, 1), unit_length(role))


def _shift(values: Array, distance: int) -> Array:
    """Moves along the first axis by `distance`, filling with zeros."""
    padding = [(distance, 0)] + [(0, 0)] * (values.ndim - 1)
    return jnp.pad(values, padding)[: len(values)]
