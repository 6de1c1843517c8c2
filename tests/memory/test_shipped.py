"""The shipped vector memories on their real backbone, with sentences that they never saw."""

import dataclasses

import pytest

from jaxmem import InputError, Memory
from jaxmem.data import StreamSpec, generate_stream

pytestmark = pytest.mark.real

FACTS = {
    "The Harrowgate Bridge was designed by Ilse Warnock.": "Who designed the Harrowgate Bridge?",
    "The vault code is 7391.": "What is the vault code?",
    "Project Kestrel uses Python 3.11.": "What does Project Kestrel use?",
    "Lisbon is where Tobias Renk grew up.": "Where did Tobias Renk grow up?",
}
QUESTIONS, ANSWERS = list(FACTS.values()), ["Ilse Warnock", "7391", "Python 3.11", "Lisbon"]


@pytest.fixture(scope="module")
def memory():
    return Memory.load("associative")


@pytest.fixture(scope="module")
def older(memory):
    return Memory.load("smollm2-135m", backbone=memory.backbone)


def answers(memory, state):
    return [completion.text for completion in memory.answer([state] * len(QUESTIONS), QUESTIONS)]


def test_answers_come_from_the_state_and_nowhere_else(memory):
    assert memory.state_bytes <= 8 * 2**20
    assert answers(memory, memory.write(memory.empty(), " ".join(FACTS))) == ANSWERS
    for state in (memory.empty(), memory.write(memory.empty(), "Noor keeps bees in Tartu.")):
        assert answers(memory, state) == ["unknown"] * len(QUESTIONS)


def test_a_new_value_replaces_the_old(memory):
    state = memory.write(memory.empty(), " ".join(FACTS))
    state = memory.write(state, "The vault code is now 2046.")
    assert answers(memory, state) == [ANSWERS[0], "2046", *ANSWERS[2:]]


def test_answers_still_end_once_the_words_round_them_are_evicted(memory):
    spec = StreamSpec("validation", facts=32, tail=176, kinds=("once",), facts_per_chunk=2)
    chunks = generate_stream(spec, 1).chunks
    # Five slots or so for each statement: enough for its answer, and for little else.
    config = dataclasses.replace(memory.config, state_bytes=3 * 2**19)
    small = dataclasses.replace(memory, config=config)
    state = small.write_chunks(small.empty(), [chunk.text for chunk in chunks])
    facts = [fact for chunk in chunks for fact in chunk.facts][:32]
    replies = small.answer([state] * len(facts), [fact.question for fact in facts])
    right = [reply.text == fact.answer for reply, fact in zip(replies, facts, strict=True)]
    assert sum(right) >= 23


def test_numbers_are_copied_exactly(memory):
    values = {"locker number": "1000", "gateway address": "10.0.0.1", "deadline": "2024-01-01"}
    state = memory.write(memory.empty(), " ".join(f"The {k} is {v}." for k, v in values.items()))
    assert {name: memory.ask(state, f"What is the {name}?") for name in values} == values


def test_a_number_does_not_run_on_into_a_longer_one(memory):
    values = {"Kestrel": "10.0.0.1", "Juniper": "10.0.0.100", "Basalt": "10.0.0.11"}
    what = "IP address of the {} server".format
    state = memory.write_chunks(
        memory.empty(), [f"The {what(k)} is {v}." for k, v in values.items()]
    )
    assert {name: memory.ask(state, f"What is the {what(name)}?") for name in values} == values


@pytest.mark.xfail(reason="The shipped weights miss this paraphrase, and say unknown.", strict=True)
def test_prose_is_read(memory):
    state = memory.write(
        memory.empty(),
        "For most of its history the valley lived on wool. That changed in 1871, when a surveyor "
        "named Edda Kroll found copper beneath the eastern ridge, and within a decade the "
        "population had tripled.",
    )
    assert memory.ask(state, "Who discovered copper in the valley?") == "Edda Kroll"


def test_the_older_memory_still_answers(older):
    assert older.state_bytes <= 4 * 2**20
    assert answers(older, older.write(older.empty(), " ".join(FACTS))) == ANSWERS


def test_a_reply_that_never_ends_is_no_answer(older):
    state = older.write(older.empty(), "The locker number is 1000.")
    assert older.ask(state, "What is the locker number?") == "unknown"


def test_a_backbone_that_differs_beyond_the_recorded_sample_is_refused(memory):
    with pytest.raises(InputError, match="not the model that"):
        Memory.load("smollm2-135m", backbone=dataclasses.replace(memory.backbone, full_digest="0"))
