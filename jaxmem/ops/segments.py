"""Where packed sequences reset the state."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


def resets(
    ids: Int[Array, "B T"], real: Bool[Array, "B T"], axis_name: str | None
) -> Bool[Array, "B T"]:
    """The tokens whose id differs from that of the last `real` token before them.

    Padding counts only if the next real token has its id, and so shows it to open that segment.
    """
    length = ids.shape[1]
    if length == 0:
        return real
    if axis_name is None:
        return _resets(ids, real)
    # Of each other device, only its first and last real token matter.
    ends = jnp.stack([real.argmax(axis=1), length - 1 - real[:, ::-1].argmax(axis=1)], axis=1)
    their_ids, their_real = (
        jax.lax.all_gather(jnp.take_along_axis(x, ends, axis=1), axis_name, axis=1, tiled=True)
        for x in (ids, real)
    )
    count = their_ids.shape[1]
    later = jnp.arange(count)[None] // 2 - jax.lax.axis_index(axis_name)
    return _resets(
        jnp.hstack([their_ids, ids, their_ids]),
        jnp.hstack([their_real & (later < 0), real, their_real & (later > 0)]),
    )[:, count:-count]


def _resets(ids: Int[Array, "B T"], real: Bool[Array, "B T"]) -> Bool[Array, "B T"]:
    length = ids.shape[1]
    places = jnp.arange(length)[None]
    so_far = jax.lax.cummax(jnp.where(real, places, -1), axis=1)
    before = jnp.pad(so_far, [(0, 0), (1, 0)], constant_values=-1)[:, :-1]
    coming = jax.lax.cummin(jnp.where(real, places, length), axis=1, reverse=True)

    def same_id(other: Int[Array, "B T"]) -> Bool[Array, "B T"]:
        return jnp.take_along_axis(ids, other, axis=1, mode="clip") == ids

    return (before >= 0) & ~same_id(before) & (coming < length) & same_id(coming)
