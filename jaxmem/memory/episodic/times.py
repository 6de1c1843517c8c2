"""What a question about the past may be answered from: what was known by then."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxmem.memory.episodic.contents import Contents
from jaxmem.text import dates
from jaxmem.text.outline import said
from jaxmem.text.words import content_words

_PAST = re.compile(r"\b(?:did|was|were|had|happened|used to|\w{2,}[^e\W]ed)\b", re.IGNORECASE)
_BEFORE_A_NAME = re.compile(r"\b(?:before|prior to) (?:(?:I|[a-z]+) ){0,3}([A-Z][\w-]+)")


class Then(NamedTuple):
    """A question, less any date that `known` has taken care of."""

    question: str
    known: Bool[np.ndarray, " N"]


def as_of(contents: Contents, question: str, matches: Sequence[int]) -> Then | None:
    """None unless the question asks for an earlier time, and its best `matches` have dates."""
    if not (contents.today and _PAST.search(question)):
        return None
    period, name = dates.period_asked(question, contents.today), _BEFORE_A_NAME.search(question)
    if not (period or name) or not (found := [x for x in matches if contents.date(x)]):
        return None
    if period:
        return _within(contents, question, period, found)
    assert name
    naming = [contents.order[x] for x in found if _words(name[1]) <= _said_words(contents, x)]
    return Then(question, (contents.order <= min(naming)) | ~contents.is_dated) if naming else None


def _within(contents: Contents, question: str, period: dates.Period, found: Sequence[int]) -> Then:
    """A later episode counts too if it speaks of that time, as does the one after it."""
    known = (contents.days <= period.last.toordinal()) | ~contents.is_dated
    phrase = _words(question[period.start : period.end]) - {"back", "before", "during"}
    is_spelled = False
    for place in found:
        for each in (x for x in (place, contents.before(place)) if x is not None):
            spells, day = phrase <= _said_words(contents, each), contents.date(each)
            implied = dates.periods_said(contents.text(each), day) if day else ()
            if spells or any(map(period.overlaps, implied)):
                known[[place, each]], is_spelled = True, is_spelled or spells
    shorter = f"{question[: period.start]}{question[period.end :]}".strip()
    return Then(question if is_spelled or not _words(shorter) else shorter, known)


def _words(text: str) -> set[str]:
    return {word.text for word in content_words(text)}


def _said_words(contents: Contents, place: int) -> set[str]:
    return _words(said(contents.text(place)))
