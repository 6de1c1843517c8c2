"""Changes to a state other than writing text: forgetting on request, and merging."""

import datetime
import functools
import numbers
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from jaxmem.errors import InputError, unknown_name
from jaxmem.memory.episodic import labels, slots, writing
from jaxmem.memory.episodic.contents import Contents
from jaxmem.memory.episodic.slots import State


def forget(state: State, ids: Iterable[int] | int | None, source: str | None) -> State:
    """Zeroes their slots, and drops the names that nothing else uses."""
    if (ids is None) == (source is None):
        raise InputError("say what to forget: either ids or a source")
    held, names = jax.device_get(state.slots), labels.names_of(state)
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
    return labels.tidied(state._replace(slots=slots.without(state.slots, gone)))


def merge(empty: State, *states: Contents) -> tuple[State, int]:
    """Writes their episodes into `empty` in order of time; also says how many were evicted."""
    timed = sorted((each for side in map(_timed, states) for each in side), key=lambda x: x[0])
    episodes = (((held, at), held.size(at), held.labels(at)) for _, held, at in timed)
    state, replaced, evicted = empty, np.int32(-1), 0
    for batch in writing.batches(empty, episodes):
        rows = [(held, at + part) for held, at in batch for part in range(held.size(at))]
        padding = [(0, writing.block_size(len(rows)) - len(rows))]
        block = slots.Slots(
            *(
                np.pad(
                    [held.slots[i][row] for held, row in rows], padding + [(0, 0)] * (x.ndim - 1)
                )
                for i, x in enumerate(empty.slots)
            )
        )
        each = [held.labels(row) for held, row in rows]
        state, replaced, count = writing.scanned(state, block, each, replaced)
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
    """`time` in UTC, if it is a date with a year. One without a zone is taken to be in UTC."""
    from dateutil import parser

    try:
        one, other = (parser.parse(time, default=datetime.datetime(year, 1, 1)) for year in (4, 8))
        return (
            one.replace(tzinfo=None) - (one.utcoffset() or datetime.timedelta())
            if one == other
            else None
        )
    except (ValueError, OverflowError):
        return None
