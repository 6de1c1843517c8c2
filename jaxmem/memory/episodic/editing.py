"""Changes to rows other than adding text: forgetting, merging, and a file's new version."""

import collections
import datetime
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxmem.memory.episodic import matching, slots, update
from jaxmem.memory.episodic.labels import moments
from jaxmem.memory.episodic.packing import join, take
from jaxmem.memory.episodic.slots import PARTS, SlotTable


def without_trace(rows: SlotTable, gone: Bool[np.ndarray, " N"]) -> SlotTable:
    """A digest covers neighbours and headings, so those that may cover a gone one are cleared."""
    is_inside = rows.opens != slots.OPENS_TEXT
    beside = np.isin(rows.serial, rows.serial[gone & is_inside] - 1)
    beside |= np.isin(rows.serial, rows.serial[gone] + 1) & is_inside
    above = matching.headings(rows)
    below = (above >= 0) & gone[above]
    touched = np.isin(rows.episode, rows.episode[beside | below.any(axis=0)])
    return take(rows._replace(digest=rows.digest * ~touched, under=rows.under * ~below[0]), ~gone)


def merged(rows: SlotTable, other: SlotTable, written: int) -> SlotTable:
    """Both in order of time, with serials after `written`. Only those of `other` get new ids."""
    both = join([rows, other._replace(serial=other.serial + written + 1)])
    times = [*_times(rows), *_times(other)]
    order = np.array(sorted(range(len(times)), key=times.__getitem__), int)
    serials = np.zeros_like(both.serial)
    serials[order] = _serials_after(written, both.serial[order])
    ids = np.where(both.serial > written, serials - both.part, both.id)
    return update.without_repeats(take(_renumbered(both, serials)._replace(id=ids), order))


class Comparison(NamedTuple):
    """What a state holds of a source, beside a new version of it.

    Attributes:
        twins: For each row of `new`, the row of `held` with the same text and heading, or -1.
    """

    held: SlotTable
    new: SlotTable
    twins: Int[np.ndarray, " N"]

    @property
    def lost(self) -> int:
        """How many held episodes the new version lacks."""
        return int(np.sum(np.delete(self.held.part, self.twins[self.twins >= 0]) == 0))

    def added(self, written: int) -> SlotTable:
        """Only the new rows, with serials after `written`, under headings that may be held."""
        is_new, serials = self.twins < 0, self.held.serial[self.twins]
        serials[is_new] = _serials_after(written, self.new.serial[is_new])
        rows = take(_renumbered(self.new, serials), is_new)
        # A list's third "- milk" may have the context that its second had, yet it is no repeat.
        clashes = np.isin(rows.digest, self.held.digest) & (rows.digest > 0)
        digest = rows.digest + (clashes * rows.serial).astype(np.uint32)
        return rows._replace(id=rows.episode, digest=digest)

    def rewritten(self) -> SlotTable:
        """The whole new version, in which what was held keeps its id."""
        return self.new._replace(id=np.where(self.twins < 0, self.new.id, self.held.id[self.twins]))


def compare(held: SlotTable, new: SlotTable) -> Comparison:
    waiting: dict[tuple[bytes, bytes], collections.deque[int]] = collections.defaultdict(
        collections.deque
    )
    for row, _, heading, text in _episodes(held):
        waiting[heading, text].append(row)
    twins = np.full(len(new.id), -1)
    for row, size, heading, text in _episodes(new):
        # A held one has no heading if that was evicted or forgotten.
        if equals := waiting[heading, text] or waiting[b"", text]:
            twins[row : row + size] = equals.popleft() + np.arange(size)
    return Comparison(held, new, twins)


def _episodes(rows: SlotTable) -> Iterator[tuple[int, int, bytes, bytes]]:
    """Each one's first row and size, and the tokens of its heading and of itself."""
    headings, episodes = matching.headings(rows)[0], rows.episode
    for row in np.flatnonzero(rows.part == 0).tolist():
        size = np.count_nonzero(episodes[row : row + PARTS] == episodes[row])
        heading = rows.tokens[headings[row]].tobytes() if headings[row] >= 0 else b""
        yield row, int(size), heading, rows.tokens[row : row + size].tobytes()


def _serials_after(written: int, old: Int[np.ndarray, " N"]) -> Int[np.ndarray, " N"]:
    """With a gap wherever `old` jumps, so that rows which were not neighbours do not seem so."""
    return written + np.cumsum(1 + (np.diff(old, prepend=old[:1] - 1) != 1))


def _renumbered(rows: SlotTable, serials: Int[np.ndarray, " N"]) -> SlotTable:
    heading = matching.headings(rows)[0]
    under = slots.reach((serials - serials[heading]) * (heading >= 0))
    return rows._replace(serial=serials, under=under.astype(rows.under.dtype))


def _times(rows: SlotTable) -> Iterator[datetime.datetime]:
    """A row without a date takes that of the one before it. One without a zone is in UTC."""
    when = datetime.datetime.min.replace(tzinfo=datetime.UTC)
    for moment in moments(rows.labels):
        when = moment.replace(tzinfo=moment.tzinfo or datetime.UTC) if moment else when
        yield when
