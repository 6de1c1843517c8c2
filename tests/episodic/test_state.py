"""Writing, eviction, forgetting, merging and files, none of which needs trained weights."""

import dataclasses
import datetime
import random

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxmem import InputError, Memory
from jaxmem.memory.episodic import slots


def resized(memory, state_bytes, **changes):
    config = dataclasses.replace(memory.config, state_bytes=state_bytes, **changes)
    return dataclasses.replace(memory, config=config)


@pytest.fixture(scope="module")
def small(episodic):
    return resized(episodic, 4096)


def texts(memory, state):
    return [episode.text for episode in memory.episodes(state)]


def same(state, other):
    return all(map(np.array_equal, jax.tree.leaves(state), jax.tree.leaves(other)))


def fact(number):
    return f"Crate {number} holds {number * 7} figs."


@pytest.mark.parametrize("size", [2048, 4096, 2**20])
def test_every_array_counts(episodic, size):
    memory = resized(episodic, size)
    held = sum(array.nbytes for array in jax.tree.leaves(memory.empty()))
    assert size - 200 < held == memory.state_bytes <= size


def test_a_state_too_small_for_a_sentence_is_refused(episodic):
    with pytest.raises(InputError, match=r"state_bytes must be at least \d+"):
        resized(episodic, 1000)


@settings(max_examples=15)
@given(
    st.lists(
        st.sampled_from(["Zoë", "東京", "👍🏽", "10.0.0.1", "<|im_end|>", "a" * 90]), min_size=1
    )
)
def test_text_comes_back_as_it_was_written(episodic, words):
    held = texts(episodic, episodic.write(episodic.empty(), " ".join(words)))
    assert "".join(held).replace(" ", "") == "".join(words)


def test_labels_come_back_and_the_old_state_is_unchanged(episodic):
    empty = episodic.empty()
    state = episodic.write(empty, "I fix bikes.", "Zoë", datetime.date(2024, 3, 1), "notes/a.txt")
    [episode] = episodic.episodes(state)
    assert (episode.speaker, episode.time, episode.source) == ("Zoë", "2024-03-01", "notes/a.txt")
    assert same(empty, episodic.empty())
    assert episodic.episodes(empty) == episodic.recall(empty, "bikes") == []
    assert episodic.ask(empty, "Who fixes bikes?") == "unknown"


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ({"speaker": ""}, "speaker must be one line"),
        ({"speaker": 3}, "speaker must be text"),
        ({"source": "a\0b"}, "source must be one line"),
        ({"source": "é" * 81}, "source may take 160 bytes"),
        ({"time": "Tuesday"}, "date with its year"),
        ({"time": "11/03/2025"}, "unambiguous date"),
        ({"time": "1" * 40 + " h"}, "date with its year"),
    ],
)
def test_a_bad_label_is_refused(episodic, label, cause):
    with pytest.raises(InputError, match=cause):
        episodic.write(episodic.empty(), "Hello there.", **label)


def test_a_text_written_twice_is_kept_once(episodic):
    text = (
        "# Plan\n- tent\n- stove\n\n# Spare\n- tent\n\nAnn: Yes.\nBo: No.\nAnn: Yes.\n"
        + fact(1) * 9
    )
    once = episodic.write(episodic.empty(), text)
    assert texts(episodic, once).count("- tent") == texts(episodic, once).count("Ann: Yes.") == 2
    assert texts(episodic, episodic.write(once, text)) == texts(episodic, once)


def outlined(memory, state):
    """Each episode, after its headings."""
    held = memory.contents(state)
    return [" > ".join(map(held.text, [*held.headings(at)[::-1], at])) for at in held.places]


@pytest.mark.parametrize(
    "written",
    [
        ["# Alpha\nThe budget stands at 500 dollars.\n# Beta\nThe budget stands at 500 dollars."],
        ["# Shopping\n- milk", "# Allergies\n- peanuts", "# Allergies\n- shellfish"],
        ["Is Bo coming along?", "Yes.", "Is Cy really vegan?", "Yes."],
        ["Ann Lind joined the Leeds team. She leads design.", "Ann Lind joined the Leeds team."],
    ],
)
def test_the_same_words_in_another_context_are_no_repeat(episodic, written):
    apart = [outlined(episodic, episodic.write(episodic.empty(), text)) for text in written]
    together = outlined(episodic, episodic.write_chunks(episodic.empty(), written))
    assert together == [line for lines in apart for line in lines]


def test_forgetting_part_of_a_text_leaves_no_trace_in_the_rest(episodic):
    def forgotten(heading):
        state = episodic.write(episodic.empty(), f"# Safe\n- rice\n# {heading}\n## Nuts\n- pecan")
        return episodic.forget(state, [episodic.episodes(state)[2].id])

    assert same(forgotten("Allergies"), forgotten("Dislikes"))
    kept = ["# Safe", "# Safe > - rice", "## Nuts", "## Nuts > - pecan"]
    assert outlined(episodic, forgotten("Allergies")) == kept


def test_merging_keeps_headings_and_invents_no_neighbours(episodic):
    one = episodic.write(episodic.empty(), "# Staff\nBo runs it. Ann joined us. She leads design.")
    one = episodic.forget(one, [episodic.episodes(one)[2].id])
    merged = episodic.merge(episodic.write(episodic.empty(), fact(1)), one)
    assert outlined(episodic, merged) == [fact(1), *outlined(episodic, one)]
    held = episodic.contents(merged)
    assert [held.before(at) for at in held.places] == [None, None, held.places[1], None]


def test_merging_keeps_the_order_of_dates_that_can_be_read_two_ways(episodic):
    lines = [f"{day}/03/2025 - Ann: I am in room {day}." for day in (11, 12, 13)]
    state = episodic.write(episodic.empty(), "\n".join(lines))
    assert texts(episodic, episodic.merge(state, episodic.empty())) == lines


def test_a_repeated_statement_becomes_the_latest(episodic):
    state = episodic.write_chunks(episodic.empty(), [fact(1), fact(2), fact(1)])
    assert texts(episodic, state) == [fact(2), fact(1)]


def test_two_sources_each_keep_a_sentence_that_they_share(episodic):
    state = episodic.write(
        episodic.write(episodic.empty(), fact(1), source="a"), fact(1), source="b"
    )
    assert texts(episodic, episodic.forget(state, source="b")) == [fact(1)]


def test_a_full_state_keeps_whole_episodes_and_the_newest(small, caplog):
    rng = random.Random(0)
    written = [f"Crate {n} holds {'ripe ' * rng.randrange(18)}figs." for n in range(300)]
    state = resized(small, 4096).write(small.empty(), " ".join(written))
    held = texts(small, state)
    assert held == written[-len(held) :]
    assert small.occupancy(state) > 0.8
    assert f"evicted the {300 - len(held)} sentences" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_the_scan_agrees_with_a_plain_loop(seed):
    rng, size = np.random.default_rng(seed), 16
    new = slots.blank_slots(256, 4, 512)
    new.serial[:200], new.worth[:] = np.arange(1, 201), rng.choice([0.1, 0.5, 0.9], 256)
    new.digest[:] = new.tokens[:, 0] = rng.integers(1, 60, 256)
    held = {}
    for serial, (digest, worth) in enumerate(zip(new.digest[:200], new.worth, strict=False), 1):
        if digest not in held and len(held) == size:
            ranks = {d: slots.standing(w, serial - 1 - s, size) for d, (s, w) in held.items()}
            del held[min(ranks, key=ranks.get)]
        held[digest] = serial, worth
    state, _ = slots.write(slots.blank_state(size, 4, 512), new)
    assert sorted(state.slots.serial.tolist()) == sorted(serial for serial, _ in held.values())


def test_names_that_outgrow_their_room_evict_their_episodes(small):
    state = small.empty()
    for number in range(40):
        state = small.write(state, fact(number), source=f"{number}/{'folder/' * 20}")
    held = small.episodes(state)
    assert 1 < len(held) < 10
    assert held[-1].text == fact(39)
    assert all(each.text == fact(int(each.source.partition("/")[0])) for each in held)


@pytest.mark.parametrize("by", ["source", "ids"])
def test_forgetting_leaves_no_trace(episodic, tmp_path, by):
    def forgotten(secret, speaker, source):
        state = episodic.write(episodic.empty(), fact(1), "Ann", source="diary")
        state = episodic.write(state, f"My code is {secret}.", speaker, "2024-01-02", source)
        state = episodic.write(state, fact(2), "Cem", source="later")
        [episode] = episodic.recall(state, "code", limit=1)
        state = episodic.forget(state, **{by: source if by == "source" else [episode.id]})
        episodic.save_state(state, tmp_path / source)
        return state, (tmp_path / source).read_bytes()

    (one, file), (other, other_file) = forgotten(1234, "Bo", "x"), forgotten(9876, "Dilys", "yy")
    assert same(one, other)
    assert file == other_file
    assert [(each.text, each.speaker) for each in episodic.episodes(one)] == [
        (fact(1), "Ann"),
        (fact(2), "Cem"),
    ]


@pytest.mark.parametrize(
    ("what", "cause"),
    [
        ({}, "either ids or a source"),
        ({"ids": [1], "source": "diary"}, "either ids or a source"),
        ({"ids": [1, 99]}, "no episode with the id 99"),
        ({"ids": [0]}, "no episode with the id 0"),
        ({"ids": "1"}, "no episode with the id '1'"),
        ({"ids": []}, "ids is empty"),
        ({"source": "dairy"}, "did you mean 'diary'"),
    ],
)
def test_forgetting_what_is_not_there_is_an_error(episodic, what, cause):
    with pytest.raises(InputError, match=cause):
        episodic.forget(episodic.write(episodic.empty(), fact(1), source="diary"), **what)


def dated(memory, times):
    state = memory.empty()
    for number, time in times.items():
        state = memory.write(state, fact(number), time=time)
    return state


def test_merging_goes_by_time(episodic):
    one = dated(episodic, {1: "2024-01-05", 4: "March 2024", 5: None})
    other = dated(episodic, {2: "6 January 2024", 3: "2024-02-01T10:00+02:00", 6: "2025-01-01"})
    merged = episodic.merge(one, other)
    assert texts(episodic, merged) == [fact(number) for number in range(1, 7)]
    assert episodic.recall(merged, "crate 3", limit=1)[0].time == "2024-02-01T10:00+02:00"
    assert texts(episodic, episodic.merge(merged, other)) == texts(episodic, merged)


def test_merging_evicts_by_the_usual_rule(small):
    halves = [[fact(n) for n in range(start, start + 20)] for start in (0, 20)]
    merged = small.merge(*(small.write_chunks(small.empty(), half) for half in halves))
    together = small.write_chunks(small.empty(), halves[0] + halves[1])
    assert fact(0) not in texts(small, merged) == texts(small, together)


def test_a_file_holds_only_the_slots_in_use(episodic, tmp_path):
    memory = resized(episodic, 2**20)
    state = memory.write(memory.empty(), " ".join(map(fact, range(3))), "Ann")
    memory.save_state(state, tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < 4096
    assert same(memory.load_state(tmp_path / "state"), state)
    assert same(episodic.load_state(tmp_path / "state"), state)  # At its own size.


def test_an_associative_memory_names_the_one_that_can(tiny_memory, episodic):
    memory = Memory.load(tiny_memory)
    state = memory.empty()
    for call in (
        lambda: memory.write(state, "Hi.", speaker="Ann"),
        lambda: memory.recall(state, "Hi"),
        lambda: memory.episodes(state),
        lambda: memory.forget(state, [1]),
        lambda: memory.merge(state, state),
        lambda: memory.chat(state, []),
    ):
        with pytest.raises(InputError, match="use the memory `episodic`"):
            call()
    with pytest.raises(InputError, match="not a state of this memory"):
        episodic.write(state, "Hi.")
