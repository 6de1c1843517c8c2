"""What dates and speakers decide in code, whatever the weights."""

import datetime

import numpy as np
import pytest

from jaxmem.memory.episodic import pages, recall, speakers
from jaxmem.memory.episodic.speakers import ASKED_ABOUT, BY_ASSISTANT, SOMEBODY_ELSE, UNRELATED

MOVES = [
    ("Bo lives in Riga.", "2023-04-01"),
    ("Bo lives in Oslo.", "2025-06-01"),
    ("Bo lives in Tartu.", "2021-02-10"),
]


def page(memory, notes, question):
    state = memory.empty()
    for text, time in notes:
        state = memory.write(state, text, time=time)
    contents, index = memory.contents(state), memory.answerer.index
    recalled = recall.recall(index, contents, question)
    return pages.fitted(index.tokenizer, contents, recalled, 256, 256).text.split("\n\n", 1)


def towns(text):
    return [line.split()[-1].rstrip(".") for line in text.splitlines() if line]


@pytest.mark.parametrize(
    ("question", "asked", "read"),
    [
        ("Where does Bo live?", "Where does Bo live?", ["Tartu", "Riga", "Oslo"]),
        ("Where did Bo live in 2022?", "Where did Bo live?", ["Tartu"]),
        ("In May 2024, where did Bo live?", "where did Bo live?", ["Tartu", "Riga"]),
        ("Where did Bo live on 1 April 2023?", "Where did Bo live?", ["Riga"]),
        (
            "Where did Bo live before Friday?",
            "Where did Bo live before Friday?",
            ["Tartu", "Riga", "Oslo"],
        ),
        ("Where did Bo live before Riga?", "Where did Bo live before Riga?", ["Tartu", "Riga"]),
        ("Where will Bo live in 2022?", "Where will Bo live in 2022?", ["Tartu", "Riga", "Oslo"]),
    ],
)
def test_the_reader_gets_what_was_known_by_then_in_order_of_date(episodic, question, asked, read):
    opening, text = page(episodic, MOVES, question)
    assert (opening, towns(text)) == (f"Question: {asked}", read)


@pytest.mark.parametrize(
    "note",
    [
        "In 2022 Bo lived in Bern.",
        "From 2021 to 2024 Bo lived in Bern.",
        "Three years ago Bo lived in Bern.",
    ],
)
def test_a_later_note_about_that_time_is_read(episodic, note):
    _, text = page(episodic, [(note, "2025-08-01"), *MOVES[2:]], "Where did Bo live in 2022?")
    assert towns(text) == ["Tartu", "Bern"]


def test_a_history_is_not_held_to_the_day_that_it_was_stored(episodic):
    notes = [("The mill opened in 1990.", "2025-08-01"), ("Bo ran the mill in Bern.", "2025-08-01")]
    opening, text = page(episodic, notes, "Who ran the mill in 1998?")
    assert opening.endswith("in 1998?") and towns(text) == ["1990", "Bern"]


def test_yesterday_in_a_question_goes_by_the_calendar(episodic):
    days = [datetime.date.today() - datetime.timedelta(ago) for ago in (9, 1)]
    notes = list(zip(("Bo ate in Rome.", "Bo ate in Bern."), days, strict=True))
    assert towns(page(episodic, notes, "Where did Bo eat yesterday?")[1]) == ["Bern"]


def test_a_note_without_an_hour_follows_that_days_earlier_ones(episodic):
    notes = [("Bo is in Rome.", "2025-01-01T09:00"), ("Bo is in Bern.", "2025-01-01")]
    assert towns(page(episodic, notes, "Where is Bo?")[1]) == ["Rome", "Bern"]


def test_nothing_is_known_of_a_time_before_the_first_note(episodic):
    state = episodic.write(episodic.empty(), MOVES[0][0], time=MOVES[0][1])
    [answer] = episodic.answer([state], ["Where did Bo live in 2019?"])
    assert (answer.text, answer.confidence) == ("unknown", 1)
    assert episodic.recall(state, "Where did Bo live in 2019?") == []


def test_a_note_without_a_date_is_as_new_as_any_before_it(episodic):
    _, text = page(episodic, [*MOVES, ("Bo lives in Bern.", None)], "Where does Bo live?")
    assert towns(text) == ["Tartu", "Riga", "Oslo", "Bern"]


def test_times_are_ordered_across_zones(episodic):
    notes = [("Bo is in Rome.", "2025-01-01T09:00-05:00"), ("Bo is in Bern.", "2025-01-01T12:00Z")]
    assert towns(page(episodic, notes, "Where is Bo?")[1]) == ["Bern", "Rome"]


@pytest.mark.parametrize(
    ("question", "is_shown"), [("When did Bo sing?", True), ("Who sang?", False)]
)
def test_a_date_takes_room_only_if_it_is_asked_about(episodic, question, is_shown):
    _, text = page(episodic, [("(2025-03-14) Bo: I sang.", None)], question)
    assert text == "(2025-03-14) " * is_shown + "Bo: I sang."


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Where do I live?", [ASKED_ABOUT, ASKED_ABOUT, BY_ASSISTANT, SOMEBODY_ELSE]),
        ("where's my key", [ASKED_ABOUT, ASKED_ABOUT, BY_ASSISTANT, SOMEBODY_ELSE]),
        ("Where does Dr. Roy live?", [UNRELATED, SOMEBODY_ELSE, BY_ASSISTANT, ASKED_ABOUT]),
        ("Tell me who won World War I in the US.", [UNRELATED, UNRELATED, BY_ASSISTANT, UNRELATED]),
    ],
)
def test_i_is_the_user(question, expected):
    names = ["", "User", "assistant", "Ann Roy"]
    assert speakers.roles(question, names, np.arange(4)).tolist() == expected


def test_the_assistants_partner_is_the_user_under_any_name():
    roles = speakers.roles("Where do I live?", ["Ann", "Bo", "assistant"], np.array([1, 2, 1, 0]))
    assert roles.tolist() == [ASKED_ABOUT, BY_ASSISTANT, ASKED_ABOUT, SOMEBODY_ELSE]


@pytest.mark.parametrize(
    ("turns", "reply_to"),
    [
        ([("Ann", "What dog is it? I love dogs."), ("Bo", "A beagle.")], "What dog is it?"),
        ([("Ann", "Name your dog's breed."), ("Bo", "A beagle.")], "Name your dog's breed."),
        ([("Ann", "A pet?"), ("Bo", "Oh yes!"), ("Bo", "A beagle.")], "A pet?"),
        ([("Ann", "Any news?"), (None, "Our neighbours bought a beagle today.")], None),
        ([(None, "What dog is it?"), (None, "A beagle.")], "What dog is it?"),
        ([("Ann", "Good morning."), ("Bo", "Our neighbours bought a beagle today.")], None),
    ],
)
def test_a_reply_comes_with_what_it_answers(episodic, turns, reply_to):
    state = episodic.empty()
    for speaker, text in turns:
        state = episodic.write(state, text, speaker)
    [reply] = episodic.recall(state, "beagle", limit=1)
    assert (reply.text, reply.reply_to) == (turns[-1][1], reply_to)
    asked = [each.id for each in episodic.episodes(state) if each.speaker == "Ann"]
    if asked:
        assert episodic.recall(episodic.forget(state, asked), "beagle")[0].reply_to is None
