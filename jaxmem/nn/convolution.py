"""A short causal convolution of each channel, which carries its last inputs from call to call."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Tail = Float[Array, "B W-1 C"]
"""The last inputs of each row, oldest first, with zeros for those before its segment."""


def convolve(
    weight: Float[Array, "W C"],
    x: Float[Array, "B T C"],
    tail: Tail,
    lengths: Int[Array, " B"],
    resets: Bool[Array, "B T"] | None,
    axis_name: str | None,
) -> tuple[Float[Array, "B T C"], Tail]:
    """The outputs and the new tail. A row's padding follows its `lengths` tokens.

    A token sees nothing before the last of `resets`. With `axis_name`, `tail` is that before the
    first device, and every device returns that after the last.
    """
    reach, places = len(weight) - 1, jnp.arange(x.shape[1])[None]
    starts = jnp.full((len(x), 1), -reach)
    if resets is not None:
        starts = jax.lax.cummax(jnp.where(resets, places, -reach), axis=1)

    # These tokens' own share of the new tail, and how far they push the old one out.
    last = lengths[:, None] + jnp.arange(-reach, 0)[None]
    own = jnp.take_along_axis(x, last[..., None], axis=1, mode="clip")
    own = jnp.where((last >= starts[:, -1:].clip(0))[..., None], own, 0)
    push = jnp.where(starts[:, -1] < 0, lengths, reach)
    if axis_name is None:
        after = _pushed(tail, own, push)
    else:
        tail, after = _over_devices(tail, own, push, axis_name)

    inputs, y = jnp.concatenate([tail, x], axis=1), weight[None, -1:] * x
    for lag in range(1, reach + 1):
        earlier = inputs[:, reach - lag : -lag]
        if resets is not None:
            earlier = jnp.where((places - lag >= starts)[..., None], earlier, 0)
        y += weight[None, None, reach - lag] * earlier
    return y, after


def _pushed(tail: Tail, own: Tail, push: Int[Array, " B"]) -> Tail:
    kept = push[:, None, None] + jnp.arange(tail.shape[1])[None, :, None]
    return own + jnp.take_along_axis(tail, kept, axis=1, mode="fill", fill_value=0)


def _over_devices(tail: Tail, own: Tail, push: Int[Array, " B"], axis: str) -> tuple[Tail, Tail]:
    """The tail before this device's tokens, and that after all devices'."""
    (owns, pushes), place = jax.lax.all_gather((own, push), axis), jax.lax.axis_index(axis)
    for index in range(len(owns) - 1):
        tail = jnp.where(index < place, _pushed(tail, owns[index], pushes[index]), tail)
    after = jnp.where(place == len(owns) - 1, _pushed(tail, own, push), 0)
    return tail, jax.lax.psum(after, axis)
