"""What a decoder keeps of the tokens that it has read."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmem.nn import GatedDeltaCache


class KeyValues(NamedTuple):
    keys: Float[Array, "B G S K"]
    values: Float[Array, "B G S K"]


LayerCache = KeyValues | GatedDeltaCache


class Cache(NamedTuple):
    """`S` slots a row, filled from the left. Padding takes up a slot but no position.

    Attributes:
        layers: one array pair a layer, so that a loop updates each in place. A recurrent layer's
            has no slots: no change of `mask` or `cursor` takes a token out of it again.
        mask: the slots that hold a token.
        cursor: the next slot to write.
        shared: a cache of one row whose tokens come before those of every row here. Only
            attention looks there; `init_cache` starts the recurrent layers from it.
    """

    layers: tuple[LayerCache, ...]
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
        padded = self.with_slots(lambda x: jnp.pad(x, ((0, 0), (0, 0), extra, (0, 0))))
        return padded._replace(mask=jnp.pad(self.mask, ((0, 0), extra)))

    def with_slots(self, change: Callable[..., Array], *others: Self) -> Self:
        """Applies `change` to each array of keys or values, and to its like in `others`."""
        layers = (
            jax.tree.map(change, layer, *rest) if isinstance(layer, KeyValues) else layer
            for layer, *rest in zip(self.layers, *(each.layers for each in others), strict=True)
        )
        return self._replace(layers=tuple(layers))
