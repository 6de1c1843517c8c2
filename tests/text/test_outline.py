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
        ("\u200e[12.03.24, 18:40:07] ~\u202fanna k: ok", "anna k", "12.03.24, 18:40:07"),
        (
            "3/12/24, 6:40\u202fPM - \u202a+1 (555) 010-0199\u202c: ok",
            "+1 (555) 010-0199",
            "3/12/24, 6:40 PM",
        ),
        ("12/03/2024, 18:40 - Mum ❤️: ok", "Mum ❤️", "12/03/2024, 18:40"),
        ("~ Ines Dam: I moved.", "Ines Dam", ""),
        ("~ 5 km: we walked it.", "", ""),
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


def test_a_journey_is_no_mail():
    note = "From: Zurich Airport\nTo: Basel\nDate: 3 May 2024\n\nI am allergic to latex."
    assert {(each.speaker, each.time) for each in outline(note)} == {("", "")}


HEADER = "From: Bo\nDate: 4 May 2024\nSubject: Re: Room\n\n"
OLD, NEW = ("It is in A.", "Ann Lee"), ("It is in B.", "Bo")
ENCLOSED = "From: Ann Lee\nSent: 3 May 2024\nSubject: Room\n\nIt is in A."


@pytest.mark.parametrize(
    "quotation",
    [
        "On 3 May 2024, Ann Lee wrote:\n> It is in A.",
        "On Fri, 3 May 2024 at 10:12 AM Ann Lee <\nann@x.org> wrote:\n\n> It is in\n> A.\n\nBye",
        "Am 3 May 2024 um 10:12 schrieb Ann Lee <ann@x.org>:\n> It is in A.",
        f"-----Original Message-----\n{ENCLOSED}",
        f"________________________________\n{ENCLOSED}",
    ],
)
def test_what_a_reply_quotes_comes_first_and_keeps_its_author(quotation):
    old, new = (x for x in outline(f"{HEADER}It is in B.\n\n{quotation}") if x.text[:2] == "It")
    assert (old[:2], "3 May 2024" in old.time, old.is_quoted) == (OLD, True, True)
    assert (new[:2], new.time, new.is_quoted) == (NEW, "4 May 2024", False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "1.\nOn 3 May, Ann wrote:\n> 2.\n> On 2 May, Cy wrote:\n>> 3.",
            [("3.", "Cy"), ("2.", "Ann"), ("1.", "")],
        ),
        (
            f"{HEADER}On 3 May, Ann wrote:\n> 1?\n\n2.\n\n> 3?\n\n4.",
            [("1?", "Ann"), ("2.", "Bo"), ("3?", "Ann"), ("4.", "Bo")],
        ),
        (f"{HEADER}1.\n\n> 2.", [("2.", ""), ("1.", "Bo")]),
        (f"{HEADER}1.\n\nFrom: Cy <c@x.org>\n\n2.", [("1.", "Bo"), ("2.", "Cy")]),
        ("1.\n\nAs Ann wrote:\n\n> 2.", [("1.", ""), ("> 2.", "")]),
    ],
)
def test_the_order_of_a_thread(text, expected):
    assert [each[:2] for each in outline(text) if each.text[-1] in ".?"] == expected


@pytest.mark.parametrize(
    "table",
    [
        "item,price,stock\nbolt,4,120\nwasher,7,910",
        "item, price, stock\nbolt, 4, 120\nwasher, 7, 910",
        'item;price;stock\n"bolt";4;120\nwasher;7;910',
        "item\tprice\tstock\nbolt\t4\t120\nwasher\t7\t910",
        "| item | price | stock |\n|:--|-:|---|\n| bolt | 4 | 120 |\n| washer | 7 | 910 |",
        "item | price | stock\n-----+-------+-----\nbolt | 4 | 120\nwasher | 7 | 910",
        "+---+\n|item|price|stock|\n+===+\n|bolt|4|120|\n+---+\n|washer|7|910|\n+---+",
    ],
)
def test_cells_keep_their_column_names(table):
    assert [x.text for x in outline(f"We sell these.\n{table}\nAsk Bo.") if not x.level] == [
        "We sell these.",
        "item: bolt; price: 4; stock: 120",
        "item: washer; price: 7; stock: 910",
        "Ask Bo.",
    ]


def test_each_part_of_a_wide_row_names_the_row():
    text = ",".join(f"column{n}" for n in range(60)) + "\nbolt" + ",12345" * 59
    _, *parts = (each.text for each in outline(text))
    assert len(parts) > 1 and all(part.startswith("column0: bolt; ") for part in parts)
    assert "".join(parts).count(": 12345") == 59


@pytest.mark.parametrize(
    "lines",
    [
        ["Eggs, milk, bread", "Apples, pears, figs"],
        ["Dear Ann, hello", "Thanks, Bo"],
        ["Ann,1984", "Bo,1990"],
        ["10:00:01,123 INFO up", "10:00:02,456 INFO down"],
        ["| a | b |", "| + | + |", "| - | - |"],
    ],
)
def test_what_is_no_table_stays_as_it_is(lines):
    assert [each.text for each in outline("\n".join(lines))] == lines


def test_signs_are_cells():
    rows = outline("| a | b |\n|---|---|\n| + | + |\n| - | - |\n| --- | --- |")
    assert [each.text for each in rows][1:] == ["a: +; b: +", "a: -; b: -", "a: ---; b: ---"]


@pytest.mark.parametrize("fence", ["```", "~~~", "````"])
def test_code_has_no_headings_or_speakers_and_keeps_its_indentation(fence):
    code = [fence, "# Live", "From: a@b.c", "if x:", "    y  = 1. Z", "---", "Ann: I go.", fence]
    _, found, last = outline("\n".join(["Run:", *code, "# Next"]))
    assert (found.text, found.speaker, found.level, last.level) == ("\n".join(code), "", 0, 1)


def test_long_code_is_cut_between_lines():
    code = "\n".join(["```", *(f"    call({number})" for number in range(99)), "```"])
    snippets = [each.text for each in outline(code)]
    assert "\n".join(snippets) == code and max(map(len, snippets)) <= 200


def test_tildes_between_scenes_are_no_fence():
    text = "One.\n\n~~~\n\nTwo. Three.\n\n~~~\n\nFour."
    assert [each.text for each in outline(text)] == ["One.", "Two.", "Three.", "Four."]


@given(st.lists(st.sampled_from([HEADER, "On 3 May, Ann wrote:", *'>\n\n\n,|"x ', "---", "```"])))
def test_no_layout_loses_a_word(pieces):
    words = [f"w{number}w" for number in range(len(pieces))]
    text = "".join(
        word if piece == "x" else piece for piece, word in zip(pieces, words, strict=True)
    )
    kept = " ".join(each.text for each in outline(text))
    assert all(word in kept for word in words if word in text)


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
