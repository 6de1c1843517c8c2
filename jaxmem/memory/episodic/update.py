"""What a state keeps of its rows and of new ones: one of each repeat, and as many as fit.

Time lowers all standings alike, so one sort keeps what evicting sentence by sentence would.
"""

import numpy as np

from jaxmem.errors import InputError
from jaxmem.memory.episodic import slots
from jaxmem.memory.episodic.packing import pack, slots_needed, slots_taken, take
from jaxmem.memory.episodic.slots import MAX_STATE_BYTES, EpisodicState, SlotTable


def without_repeats(rows: SlotTable) -> SlotTable:
    """Of rows that repeat each other, only the last stays. It takes over the first one's id."""
    _, group, counts = np.unique(rows.digest, return_inverse=True, return_counts=True)
    ids, stays = rows.id.copy(), np.ones(len(group), bool)
    last: dict[tuple[int, bytes], int] = {}
    for row in np.flatnonzero((counts[group] > 1) & (rows.digest > 0)).tolist():
        if (content := (group[row], rows.tokens[row].tobytes())) in last:
            stays[last[content]], ids[row] = False, min(ids[row], ids[last[content]])
        last[content] = row
    return rows if stays.all() else take(rows._replace(id=ids), stays)


def require_room(rows: SlotTable, size: int) -> None:
    if (needed := slots_needed(rows)) > size:
        raise too_full(slots.bytes_of(rows, needed))


def too_full(needed_bytes: int) -> InputError:
    enough = 1 << (needed_bytes - 1).bit_length()
    advice = f"Give --state_bytes={enough} to make room"
    if enough > MAX_STATE_BYTES:
        advice = "No state is large enough, so divide it among several"
    return InputError(
        f"that does not fit in the state, so nothing was changed. {advice}, or give --evict to "
        "forget what is least worth keeping. In Python these are state_bytes= and evict=True"
    )


def stored(rows: SlotTable, size: int, written: int) -> tuple[EpisodicState, int]:
    """A state of the episodes of highest standing that fit, and the number of the others."""
    written = int(rows.serial.max(initial=written))
    if slots_needed(rows) <= size:
        return pack(rows, size, written), 0
    standing = slots.standing(rows.worth, written - rows.episode, size)
    order = np.argsort(standing, stable=True)[::-1]
    gone = np.unique(rows.episode[order[slots_taken(take(rows, order)) > size]])
    return pack(take(rows, ~np.isin(rows.episode, gone)), size, written), len(gone)
