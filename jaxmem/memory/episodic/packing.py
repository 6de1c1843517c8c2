"""Between a state, its file, and its *rows*: the slots in use, on the host, with labels as text.

Every change to a state unpacks it, works on the rows, and packs them again. Packing spells each
label once, in `EpisodicState.names` and then in the `tokens` of spare slots. So labels and text
share one space, and nothing that is no longer in use leaves a trace.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, UInt

from jaxmem.errors import InputError
from jaxmem.memory import storage
from jaxmem.memory.episodic import slots
from jaxmem.memory.episodic.slots import NAME_BYTES, SLOT_TOKENS, AnyArray, EpisodicState, SlotTable

FORMAT_VERSION = 2


def unpack(state: EpisodicState) -> SlotTable:
    table = jax.device_get(state.slots)
    rows = take(table, slice(np.count_nonzero(table.serial)))
    return rows._replace(labels=np.array(names_of(state), object)[rows.labels])


def pack(rows: SlotTable, size: int, written: int) -> EpisodicState:
    """A state of `size` slots, which must be at least `slots_needed(rows)`."""
    rows, spelled = _numbered(rows)
    table, used = slots.blank_like(rows, size), len(rows.serial)
    for whole, part in zip(table, rows, strict=True):
        whole[:used] = part
    names, spare = np.zeros(NAME_BYTES, np.uint8), table.tokens[used:].view(np.uint8).ravel()
    names[: len(spelled)], rest = spelled[:NAME_BYTES], spelled[NAME_BYTES:]
    spare[: len(rest)] = rest
    return jax.device_put(EpisodicState(table, names, np.int32(written)))


def names_of(state: EpisodicState) -> list[str]:
    """The labels by number. Number 0 is the empty one."""
    serial, tokens, names = jax.device_get((state.slots.serial, state.slots.tokens, state.names))
    return _names(names.tobytes() + tokens[np.count_nonzero(serial) :].tobytes())


def slots_taken(rows: SlotTable) -> Int[np.ndarray, " N"]:
    """How many slots the first row takes with its labels, the first two, and so on."""
    rows, spelled = _numbered(rows)
    ends = np.concatenate([[0], np.flatnonzero(spelled == 0), [len(spelled)]])
    so_far = ends[np.maximum.accumulate(rows.labels.max(axis=1))]
    return np.arange(1, len(so_far) + 1) + _slots_for_names(rows, so_far)


def slots_needed(rows: SlotTable) -> int:
    spelled = "\0".join(set(rows.labels.ravel().tolist()) - {""}).encode()
    return len(rows.serial) + int(_slots_for_names(rows, len(spelled)))


def take(rows: SlotTable, which: Any) -> SlotTable:
    return SlotTable(*(field[which] for field in rows))


def join(tables: Sequence[SlotTable]) -> SlotTable:
    return SlotTable(*map(np.concatenate, zip(*tables, strict=True)))


def to_arrays(state: EpisodicState) -> storage.Arrays:
    """Only the slots in use."""
    return storage.named_arrays(EpisodicState(*_numbered(unpack(state)), state.written))


def from_arrays(arrays: storage.Arrays, header: dict[str, Any], path: Path) -> EpisodicState:
    try:
        if header["format_version"] == 1:  # Its ids were serials, and its slots in any order.
            arrays = arrays | {"slots.id": arrays["slots.serial"] - arrays["slots.part"]}
        rows = SlotTable(*(arrays[f"slots.{field}"] for field in SlotTable._fields))
        rows = take(rows, np.argsort(rows.serial))
        rows = rows._replace(
            labels=np.array(_names(arrays["names"].tobytes()), object)[rows.labels]
        )
        # Version 1 had room for labels beside its slots, so a full one needs more of them now.
        return pack(rows, max(header["size"], slots_needed(rows)), int(arrays["written"]))
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(f"{path} does not hold an episodic state's arrays ({error})") from error


def _slots_for_names(rows: SlotTable, count: AnyArray) -> AnyArray:
    """For so many bytes of them."""
    return -(np.minimum(NAME_BYTES - count, 0) // (SLOT_TOKENS * rows.tokens.itemsize))


def _numbered(rows: SlotTable) -> tuple[SlotTable, UInt[np.ndarray, " bytes"]]:
    """`rows` with labels numbered in order of first use, and their names with zeros between."""
    labels = rows.labels.ravel().tolist()
    numbers = {name: number for number, name in enumerate(dict.fromkeys(["", *labels]))}
    numbered = np.fromiter(map(numbers.__getitem__, labels), np.uint32).reshape(-1, 3)
    spelled = "\0".join(list(numbers)[1:]).encode()
    return rows._replace(labels=numbered), np.frombuffer(spelled, np.uint8)


def _names(spelled: bytes) -> list[str]:
    return ["", *filter(None, spelled.rstrip(b"\0").decode().split("\0"))]
