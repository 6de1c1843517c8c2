"""Phrases of time, as dates."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.text import dates

FRIDAY = datetime.date(2025, 3, 14)


@pytest.mark.parametrize(
    ("phrase", "date"),
    [
        ("yesterday", "13 March 2025"),
        ("Last night", "13 March 2025"),
        ("this morning", "14 March 2025"),
        ("the day after tomorrow", "16 March 2025"),
        ("tomorrow at 5pm", "15 March 2025 at 5pm"),
        ("last Friday", "7 March 2025"),
        ("next Monday", "17 March 2025"),
        ("two weeks ago", "28 February 2025"),
        ("in 3 days", "17 March 2025"),
        ("last week", "the week before 14 March 2025"),
        ("last month", "February 2025"),
        ("last year", "2024"),
        ("three years ago", "2022"),
        *((same, same) for same in ("Fridays", "on Friday", "9 May", "the last train", "todays")),
        *((same, same) for same in ("the last Friday of May", "4,500 years ago", "USA Today")),
    ],
)
def test_a_phrase_becomes_a_date_no_more_exact_than_itself(phrase, date):
    assert dates.as_date(phrase, FRIDAY) == date


@pytest.mark.parametrize(
    ("question", "first", "last"),
    [
        ("Where was I in 2022?", "2022-01-01", "2022-12-31"),
        ("Back in February 2024, who led?", "2024-02-01", "2024-02-29"),
        ("What was it on 3 May, 2023?", "2023-05-03", "2023-05-03"),
        ("What was it as of 2024-07-09?", "2024-07-09", "2024-07-09"),
        ("Who came in June?", "2024-06-01", "2024-06-30"),
        ("Where was I last year?", "2024-01-01", "2024-12-31"),
        ("Where was I before 2022?", "0001-01-01", "2021-12-31"),
    ],
)
def test_a_question_names_a_period(question, first, last):
    assert tuple(map(str, dates.period_asked(question, FRIDAY, FRIDAY)[:2])) == (first, last)


@pytest.mark.parametrize(
    "question",
    [
        *("Who was in room 2022?", "Who was in Mayo?", "What was the report by Jan?"),
        *("What did I read since last year?", "Who won in 2019 and 2023?"),
    ],
)
def test_a_name_a_number_or_an_open_span_is_no_period(question):
    assert dates.period_asked(question, FRIDAY, FRIDAY) is None


@given(st.dates(datetime.date(1900, 1, 1), datetime.date(2200, 1, 1)), st.integers(1, 99))
def test_days_ago_are_counted(today, count):
    [period] = dates.periods_said(f"It was {count} days ago.", today)
    assert period.first == period.last == today - datetime.timedelta(count)


@pytest.mark.parametrize(
    ("today", "phrase"), [(datetime.date.min, "last Monday"), (datetime.date.max, "tomorrow")]
)
def test_a_day_beyond_the_calendar_stays_a_phrase(today, phrase):
    assert dates.as_date(phrase, today) == phrase
