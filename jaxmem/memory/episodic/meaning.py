"""Keys from a sentence encoder, and the network that weighs them against shared words.

A key is the signs of a sentence's vector, eight to a byte. A query's vector is kept whole.
Axes: N slots, C candidates, K key size, E = 8 K.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from jaxmem.memory.episodic.speakers import ROLES

CANDIDATES = 96

_RANK, _TRAITS, _WIDTH = 16, 4, 32
_OWN_FEATURES = 3  # Those that `Judge` is given; see there.


def keys_of(vectors: Float[np.ndarray, "N E"]) -> Int[np.ndarray, "N K"]:
    return np.packbits(vectors > 0, axis=-1, bitorder="little").view(np.int8)


def directions(keys: Int[Array, "... K"]) -> Float[Array, "... E"]:
    """Of unit length."""
    bits = (keys[..., None] >> jnp.arange(8, dtype=keys.dtype)) & 1
    return (2.0 * bits - 1).reshape(*keys.shape[:-1], -1) * (8 * keys.shape[-1]) ** -0.5


class Judge(nnx.Module):
    """Looks again at the best episodes, and says how likely it is that any has the answer."""

    def __init__(self, size: int, rngs: nnx.Rngs) -> None:
        zeros = nnx.initializers.zeros
        self.narrow = nnx.Linear(size, _RANK, use_bias=False, rngs=rngs)
        self.widen = nnx.Linear(_RANK, size, use_bias=False, kernel_init=zeros, rngs=rngs)
        self.traits = nnx.Linear(size, _TRAITS, use_bias=False, rngs=rngs)
        features = 2 * (_OWN_FEATURES + 1) + 4 + ROLES + 3 * _TRAITS
        self.up = nnx.Linear(features, _WIDTH, rngs=rngs)
        self.raise_by = nnx.Linear(_WIDTH, 1, kernel_init=zeros, rngs=rngs)
        self.match = nnx.Linear(2 * _WIDTH, 1, kernel_init=zeros, rngs=rngs)

    def similarity(self, keys: Int[Array, "N K"], vector: Float[Array, " E"]) -> Float[Array, " N"]:
        """A sum, where a product of matrices would unpack every key at once."""
        wanted = vector + self.widen(self.narrow(vector))
        return jnp.sum(directions(keys) * wanted / jnp.sqrt(wanted @ wanted + 1e-9), axis=-1)

    def __call__(
        self,
        vector: Float[Array, " E"],
        scores: Float[Array, " C"],
        keys: Int[Array, "C 2 K"],
        features: Float[Array, "C 3"],
        roles: Int[Array, " C"],
        order: Int[Array, " C"],
    ) -> tuple[Float[Array, " C"], Float[Array, ""]]:
        """What to add to each of `scores`, which is never negative, and the logit of a match.

        Args:
            keys: Of each candidate, and of the episode before it, which may be what it answers.
            features: What shared words say of each.
        """
        own, before = directions(keys[:, 0]), directions(keys[:, 1])
        chances = jax.lax.stop_gradient(jax.nn.softmax(scores))
        similar = self.similarity(keys[:, 0], vector)
        direct = jnp.concatenate([features, 4 * similar[:, None]], axis=1)
        # A change shares few words with the question, but resembles the fact that it follows.
        others = chances * (1 - jnp.eye(len(chances)))
        earlier, alike = others * (order[:, None] > order), 4 * own @ own.T
        related = [
            4 * self.similarity(keys[:, 1], vector),
            jnp.sum(others * alike, axis=1),
            jnp.sum(earlier * alike, axis=1),
            earlier.sum(axis=1),
        ]
        traits = map(self.traits, (own, before, jnp.broadcast_to(vector, own.shape)))
        parts = [direct, direct - chances @ direct, jnp.stack(related, axis=1), *traits]
        hidden = jax.nn.gelu(self.up(jnp.concatenate([*parts, jax.nn.one_hot(roles, ROLES)], 1)))
        gains = jax.nn.softplus(4 * self.raise_by(hidden)[:, 0] + 2)
        weights = jax.lax.stop_gradient(jnp.stack([chances, jax.nn.softmax(scores + gains)]))
        return gains, 2 * self.match((weights @ hidden).ravel())[0]
