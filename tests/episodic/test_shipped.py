"""The shipped episodic memory, on real weights."""

import dataclasses
import json
import tomllib
from pathlib import Path

import pytest

from jaxmem import Memory
from jaxmem.text.words import words

pytestmark = pytest.mark.real

HERE = Path(__file__).parent
INVOICES = "Invoice 2977 was approved by Cy Young. Invoice 5863 was approved by Di Roe."
VIADUCT = "The Kelmarsh Viaduct is in England. The viaduct was designed by Edmund Farrow."
ALLERGIES = "Priya is allergic to peanuts. Priya is allergic to shellfish."
DENIAL = "Mira Dunn lives in Leeds. Mira Dunn does not live in Porto."
SMALL_CASES = [
    ("Ada's salary is 100000 dollars.", "What is Ada's salary?", "100000 dollars"),
    (INVOICES, "Who approved Invoice 2977?", "Cy Young"),
    ("Room 101 is used by Ada Lind.", "Who uses Room 102?", "unknown"),
    (DENIAL, "Where does Mira Dunn live?", "Leeds"),
    ("Priya lives in Leeds. Does Priya live in Rome?", "Where does Priya live?", "Leeds"),
    ("Mira Dunn is not allergic to peanuts.", "What is Mira Dunn allergic to?", "unknown"),
    (ALLERGIES, "What is Priya allergic to?", "peanuts, shellfish"),
    ("Nora: I live in Bergen.\nFelix: I live in Turin.", "Where does Nora live?", "Bergen"),
    ("I live in Leeds. My brother lives in Cardiff.", "Where does my brother live?", "Cardiff"),
    (VIADUCT, "Who designed the Kelmarsh Viaduct?", "Edmund Farrow"),
    ("Alice Moor lives in Paris.", "where does alice moor live?", "Paris"),
    ("The team budget is 7391.", "What is the team budget?", "7391"),
]
WORKS = "Ida Roon works at Gull Bay.", "Ida Roon works at Moss Mill."
# Each message has a speaker and a date, which may be empty.
CONVERSATIONS = [
    (
        [(WORKS[0], "", "2024-09-01"), (WORKS[1], "", "2019-04-02")],
        "Where does Ida Roon work?",
        "Gull Bay",
    ),
    (
        [(WORKS[1], "", "2019-04-02"), (WORKS[0], "", "2024-09-01")],
        "Where did Ida Roon work in 2020?",
        "Moss Mill",
    ),
    (
        [("I saw the dentist yesterday.", "Ola", "2024-11-06")],
        "When did Ola see the dentist?",
        "5 November 2024",
    ),
    (
        [
            ("I live in Ghent.", "user", "2024-02-01"),
            ("We relocated to Lille in spring.", "user", "2024-07-09"),
        ],
        "Where do I live?",
        "Lille",
    ),
    (
        [
            ("My doctor is Una Berg.", "user", "2024-02-01"),
            ("I now see Pavel Roth instead.", "user", "2024-07-09"),
        ],
        "Who is my doctor?",
        "Pavel Roth",
    ),
    (
        [("Tom Eide keeps a parrot.", "", ""), ("Tom Eide no longer keeps a parrot.", "", "")],
        "What does Tom Eide keep?",
        "unknown",
    ),
    (
        [
            ("The Passat failed its inspection.", "user", "2024-02-01"),
            ("My tomatoes are ripe.", "user", "2024-02-02"),
        ],
        "What car do I drive?",
        "Passat",
    ),
    (
        [
            ("I work in Basel.", "user", "2024-02-01"),
            ("I guess you work in Bern.", "assistant", "2024-02-02"),
        ],
        "Where do I work?",
        "Basel",
    ),
    (
        [("My cousin's birthday is 4 June.", "user", "2024-02-01")],
        "When is my birthday?",
        "unknown",
    ),
    ([("Greta owes me 60 pounds.", "", "")], "How much do I owe Greta?", "unknown"),
    ([("Greta owes me 60 pounds.", "", "")], "How much does Greta owe me?", "60 pounds"),
]


@pytest.fixture(scope="module")
def memory():
    return Memory.load("episodic")


@pytest.mark.parametrize(("text", "question", "answer"), SMALL_CASES)
def test_a_small_case(memory, text, question, answer):
    assert memory.ask(memory.write(memory.empty(), text), question) == answer


@pytest.mark.parametrize(("messages", "question", "answer"), CONVERSATIONS)
def test_todays_answer_about_the_right_person(memory, messages, question, answer):
    state = memory.empty()
    for text, speaker, time in messages:
        state = memory.write(state, text, speaker or None, time or None)
    assert words(memory.ask(state, question)) == words(answer)


def test_everyday_documents_in_one_state(memory):
    documents = tomllib.loads((HERE / "everyday.toml").read_text("utf-8"))["documents"]
    state = memory.write_chunks(memory.empty(), [document["text"] for document in documents])
    right = [
        words(memory.ask(state, question)) in map(words, answers.split("|"))
        for document in documents
        for question, answers in document["questions"]
    ]
    assert sum(right) >= 0.7 * len(right)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_state_answers(memory, version):
    state = memory.load_state(HERE / "samples" / version / "notes.state")
    [answer] = memory.answer([state], ["What is the gate code?"])
    [episode] = answer.episodes
    assert (answer.text, episode.speaker, episode.time, episode.source) == (
        *("2468", "Ann", "2026-03-01", "notes.txt"),
    )


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_state_that_is_full_of_text_and_labels_opens_whole(memory, version):
    episodes = memory.episodes(memory.load_state(HERE / "samples" / version / "full.state"))
    expected = json.loads((HERE / "samples/v1/full.json").read_bytes())
    assert [list(dataclasses.astuple(each)[:5]) for each in episodes] == expected


def test_the_weights_are_small():
    weights = HERE.parents[1] / "jaxmem/memory/shipped/episodic/memory.safetensors"
    assert weights.stat().st_size <= 12_000_000
