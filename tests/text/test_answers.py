"""What the shipped episodic memory answers from tables, code and mail, on real weights."""

import pytest

from jaxmem import Memory

pytestmark = pytest.mark.real

PARTS = "item,price,stock\nnut,3,55\nwasher,7,910\n"
FERRIES = (
    "| Pier | First | Last |\n|---|---|---|\n| East | 06:40 | 21:10 |\n| West | 07:15 | 19:50 |"
)
ROOMS = (
    "# Small room\n\n```\n# Big room\nbook big\n```\n\nIt has 8 seats.\n\n"
    "# Big room\n\nIt has 60 seats."
)
CONFIG = "# Config\n\n```yaml\nserver:\n  host: db.local\n  port: 5433\n```"
REPLY = (
    "From: Bo <bo@example.org>\nSubject: Re: Meeting\n\nThe meeting is in Leeds.\n\n"
    "On 3 May 2024, Ann Lee wrote:\n> The meeting is in York."
)
CHAT = "12/03/2024, 18:40 - Max: I live in Graz.\n12/03/2024, 18:41 - ~ Uli: I live in Linz."


@pytest.fixture(scope="module")
def memory():
    return Memory.load("episodic")


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        (PARTS, "What is the price of a washer?", "7"),
        (FERRIES, "When is the last West ferry?", "19:50"),
        (ROOMS, "How many seats does the small room have?", "8"),
        (CONFIG, "What is the port?", "5433"),
        (REPLY, "Where is the meeting?", "Leeds"),
        (CHAT, "Where does Uli live?", "Linz"),
    ],
)
def test_an_answer(memory, text, question, answer):
    assert memory.ask(memory.write(memory.empty(), text), question) == answer


def test_code_comes_back_as_it_was_written_and_a_quotation_keeps_its_author(memory):
    state = memory.write(memory.empty(), f"{REPLY}\n\n{CONFIG}", speaker="Bo Lind")
    speakers = {episode.text: episode.speaker for episode in memory.episodes(state)}
    assert speakers[CONFIG.partition("\n\n")[2]] == "Bo Lind"
    assert speakers["The meeting is in York."] == "Ann Lee"
