"""Speakers, times and sources: what may be one, and which rows have those that are wanted."""

import contextlib
import datetime
import functools
import logging
import os
import re
import unicodedata
from typing import TypedDict, Unpack

import numpy as np
from jaxtyping import Bool, Shaped

from jaxmem.errors import InputError, unknown_name
from jaxmem.memory.sources import sources_named

logger = logging.getLogger(__name__)

Labels = tuple[str, str, str]
"""A speaker, a time and a source, each empty if it is not known."""

Time = str | datetime.date

SPEAKER, TIME, SOURCE = range(3)
LABEL_BYTES, SOURCE_BYTES = 160, 4096

_DAY_OR_MONTH = re.compile(r"\s*(\d\d?)[-./](\d\d?)[-./]")
_START, _END = datetime.datetime(4, 1, 1), datetime.datetime(4, 12, 31, 23, 59, 59, 999_999)


class Where(TypedDict, total=False):
    """Limits on episodes. One that is None does not act.

    Attributes:
        source: A source as it is listed, or the `Path` of a file or folder that was written.
        since, until: Both count in full, so `until="2025-03"` reaches the end of March.
    """

    source: str | os.PathLike[str] | None
    speaker: str | None
    since: Time | None
    until: Time | None


def checked(speaker: object, time: object, source: object) -> Labels:
    time = "" if time is None else _checked_time("time", time)
    return _checked("speaker", speaker), time, _checked("source", source, SOURCE_BYTES)


def selected(labels: Shaped[np.ndarray, "N 3"], **where: Unpack[Where]) -> Bool[np.ndarray, " N"]:
    """The rows within all the limits. A source or a speaker that no row has is an error."""
    if unknown := where.keys() - Where.__annotations__.keys():
        raise unknown_name("argument", min(unknown), Where.__annotations__)
    wanted = np.ones(len(labels), bool)
    if (source := where.get("source")) is not None:
        names = sources_named(source, set(labels[:, SOURCE]) - {""})
        wanted &= np.array([name in names for name in labels[:, SOURCE]], bool)
    if (speaker := where.get("speaker")) is not None:
        if speaker not in (speakers := set(labels[:, SPEAKER]) - {""}):
            cause = unknown_name("speaker", str(speaker), speakers) if speakers else "it names none"
            raise InputError(f"the state holds nothing by {speaker!r}: {cause}")
        wanted &= labels[:, SPEAKER] == speaker
    if (span := (where.get("since"), where.get("until"))) != (None, None):
        wanted[wanted] = _within(labels, wanted, *span)
    return wanted


def moments(labels: Shaped[np.ndarray, "N 3"]) -> list[datetime.datetime | None]:
    """Each row's time, if it is a date. A source with 13/03/2025 shows what its 11/03/2025 is."""
    pairs = list(zip(labels[:, TIME], labels[:, SOURCE], strict=True))
    distinct = set(pairs)
    shown = {
        (source, int(found[1]) > 12)
        for time, source in distinct
        if (found := _DAY_OR_MONTH.match(time)) and max(map(int, found.groups())) > 12
    }
    day_first = {source: first for source, first in shown if (source, not first) not in shown}
    read = {(time, source): _moment(time, day_first.get(source)) for time, source in distinct}
    return [read[pair] for pair in pairs]


def _within(
    labels: Shaped[np.ndarray, "N 3"],
    among: Bool[np.ndarray, " N"],
    since: Time | None,
    until: Time | None,
) -> list[bool]:
    first = _moment(_checked_time("since", since)) if since is not None else None
    last = _moment(_checked_time("until", until), None, _END) if until is not None else None
    if first and last and not _in_order(first, last):
        raise InputError(f"since is {since}, which is later than until, {until}")
    times = [each for each, wanted in zip(moments(labels), among, strict=True) if wanted]
    if unclear := [x for x, read in zip(labels[among, TIME], times, strict=True) if x and not read]:
        logger.warning("Left out what has a time such as %r, which is no one date.", unclear[0])
    return [
        each is not None and _in_order(first or each, each) and _in_order(each, last or each)
        for each in times
    ]


def _in_order(one: datetime.datetime, other: datetime.datetime) -> bool:
    """By the clock on the wall, unless both have a zone."""
    if one.tzinfo and other.tzinfo:
        return one <= other
    return one.replace(tzinfo=None) <= other.replace(tzinfo=None)


@functools.lru_cache(maxsize=2**15)
def _moment(
    time: str, day_first: bool | None = None, default: datetime.datetime = _START
) -> datetime.datetime | None:
    """`time`, if it is one date with a year. What it leaves out comes from `default`."""
    if default == _START:
        with contextlib.suppress(ValueError):  # The usual form, which is far quicker to read.
            return datetime.datetime.fromisoformat(time)

    from dateutil import parser

    # A missing year, or a day and month that could be swapped, makes the two readings differ.
    may_swap = bool(_DAY_OR_MONTH.match(time))
    readings = ((4, may_swap and day_first is True), (8, may_swap and day_first is not False))
    try:
        one, other = (
            parser.parse(time, default=default.replace(year=year), dayfirst=order)
            for year, order in readings
        )
        one.utcoffset()  # Raises for a zone that cannot be.
        return one if one == other else None
    except (ValueError, ArithmeticError):
        return None


def _checked_time(what: str, time: object) -> str:
    if isinstance(time, datetime.datetime):
        time = time.replace(microsecond=0)
    text = _checked(what, time.isoformat() if isinstance(time, datetime.date) else time)
    if not _moment(text):
        raise InputError(
            f"{what} must be an unambiguous date with its year, like 2025-03-14, not {text!r}"
        )
    return text


def _checked(what: str, label: object, most_bytes: int = LABEL_BYTES) -> str:
    if label is None:
        return ""
    if not isinstance(label, str):
        raise InputError(f"{what} must be text, not {label!r:.60}")
    if not label.strip() or any(unicodedata.category(char) in ("Cc", "Cs") for char in label):
        raise InputError(f"{what} must be one line of text, not {label!r:.60}")
    if len(label.encode()) > most_bytes:
        raise InputError(f"{what} may take {most_bytes} bytes, and {label!r:.60} takes more")
    return label
