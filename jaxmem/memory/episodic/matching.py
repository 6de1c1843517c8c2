"""Where a query's words stand in a state. A mask has one bit for each of the Q terms."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt

from jaxmem.memory.episodic.slots import PARTS, AnyArray, SlotTable
from jaxmem.memory.episodic.terms import CLOSE, HASHES, TERMS, Query
from jaxmem.text.outline import LEVELS

PLACES = ("own", "close relative", "relative", "before", "after", "heading", "near", "around")
"""Where an episode may have a term."""

Mask = UInt[Array, " N"]


def find(slots: SlotTable, query: Query) -> UInt[Array, "places N"]:
    """A mask for each of `PLACES` and each slot's episode."""
    groups = (query.terms[:, None], query.relatives[:, :CLOSE], query.relatives[:, CLOSE:])
    own, close, related = (
        over_episode(slots, _having(slots.words, group), jnp.bitwise_or) for group in groups
    )
    size, index = len(own), jnp.arange(len(own))
    first = index - slots.part
    last = over_episode(slots, index, jnp.maximum)
    source = slots.labels[:, 2]
    goes_on = (slots.serial == jnp.roll(slots.serial, 1) + 1) & (source == jnp.roll(source, 1))
    before = jnp.where(goes_on[first], own[first - 1], 0)
    after = jnp.where(goes_on[(last + 1) % size], own[(last + 1) % size], 0)
    above = jnp.where((found := headings(slots)) >= 0, own[found], 0)
    heading = functools.reduce(jnp.bitwise_or, above)
    near = _spread(own, (1, 3))
    return jnp.stack([own, close, related, before, after, heading, near, _spread(near, (9, 18))])


def headings(slots: SlotTable) -> Int[AnyArray, "levels N"]:
    """The slots of the headings that an episode stands under, nearest first, or -1."""
    xp = slots.serial.__array_namespace__()  # Editing works on the host, and recall on a device.
    serials = xp.where(slots.serial > 0, slots.serial, jnp.iinfo(jnp.int32).max)
    wanted = slots.serial - slots.under
    found = xp.searchsorted(serials, wanted)
    chain = [xp.where((slots.under > 0) & (slots.serial[found] == wanted), found, -1)]
    for _ in range(1, LEVELS):
        chain.append(xp.where(chain[-1] >= 0, chain[0][chain[-1]], -1))
    return xp.stack(chain)


def over_episode(
    slots: SlotTable, values: Array, combine: Callable[[Array, Array], Array]
) -> Array:
    """Gives each slot the combination of its episode's values."""
    total = values
    for shift in (*range(1 - PARTS, 0), *range(1, PARTS)):
        same = jnp.roll(slots.episode, shift) == slots.episode
        total = jnp.where(same, combine(total, jnp.roll(values, shift)), total)
    return total


def bits(masks: UInt[Array, "..."]) -> Bool[Array, "... Q"]:
    return (masks[..., None] >> jnp.arange(TERMS, dtype=jnp.uint32)) & 1 > 0


def _having(words: UInt[Array, "N W"], group: UInt[Array, "Q R"]) -> Mask:
    flags = jnp.uint32(1) << jnp.arange(TERMS, dtype=jnp.uint32)
    # A term's hashes differ from each other, so adding flags sets bits.
    table = jnp.zeros(HASHES, jnp.uint32).at[group].add(jnp.where(group > 0, flags[:, None], 0))
    return jnp.bitwise_or.reduce(table[words], axis=1)


def _spread(mask: Mask, steps: tuple[int, ...]) -> Mask:
    for step in steps:
        padded = jnp.pad(mask, step)
        mask |= padded[: len(mask)] | padded[2 * step :]
    return mask
