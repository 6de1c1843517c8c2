"""Speakers, times and headings, read from a text's layout."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.text.normalizing import normalize
from jaxmem.text.outline import outline
from jaxmem.text.words import unbreakable


@pytest.mark.parametrize(
    ("line", "speaker", "time"),
    [
        ("Ines: I moved. It is far.", "Ines", ""),
        ("Ines van Dam (HR): I moved.", "Ines van Dam", ""),
        ("jo_77: my build is broken", "jo_77", ""),
        ("(8 May 2023) Ines: Hello", "Ines", "8 May 2023"),
        ("[09:14] Ines: on it", "Ines", "09:14"),
        ("12/03/2024, 18:40 - Ines: ok", "Ines", "12/03/2024, 18:40"),
        ("王明: 我住在北京。", "王明", ""),
        ("Rent: 5000", "", ""),
        ("Rent: 500 dollars.", "", ""),
        ("Step 1: Boil the water.", "", ""),
        ("Note: we are closed on Monday.", "", ""),
        ("The rule is simple: we never ship on Fridays.", "", ""),
    ],
)
def test_a_turn_labels_all_its_sentences(line, speaker, time):
    assert {(each.speaker, each.time) for each in outline(line)} == {(speaker, time)}


def test_long_turns_do_not_run_together():
    lines = [f"(1 May 2020) {name}: {'and so on ' * 9}to the" for name in ("Ann", "Bo", "Cem")]
    assert [each.speaker for each in outline("\n".join(lines))] == ["Ann", "Bo", "Cem"]


def test_a_mail_is_spoken_by_its_sender():
    mail = "From: Ines Dam <i@x.org>\nDate: 3 May 2024\nSubject: Keys\n\nI have the keys."
    *_, subject, body = outline(mail)
    assert (subject.level, body.speaker, body.time) == (1, "Ines Dam", "3 May 2024")


def test_headings_have_levels():
    text = (
        "Release notes\n\n## 2.1. News\n### Fixed\n- a crash\n\nTo pack:\n- tent\n\nWe left early"
    )
    assert [each.level for each in outline(text)] == [1, 2, 3, 0, 4, 0, 0]


@given(st.lists(st.sampled_from(["Ann", ":", " ", "\n", "\n\n", "# ", ".", "(1 May)", "é", "我"])))
def test_nothing_but_whitespace_and_rules_is_lost(pieces):
    text = "".join(pieces)
    kept = "".join(each.text for each in outline(text))
    assert [c for c in kept if c not in " :"] == [c for c in normalize(text) if c not in " \n:"]


def test_numbers_and_characters_are_unbreakable():
    text = "Bo's 10.0.0.1, 1,000 don't 👩‍👧 東京"
    pieces = ["Bo", "'", "s", "10.0.0.1", ",", "1,000", "don't", "👩‍👧", "東", "京"]
    assert [text[start:end] for start, end in unbreakable(text)] == pieces
