"""What a question about the past may be answered from: what was known by then."""

import datetime
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxmem.memory.episodic.contents import Contents
from jaxmem.text import dates
from jaxmem.text.outline import spoken
from jaxmem.text.words import quotation

_PAST = re.compile(r"\b(?:did|was|were|had|used to|wh(?:o|at) \w+[^e\W]ed)\b", re.IGNORECASE)
_BEFORE_A_NAME = re.compile(r"\b(?:before|prior to) (?:(?:I|[a-z]+) ){0,3}([A-Z][\w-]+)")
_BRIEF = datetime.timedelta(7)  # A question about so short a period is about an event within it.


class Then(NamedTuple):
    """A question, less any date that `known` has taken care of."""

    question: str
    known: Bool[np.ndarray, " N"]


def as_of(contents: Contents, question: str, matches: Sequence[int]) -> Then | None:
    """None unless the question asks for an earlier time, and its best `matches` have dates."""
    asked, found = question.partition("?")[0], [x for x in matches if contents.is_dated[x]]
    if not (found and _PAST.search(asked)):
        return None
    latest = datetime.date.fromordinal(contents.days.max())
    if period := dates.period_asked(asked, datetime.date.today(), latest):
        return _within(contents, question, period, found)
    if (name := _BEFORE_A_NAME.search(asked)) and not dates.names_a_day(name[1]):
        naming = (x for x in found if quotation(name[1]).search(spoken(contents.text(x))))
        if first := min((contents.days[place] for place in naming), default=0):
            return Then(question, contents.days <= first)
    return None


def _within(
    contents: Contents, question: str, period: dates.Period, found: Sequence[int]
) -> Then | None:
    """A later episode counts too if it tells of that time or an earlier one."""
    known = contents.days <= period.last.toordinal()
    inside = known & (contents.days >= period.first.toordinal())
    is_brief = period.last - period.first < _BRIEF
    told = [
        (place, teller, each)
        for place in found
        for teller, each in _periods_told(contents, place)
        if each.first <= period.last and not (is_brief and each.last < period.first)
    ]
    if told and not known[found].any():  # Such as a history, dated by when it was stored.
        return None
    if is_brief and (inside[found].any() or told):
        known = inside | ~contents.is_dated
    elif is_brief:
        return Then(question, known)
    known[[at for place, teller, _ in told for at in (place, teller)]] = True
    is_spelled = any(each[:2] == period[:2] and not each.is_relative for *_, each in told)
    shorter = f"{question[: period.start]}{question[period.end :]}".strip()
    return Then(question if is_spelled else shorter, known)


def _periods_told(contents: Contents, place: int) -> Iterator[tuple[int, dates.Period]]:
    """By an episode, its headings, or the sentence before it."""
    day, before = datetime.date.fromordinal(contents.days[place]), contents.before(place)
    runs_on = before is not None and not contents.slots.opens[place]
    for teller in (place, *contents.headings(place), *[before or 0] * runs_on):
        for period in dates.periods_said(spoken(contents.text(teller)), day):
            yield teller, period
