"""The state, a table of slots, and its update.

An episode is a sentence. It takes a slot for every `SLOT_TOKENS` tokens, and is evicted whole.
Axes: N slots, T tokens, W words, K key size.
"""

import functools
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt

from jaxmem.errors import InputError

AnyArray: TypeAlias = Any
"""NumPy's while it is built on the host, and JAX's once it is on a device."""

SLOT_TOKENS, SLOT_WORDS, PARTS = 32, 20, 4
EPISODE_TOKENS = PARTS * SLOT_TOKENS
OPENS_LINE, OPENS_TEXT = 1, 2

AGEING = 0.15
"""The worth that a slot loses while as many are written as the state has."""

_LABEL_BYTES_A_SLOT, _LABEL_BYTES = 10, 512
_FEWEST_SLOTS = 2 * PARTS
_SHELTERED_SHARE = 16  # The newest slots, one in this many, stay whatever they are worth.


class SlotTable(NamedTuple):
    """An empty slot is all zeros."""

    serial: Int[AnyArray, " N"]  # Its place among all the slots ever written, from 1.
    part: UInt[AnyArray, " N"]  # Its place in its episode, from 0.
    tokens: UInt[AnyArray, "N T"]
    length: UInt[AnyArray, " N"]
    words: UInt[AnyArray, "N W"]  # Hashes of the stems in its text, speaker and time.
    key: Int[AnyArray, "N K"]
    worth: Float[AnyArray, " N"]
    labels: UInt[AnyArray, "N 3"]  # Its speaker, time and source, as numbers of names.
    level: UInt[AnyArray, " N"]  # Of a heading.
    opens: UInt[AnyArray, " N"]
    under: UInt[AnyArray, " N"]  # How many serials back its heading is, or 0.
    digest: UInt[AnyArray, " N"]  # Equal for slots that repeat each other. None repeats 0.

    @property
    def episode(self) -> Int[Array, " N"]:
        """The id of each slot's episode: the serial of its first."""
        return self.serial - self.part


class EpisodicState(NamedTuple):
    slots: SlotTable
    names: UInt[AnyArray, " bytes"]  # Labels in UTF-8, each ended by a zero.
    written: Int[AnyArray, ""]


def blank_slots(size: int, key_dim: int, vocab_size: int) -> SlotTable:
    def zeros(dtype: type, *shape: int) -> np.ndarray:
        return np.zeros((size, *shape), dtype)

    return SlotTable(
        serial=zeros(np.int32),
        part=zeros(np.uint8),
        tokens=zeros(np.uint16 if vocab_size <= 2**16 else np.uint32, SLOT_TOKENS),
        length=zeros(np.uint8),
        words=zeros(np.uint16, SLOT_WORDS),
        key=zeros(np.int8, key_dim),
        worth=zeros(np.float16),
        labels=zeros(np.uint16, 3),
        level=zeros(np.uint8),
        opens=zeros(np.uint8),
        under=zeros(np.uint16),
        digest=zeros(np.uint32),
    )


def blank_state(size: int, key_dim: int, vocab_size: int) -> EpisodicState:
    names = np.zeros(_LABEL_BYTES + _LABEL_BYTES_A_SLOT * size, np.uint8)
    return EpisodicState(blank_slots(size, key_dim, vocab_size), names, np.int32(0))


def size_within(state_bytes: int, key_dim: int, vocab_size: int) -> int:
    """The most slots whose state, with every array counted, fits in `state_bytes`."""
    fixed, one = (count_bytes(blank_state(size, key_dim, vocab_size)) for size in (0, 1))
    if state_bytes < (least := fixed + _FEWEST_SLOTS * (one - fixed)):
        raise InputError(f"state_bytes must be at least {least}, but is {state_bytes}")
    return (state_bytes - fixed) // (one - fixed)


def count_bytes(state: EpisodicState) -> int:
    return sum(array.nbytes for array in jax.tree.leaves(state))


def standing(worth: Float[Array, "..."], age: Int[Array, "..."], size: int) -> Float[Array, "..."]:
    """A full state of `size` slots evicts the slot whose standing is lowest."""
    is_sheltered = age < max(size // _SHELTERED_SHARE, PARTS)
    return worth.astype(jnp.float32) - AGEING * age / size + 2.0 * is_sheltered


@jax.jit
def write(state: EpisodicState, new: SlotTable) -> tuple[EpisodicState, Int[Array, ""]]:
    """The state after one update for each of `new`, by one `jax.lax.scan`, and the evictions.

    The serials of `new` count on from the state's, and 0 is padding. A slot that repeats an older
    one takes that one's place, and so becomes the latest statement.
    """
    size = len(state.slots.serial)

    def update(slots: SlotTable, slot: SlotTable) -> tuple[SlotTable, Bool[Array, ""]]:
        is_held, is_real, now = slots.serial > 0, slot.serial > 0, state.written + slot.serial
        twin = jnp.max(jnp.where(is_held & (slots.digest == slot.digest), jnp.arange(size), -1))
        repeats = (twin >= 0) & (slot.digest > 0) & jnp.all(slots.tokens[twin] == slot.tokens)
        rank = jnp.where(is_held, standing(slots.worth, now - 1 - slots.serial, size), -jnp.inf)
        place = jnp.where(repeats, twin, _first_lowest(rank))
        evicts = is_real & ~repeats & is_held[place]
        gone = evicts & (slots.episode == slots.episode[place])
        slots = slots._replace(serial=jnp.where(gone, 0, slots.serial))
        slot, place = slot._replace(serial=now), jnp.where(is_real, place, size)
        return jax.tree.map(lambda x, row: x.at[place].set(row, mode="drop"), slots, slot), evicts

    slots, evictions = jax.lax.scan(update, state.slots, new)
    written = state.written + new.serial.max()
    return EpisodicState(without(slots, slots.serial == 0), state.names, written), evictions.sum()


@jax.jit
def without(slots: SlotTable, gone: Bool[Array, " N"]) -> SlotTable:
    def blanked(table: Array) -> Array:
        return jnp.where(gone.reshape(-1, *(1,) * (table.ndim - 1)), jnp.zeros_like(table), table)

    return jax.tree.map(blanked, slots)


@jax.jit
def in_order(slots: SlotTable) -> SlotTable:
    """Oldest first, and the empty ones last."""
    order = jnp.argsort(jnp.where(slots.serial > 0, slots.serial, jnp.iinfo(jnp.int32).max))
    return jax.tree.map(functools.partial(jnp.take, indices=order, axis=0), slots)


def _first_lowest(values: Float[Array, " N"]) -> Int[Array, ""]:
    # Two plain reductions, which a CPU vectorises; it does not vectorise an argmin.
    return jnp.min(jnp.where(values == values.min(), jnp.arange(len(values)), len(values) - 1))
