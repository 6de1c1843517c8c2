"""The state: a table of slots, those in use first and in the order of their writing.

An episode is a sentence. It takes a slot for every `SLOT_TOKENS` tokens, and is evicted whole.
Axes: N slots, T tokens, W words, K key size.
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt

from jaxmem.errors import InputError

AnyArray: TypeAlias = Any
"""NumPy's while it is built on the host, and JAX's once it is on a device."""

SLOT_TOKENS, SLOT_WORDS, PARTS = 32, 20, 4
EPISODE_TOKENS = PARTS * SLOT_TOKENS
OPENS_LINE, OPENS_TEXT = 1, 2

AGEING = 0.15
"""The worth that a slot loses while as many are written as the state has."""

NAME_BYTES = 512
MAX_STATE_BYTES = 2**30

_FEWEST_SLOTS = 2 * PARTS
_SHELTERED_SHARE = 16  # The newest slots, one in this many, stay whatever they are worth.


class SlotTable(NamedTuple):
    """A spare slot is all zeros, but for any labels that `packing` spells in its tokens."""

    serial: Int[AnyArray, " N"]  # Its place among all the slots ever written, from 1.
    id: Int[AnyArray, " N"]  # Of its episode, which keeps it when it is written again.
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
    def episode(self) -> Int[AnyArray, " N"]:
        """Equal for the slots of one episode: the serial of its first."""
        return self.serial - self.part


class EpisodicState(NamedTuple):
    slots: SlotTable
    names: UInt[AnyArray, " bytes"]  # The first of its labels, in UTF-8 with zeros between.
    written: Int[AnyArray, ""]


def blank_slots(size: int, key_dim: int, vocab_size: int) -> SlotTable:
    def zeros(dtype: type, *shape: int) -> np.ndarray:
        return np.zeros((size, *shape), dtype)

    return SlotTable(
        serial=zeros(np.int32),
        id=zeros(np.int32),
        part=zeros(np.uint8),
        tokens=zeros(np.uint16 if vocab_size <= 2**16 else np.uint32, SLOT_TOKENS),
        length=zeros(np.uint8),
        words=zeros(np.uint16, SLOT_WORDS),
        key=zeros(np.int8, key_dim),
        worth=zeros(np.float16),
        labels=zeros(np.uint32, 3),
        level=zeros(np.uint8),
        opens=zeros(np.uint8),
        under=zeros(np.uint16),
        digest=zeros(np.uint32),
    )


def blank_like(table: SlotTable, size: int) -> SlotTable:
    return blank_slots(size, table.key.shape[1], 256**table.tokens.itemsize)


def blank_state(size: int, key_dim: int, vocab_size: int) -> EpisodicState:
    names = np.zeros(NAME_BYTES, np.uint8)
    return EpisodicState(blank_slots(size, key_dim, vocab_size), names, np.int32(0))


def size_within(state_bytes: int, key_dim: int, vocab_size: int) -> int:
    """The most slots whose state, with every array counted, fits in `state_bytes`."""
    fixed, one = (count_bytes(blank_state(size, key_dim, vocab_size)) for size in (0, 1))
    least = fixed + _FEWEST_SLOTS * (one - fixed)
    if not isinstance(state_bytes, int) or not least <= state_bytes <= MAX_STATE_BYTES:
        raise InputError(
            f"state_bytes must be at least {least} and at most {MAX_STATE_BYTES} (1 GiB), "
            f"but is {state_bytes!r}"
        )
    return (state_bytes - fixed) // (one - fixed)


def count_bytes(tree: Any) -> int:
    return sum(array.nbytes for array in jax.tree.leaves(tree))


def bytes_of(table: SlotTable, size: int) -> int:
    """Of a state with `size` slots like those of `table`."""
    return NAME_BYTES + np.int32().nbytes + size * count_bytes(blank_like(table, 1))


def reach(distance: AnyArray) -> AnyArray:
    """`distance` as `SlotTable.under` has it: a heading that is too far back is none."""
    return distance * ((distance > 0) & (distance < 2**16))


def standing(worth: AnyArray, age: AnyArray, size: int) -> AnyArray:
    """A full state of `size` slots evicts the slot whose standing is lowest."""
    is_sheltered = age < max(size // _SHELTERED_SHARE, PARTS)
    return worth.astype(jnp.float32) - AGEING * age / size + 2.0 * is_sheltered
