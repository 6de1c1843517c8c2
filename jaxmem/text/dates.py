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
_COUNT = r"(?:\d\d?|an?|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)"
_UNIT = "(?:day|week|month|year)"
_RELATIVE = (
    r"(?:the )?day (?:before yesterday|after tomorrow)|yesterday|today|tonight|tomorrow|last night"
    rf"|{_COUNT} {_UNIT}s? ago|in {_COUNT} {_UNIT}s?|(?:last|this|next) (?:month|year)"
    r"|(?P<this_day>this (?:morning|afternoon|evening))"
    rf"|(?P<way>last|next) (?:(?P<weekday>{'|'.join(_WEEKDAYS)})"
    r"|(?P<vague>week|weekend|spring|summer|autumn|fall|winter))"
)
_DATED = rf"{_YEAR}-\d\d(?:-\d\d)?|{_DAY} (?:of )?{_MONTH}|{_MONTH} {_DAY}"
_IN = r"(?:(?:back )?in|on|during|as of) (?:the )?(?:(?:end|start) of |early |late |mid-)?"
_DATE = rf"(?P<date>(?:{_DATED}|{_MONTH})(?:,? {_YEAR})?|1\d{{3}}|{_YEAR})\b"
_SAID = re.compile(
    rf"(?<![\w,.-])(?:(?:{_RELATIVE})\b|(?:{_IN}|(?=\d|{_MONTH},? \d)){_DATE})", re.IGNORECASE
)
_ASKED = re.compile(
    rf",? ?\b(?:(?:{_RELATIVE})\b|(?:{_IN}|(?P<before>before) ){_DATE}),?", re.IGNORECASE
)
_OPEN_ENDED = re.compile(r"\b(?:since|after|from|between|until)$", re.IGNORECASE)
_REPLY = re.compile(
    rf"(?P<lead>(?:on|since|from|until|by|about) )?(?P<phrase>{_RELATIVE})"
    r"(?P<clock>(?: morning| afternoon| evening| night)?(?:,? at [\w:. ']{1,12})?)",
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
    is_relative: bool


def asks_time(question: str) -> bool:
    return bool(_ASKS_TIME.search(question))


def names_a_day(word: str) -> bool:
    return word.lower() in _WEEKDAYS or bool(re.fullmatch(_MONTH, word))


def period_asked(question: str, today: datetime.date, latest: datetime.date) -> Period | None:
    """Of a question's one phrase like "in 2022", "before May" or "last year".

    A date without a year is the last such by `latest`.
    """
    if not (found := _ASKED.search(question)) or _OPEN_ENDED.search(question[: found.start()]):
        return None
    if _SAID.search(f"{question[: found.start()]} {question[found.end() :]}"):
        return None
    period = _period(found, latest if found["date"] else today)
    if period and found["before"] and period.first > datetime.date.min:
        return period._replace(first=datetime.date.min, last=period.first - datetime.timedelta(1))
    return period


def periods_said(text: str, today: datetime.date) -> Iterator[Period]:
    """Of each phrase like "yesterday", "two years ago" or "May 2020"."""
    return filter(None, (_period(found, today) for found in _SAID.finditer(text)))


def as_date(reply: str, today: datetime.date) -> str:
    """A date for a reply like "yesterday", no more exact than that is. Any other is unchanged."""
    if not (found := _REPLY.fullmatch(reply)) or not (period := _period(found, today)):
        return reply
    if found["vague"]:
        way = "before" if found["way"].lower() == "last" else "after"
        date = f"the {found['vague']} {way} {_spelled(today)}"
    elif (days := (period.last - period.first).days) < 27:
        date = _spelled(period.first + datetime.timedelta(days // 2))
    else:
        date = f"{period.first:%B} " * (days < 31) + str(period.first.year)
    return f"{found['lead'] or ''}{date}{found['clock']}"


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
        return Period(day + first, day + last, *found.span(), not found.groupdict().get("date"))
    except OverflowError:  # Past either end of the calendar.
        return None


def _day_and_unit(found: re.Match[str], today: datetime.date) -> tuple[datetime.date | None, str]:
    from dateparser.date import DateDataParser

    if found["weekday"]:  # The library reads no "last Friday".
        step, number = 1 if found["way"].lower() == "next" else -1, found["weekday"].lower()
        return today + relativedelta(days=step, weekday=weekday(_WEEKDAYS.index(number), step)), ""
    named = found.groupdict()
    phrase = named.get("date") or named.get("phrase") or found[0].strip(", ")
    if found["this_day"] or found["vague"] not in (None, "week"):
        phrase = f"{found['way']} week" if found["vague"] else "today"
    base = datetime.datetime.combine(today, datetime.time(12))
    settings = {"RELATIVE_BASE": base, "PREFER_DATES_FROM": "past"}
    read = DateDataParser(["en"], settings=settings).get_date_data(phrase)
    return read.date_obj and read.date_obj.date(), read.period
