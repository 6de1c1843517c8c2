"""A decoder as a recurrent model: with a window on its attention, its cache has a fixed size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone.cache import Cache, KeyValues, LayerCache
from jaxmem.backbone.decoder import Decoder, cos_and_sin, rotate


class Window(NamedTuple):
    """The recurrent layers' states, and the keys and values of each row's last `W` tokens."""

    layers: tuple[LayerCache, ...]
    mask: Bool[Array, "B W"]


def empty_window(decoder: Decoder, tokens: int) -> Window:
    cache = decoder.init_cache(1, tokens)
    return Window(cache.layers, cache.mask)


def slide(
    decoder: Decoder, window: Window, ids: Int[Array, "B T"], mask: Bool[Array, "B T"]
) -> tuple[Float[Array, "B 1 V"], Window]:
    """The logits of the last column, and the window after `ids`.

    Each token attends to itself and the `W` before it, however the text is divided among calls.
    """
    size = window.mask.shape[1]
    roomy = Cache(*window, cursor=jnp.int32(size)).grown(size + ids.shape[1])
    hidden, cache = decoder.run(decoder.embed(ids), mask, cache=roomy, window=size)
    assert cache is not None
    last = jnp.argsort(cache.mask, axis=1, stable=True)[:, -size:]
    filled = jnp.take_along_axis(cache.mask, last, axis=1)
    take = jax.vmap(lambda row, slots, real: jnp.where(real[:, None], row[:, slots], 0))
    kept = cache.with_slots(lambda x: take(x, last, filled))
    # The oldest token moves to position 0, so that angles stay exact in a stream of any length.
    back = cos_and_sin(decoder.config, jnp.minimum(size - cache.lengths, 0)[:, None])
    layers = tuple(
        each._replace(keys=rotate(each.keys, *back)) if isinstance(each, KeyValues) else each
        for each in kept.layers
    )
    logits = decoder.head(decoder.final_norm(hidden[:, -1:]))
    return logits, Window(layers, filled)
