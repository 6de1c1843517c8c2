"""English phrases of time, and the days that they stand for when said on a given day."""

import datetime
import re
from collections.abc import Iterator
from typing import NamedTuple

from dateutil.relativedelta import relativedelta, weekday

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    "|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
_COUNT = r"(?:\d{1,3}|an?|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)"
_UNIT = "(?:day|week|month|year)"
_RELATIVE = (
    r"(?:the )?day (?:before yesterday|after tomorrow)|yesterday|today|tonight|tomorrow|last night"
    rf"|{_COUNT} {_UNIT}s? ago|in {_COUNT} {_UNIT}s?|(?:last|this|next) (?:month|year)"
    r"|(?P<this_day>this (?:morning|afternoon|evening))"
    rf"|(?P<way>last|next) (?:(?P<weekday>{'|'.join(_WEEKDAYS)})"
    r"|(?P<vague>week|weekend|spring|summer|autumn|fall|winter))"
)
_ABSOLUTE = (
    rf"{_YEAR}-\d\d(?:-\d\d)?|(?:{_DAY} (?:of )?{_MONTH}|{_MONTH} {_DAY}|{_MONTH})(?:,? {_YEAR})?"
    rf"|{_YEAR}"
)
_SAID = re.compile(rf"\b(?:{_RELATIVE})\b", re.IGNORECASE)
_ASKED = re.compile(
    rf",? ?\b(?:{_RELATIVE}|(?:(?:back )?in|on|during|as of|by|(?P<before>before)) (?:the )?"
    rf"(?:(?:end|start|beginning) of |early |late |mid-)?(?P<date>{_ABSOLUTE}))\b,?",
    re.IGNORECASE,
)
_ASKS_TIME = re.compile(
    r"\b(?:when|date|how long|(?:what|which) (?:day|week|month|year|time))\b", re.IGNORECASE
)


class Period(NamedTuple):
    """The days from `first` to `last`, which characters `start:end` of a text name."""

    first: datetime.date
    last: datetime.date
    start: int
    end: int

    def overlaps(self, other: "Period") -> bool:
        return self.first <= other.last and other.first <= self.last


def asks_time(question: str) -> bool:
    return bool(_ASKS_TIME.search(question))


def period_asked(question: str, today: datetime.date) -> Period | None:
    """Of a phrase like "in 2022", "before May" or "last year"."""
    if not (found := _ASKED.search(question)) or not (period := _period(found, today)):
        return None
    if found["before"] and period.first > datetime.date.min:
        return period._replace(first=datetime.date.min, last=period.first - datetime.timedelta(1))
    return period


def periods_said(text: str, today: datetime.date) -> Iterator[Period]:
    """Of each phrase like "yesterday" or "two years ago"."""
    return filter(None, (_period(found, today) for found in _SAID.finditer(text)))


def with_dates(text: str, today: datetime.date) -> str:
    """`text` with a date for each phrase like "yesterday", no more exact than the phrase is."""

    def spelled(found: re.Match[str]) -> str:
        if found["vague"]:
            way = "before" if found["way"].lower() == "last" else "after"
            return f"the {found['vague']} {way} {_spelled(today)}"
        if not (period := _period(found, today)):
            return found[0]
        days = (period.last - period.first).days
        if days < 27:
            return _spelled(period.first + datetime.timedelta(days // 2))
        return f"{period.first:%B} {period.first.year}" if days < 31 else str(period.first.year)

    return _SAID.sub(spelled, text)


def _spelled(day: datetime.date) -> str:
    return f"{day.day} {day:%B} {day.year}"


def _period(found: re.Match[str], today: datetime.date) -> Period | None:
    try:
        day, unit = _day_and_unit(found, today)
        if not day:
            return None
        first, last = {
            "week": (relativedelta(days=-3), relativedelta(days=3)),
            "month": (relativedelta(day=1), relativedelta(day=31)),
            "year": (relativedelta(month=1, day=1), relativedelta(month=12, day=31)),
        }.get(unit, (relativedelta(), relativedelta()))
        return Period(day + first, day + last, *found.span())
    except OverflowError:  # Past either end of the calendar.
        return None


def _day_and_unit(found: re.Match[str], today: datetime.date) -> tuple[datetime.date | None, str]:
    from dateparser.date import DateDataParser

    if found["weekday"]:  # The library reads no "last Friday".
        step, number = 1 if found["way"].lower() == "next" else -1, found["weekday"].lower()
        return today + relativedelta(days=step, weekday=weekday(_WEEKDAYS.index(number), step)), ""
    phrase = "today" if found["this_day"] else found.groupdict().get("date") or found[0].strip(", ")
    base = datetime.datetime.combine(today, datetime.time(12))
    settings = {"RELATIVE_BASE": base, "PREFER_DATES_FROM": "past"}
    read = DateDataParser(["en"], settings=settings).get_date_data(phrase)
    return read.date_obj and read.date_obj.date(), read.period
