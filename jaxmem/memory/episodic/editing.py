"""Changes to a state other than writing text: forgetting on request, and merging."""

import datetime
import functools
import numbers
import re
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jaxtyping import Bool

from jaxmem.errors import InputError, unknown_name
from jaxmem.memory.episodic import labels, matching, slots, writing
from jaxmem.memory.episodic.contents import Contents
from jaxmem.memory.episodic.slots import EpisodicState, SlotTable

_DAY_OR_MONTH = re.compile(r"\s*\d\d?[-./]\d\d?[-./]")


def forget(
    state: EpisodicState, ids: Iterable[int] | int | None, source: str | None
) -> EpisodicState:
    """Zeroes their slots, and drops the names that nothing else uses."""
    if (ids is None) == (source is None):
        raise InputError("say what to forget: either ids or a source")
    held, names = jax.device_get(slots.in_order(state.slots)), labels.names_of(state)
    if ids is None:
        sources = {names[number]: number for number in np.unique(held.labels[:, 2]) if number}
        if source not in sources:
            cause = unknown_name("source", str(source), sources) if sources else "it has no sources"
            raise InputError(f"the state holds nothing from {source!r}: {cause}")
        gone = held.labels[:, 2] == sources[source]
    else:
        wanted = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        if not wanted:
            raise InputError("ids is empty, so there is nothing to forget")
        known = set(held.episode[held.serial > 0].tolist())
        for id_ in wanted:
            if isinstance(id_, bool) or not isinstance(id_, numbers.Integral) or id_ not in known:
                raise InputError(f"the state holds no episode with the id {id_!r}")
        gone = np.isin(held.episode, wanted)
    return labels.tidied(state._replace(slots=slots.in_order(_without_trace(held, gone))))


def _without_trace(held: SlotTable, gone: Bool[np.ndarray, " N"]) -> SlotTable:
    """A digest covers neighbours and headings, so those that may cover a gone one are cleared."""
    is_inside = held.opens != slots.OPENS_TEXT
    beside = np.isin(held.serial, held.serial[gone & is_inside] - 1)
    beside |= np.isin(held.serial, held.serial[gone] + 1) & is_inside
    above = np.asarray(matching.headings(jax.device_put(held)))
    below = (above >= 0) & gone[above]
    touched = np.isin(held.episode, held.episode[beside | below.any(axis=0)])
    cleared = held._replace(digest=held.digest * ~touched, under=held.under * ~below[0])
    return slots.without(cleared, gone)


def merge(empty: EpisodicState, *states: Contents) -> tuple[EpisodicState, int]:
    """Writes their episodes into `empty` in order of time; also says how many were evicted."""
    timed = sorted((each for side in map(_timed, states) for each in side), key=lambda x: x[0])
    serials: dict[tuple[Contents, int | None], int] = {}
    following = 1
    for _, held, at in timed:
        # A gap keeps episodes that were not neighbours from seeming so.
        following += bool(serials) and next(reversed(serials)) != (held, held.before(at))
        serials[held, at], following = following, following + held.size(at)
    episodes = (((held, at), held.size(at), held.labels(at)) for _, held, at in timed)
    state, evicted = empty, 0
    for batch in writing.batches(empty, episodes):
        rows = [(held, at, part) for held, at in batch for part in range(held.size(at))]
        size, start = writing.block_size(len(rows)), int(state.written)
        block = jax.tree.map(
            lambda x, size=size: np.zeros((size, *x.shape[1:]), x.dtype), empty.slots
        )
        for row, (held, at, part) in enumerate(rows):
            for table, source in zip(block, held.slots, strict=True):
                table[row] = source[at + part]
            serial, heading = serials[held, at] + part, held.headings(at + part)[:1]
            block.serial[row] = serial - start
            block.under[row] = writing.reach(serial - serials[held, heading[0]]) if heading else 0
        state, count = writing.scanned(state, block, [held.labels(at) for held, at, _ in rows])
        evicted += count
    return state, int(evicted)


def _timed(held: Contents) -> Iterator[tuple[datetime.datetime, Contents, int]]:
    """An episode without a date takes that of the one before it."""
    when = datetime.datetime.min
    for place in held.places:
        when = moment(held.labels(place)[1]) or when
        yield when, held, place


@functools.lru_cache(maxsize=1024)
def moment(time: str) -> datetime.datetime | None:
    """`time` in UTC, if it is one date with a year. One without a zone is taken to be in UTC."""
    from dateutil import parser

    # A missing year, or a day and month that could be swapped, makes the two readings differ.
    readings = ((4, False), (8, bool(_DAY_OR_MONTH.match(time))))
    try:
        one, other = (
            parser.parse(time, default=datetime.datetime(year, 1, 1), dayfirst=day_first)
            for year, day_first in readings
        )
        offset = one.utcoffset() or datetime.timedelta()
        return one.replace(tzinfo=None) - offset if one == other else None
    except (ValueError, ArithmeticError):
        return None
