"""The keys and values that a decoder has already computed."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class KeyValues(NamedTuple):
    keys: Float[Array, "B G S K"]
    values: Float[Array, "B G S K"]


class Cache(NamedTuple):
    """`S` slots a row, filled from the left. Padding takes up a slot but no position.

    Attributes:
        layers: one array pair a layer, so that a loop updates each in place.
        mask: the slots that hold a token.
        cursor: the next slot to write.
        shared: a cache of one row whose tokens come before those of every row here.
    """

    layers: tuple[KeyValues, ...]
    mask: Bool[Array, "B S"]
    cursor: Int[Array, ""]
    shared: "Cache | None" = None

    @property
    def lengths(self) -> Int[Array, " B"]:
        """How many tokens each row has seen."""
        own = self.mask.sum(axis=1)
        return own if self.shared is None else own + self.shared.lengths

    def grown(self, slots: int) -> Self:
        """A copy with `slots` slots in all."""
        extra = (0, slots - self.mask.shape[1])
        layers = jax.tree.map(lambda x: jnp.pad(x, ((0, 0), (0, 0), extra, (0, 0))), self.layers)
        return self._replace(layers=layers, mask=jnp.pad(self.mask, ((0, 0), extra)))
