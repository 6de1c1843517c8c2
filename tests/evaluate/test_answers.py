import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.data import Fact
from jaxmem.evaluate.answers import Gold

HOME = Gold.of(
    Fact("Where does Mara Voss live?", "New Oslo"),
    "Teo works at Belex. Mara Voss moved from Tarnow to New Oslo last spring.",
    rivals=["Belex", "Tarnow"],
)


@pytest.mark.parametrize(
    "reply",
    [
        "New Oslo",
        "  new   OSLO. ",
        '"The New Oslo"',
        "**New Oslo**",
        "1. New Oslo",
        "Answer: New Oslo",
        "Mara Voss lives in New Oslo.",
        "Based on the information given, she resides in New Oslo now.",
        "Mara Voss moved from Tarnow to New Oslo last spring.",
        "Mara Voss lives in New Oslo with her two cats.",
        "New Oslo, which is a port.",
    ],
)
def test_one_answer_is_right_in_any_frame(reply):
    assert HOME.accepts(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Oslo",
        "New Oslofjord",
        "New Oslo or Tarnow",
        "New Oslo, Tarnow",
        "New Oslo Belex",
        "New Oslo\nLima\nPerth",
        "New Oslo. Lima.",
        "She lives in New Oslo. She lives in Lima.",
        "in New Oslo, in Lima",
        "New Oslo as well as Lima",
        "New Oslo in winter, Lima in summer",
        "Mara Voss does not live in New Oslo.",
        "Mara Voss doesn't live in New Oslo.",
        "Teo lives in New Oslo.",
        "Teo works at Belex. Mara Voss moved from Tarnow to New Oslo last spring.",
    ],
)
def test_guesses_denials_and_near_misses_are_wrong(reply):
    assert not HOME.accepts(reply)


@given(
    guesses=st.lists(st.from_regex("[A-Z][xz][a-z]{3}", fullmatch=True), min_size=1, max_size=4),
    place=st.integers(0, 4),
    separator=st.sampled_from([" ", ", ", " or ", " and ", "\n", "\n- ", ". ", "/", "; ", "? "]),
    opening=st.sampled_from(["", "Mara Voss lives in "]),
)
def test_no_list_of_guesses_passes(guesses, place, separator, opening):
    guesses.insert(place, "New Oslo")
    reply = opening + separator.join(guesses)
    assert HOME.is_mentioned(reply)
    assert not HOME.accepts(reply)


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("Python 3.11", "python 3.11.", "Python 3.1"),
        ("3", "It is 3.", "3.11"),
        ("5", "5", "-5"),
        ("5", "5", "5 to 10"),
        ("C++", "c++", "C#"),
        ("$20", "$20", "€20"),
        ("A", "a", "B"),
        ("A", "A.", "It is a B"),
        ("no", "No.", "yes, no"),
        ("St. Louis", "It is in St. Louis.", "Louis"),
        ("Straße", "STRASSE", "Strand"),
        ("Zoë", "Zoe\u0308", "Zoe"),
        ("東京", "東京。", "京都"),
        ("किला", "किला", "काला"),
        ("?!", "?!", ""),
        ("unknown", "The text does not say.", "Unknown, perhaps Oslo"),
        ("unknown", "Unknown.", ""),
    ],
)
def test_normalising_keeps_what_tells_answers_apart(answer, right, wrong):
    gold = Gold.of(Fact("Which one?", answer))
    assert gold.accepts(right)
    assert not gold.accepts(wrong)


def test_echoing_a_question_that_holds_its_answer_is_wrong():
    gold = Gold.of(Fact("Is the door red or blue?", "red"), "The door is red.")
    assert gold.accepts("red")
    assert gold.accepts("The door is red.")
    assert not gold.accepts("Is the door red or blue?")
    assert not gold.accepts("red, blue")


@given(st.text(min_size=1), st.text())
def test_any_answer_matches_itself(answer, question):
    assert Gold.of(Fact(question, answer), answer).accepts(answer)
