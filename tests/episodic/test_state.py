"""Writing, eviction, forgetting, merging and files, none of which needs trained weights."""

import collections
import dataclasses
import datetime
import random
import re

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxmem import InputError, Memory
from jaxmem.backbone import Completion
from jaxmem.memory.episodic import adding, index, packing, slots, update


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


@pytest.mark.parametrize("size", [1000, 4 * 10**12])
def test_a_size_out_of_range_is_refused(episodic, size):
    with pytest.raises(InputError, match=r"state_bytes must be at least \d+ and at most"):
        resized(episodic, size)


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
        ({"speaker": "é" * 81}, "speaker may take 160 bytes"),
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
    assert episodic.episodes(episodic.write(once, text)) == episodic.episodes(once)  # Ids too.


def test_equal_lines_of_one_text_are_all_kept(episodic):
    lines = ["The backup of the main disk failed."] * 3
    once = episodic.write(episodic.empty(), "\n".join(lines))
    assert texts(episodic, once) == texts(episodic, episodic.write(once, "\n".join(lines))) == lines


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
    assert [(x.id, x.text) for x in episodic.episodes(state)] == [(2, fact(2)), (1, fact(1))]


def test_two_sources_each_keep_a_sentence_that_they_share(episodic):
    state = episodic.write(
        episodic.write(episodic.empty(), fact(1), source="a"), fact(1), source="b"
    )
    assert texts(episodic, episodic.forget(state, source="b")) == [fact(1)]


def test_given_leave_a_full_state_keeps_whole_episodes_and_the_newest(small, caplog):
    rng = random.Random(0)
    written = [f"Crate {n} holds {'ripe ' * rng.randrange(18)}figs." for n in range(300)]
    state = small.write(small.empty(), " ".join(written[:100]), evict=True)
    state = small.write_chunks(state, written[100:], evict=True)
    held = texts(small, state)
    assert held == written[-len(held) :]
    assert small.occupancy(state) > 0.8
    assert sum(map(int, re.findall(r"evicted the (\d+)", caplog.text))) == 300 - len(held)
    caplog.clear()
    assert (texts(small, small.feed(small.empty(), written)), caplog.text) == (held, "")


def suggested_size(write):
    with pytest.raises(InputError, match="nothing was changed") as refusal:
        write()
    return int(re.search(r"--state_bytes=(\d+)", str(refusal.value))[1])


@pytest.mark.parametrize("way", ["write", "write_chunks", "merge", "write_to_file", "sampled"])
def test_what_does_not_fit_is_refused_with_a_size_that_would_do(small, way, tmp_path, monkeypatch):
    state, new = small.write(small.empty(), fact(0)), list(map(fact, range(1, 90)))
    small.save_state(state, tmp_path / "state")
    if way == "sampled":
        monkeypatch.setattr(adding, "_LONG", 0)
        monkeypatch.setattr(adding, "_SAMPLE", 300)
        monkeypatch.setattr(update, "require_room", lambda *_: None)  # Only the sample can refuse.

    def write(**options):
        if way == "merge":
            other = small.write_chunks(small.empty(), new, state_bytes=2**15)
            return small.merge(state, other, **{"state_bytes": 4096} | options)
        if way == "write_to_file":
            return small.write_to_file(tmp_path / "state", new, **options)
        if way == "write":
            return small.write(state, " ".join(new), **options)
        return small.write_chunks(state, new, **options)

    size = suggested_size(write)
    grown = write(state_bytes=size)
    assert texts(small, grown) == [fact(0), *new]
    assert size - 200 < slots.count_bytes(grown) <= size
    assert small.occupancy(grown) > 0.35


@pytest.mark.parametrize("seed", range(3))
def test_one_sort_keeps_what_evicting_in_turn_would(seed):
    rng, size, held = np.random.default_rng(seed), 16, {}
    rows = slots.blank_slots(200, 4, 512)._replace(labels=np.full((200, 3), "", object))
    rows.serial[:], rows.worth[:] = np.arange(1, 201), rng.choice([0.1, 0.5, 0.9], 200)
    for serial, worth in enumerate(rows.worth, 1):
        held[serial] = worth
        if len(held) > size:
            del held[min(held, key=lambda each: slots.standing(held[each], serial - each, size))]
    state, evicted = update.stored(rows, size, 0)
    assert (state.slots.serial.tolist(), evicted) == (list(held), 200 - size)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_write_has_no_loop_on_an_accelerator(episodic, platform):
    block = slots.blank_like(episodic.empty().slots, 512)
    traced = index.encode.trace(
        episodic.network.finder, episodic.backbone.decoder.embeddings, block
    )
    assert not re.search("while|callback", traced.lower(lowering_platforms=(platform,)).as_text())


@given(st.lists(st.tuples(*[st.text("aé東/", max_size=150)] * 3), max_size=12))
def test_labels_take_slots_and_come_back(labels):
    rows = slots.blank_slots(len(labels), 4, 512)
    rows = rows._replace(labels=np.array(labels, object).reshape(-1, 3))
    rows.serial[:] = 1 + np.arange(len(labels))
    state = packing.pack(rows, packing.slots_needed(rows), 0)
    assert packing.slots_taken(rows).max(initial=0) == len(state.slots.serial)
    assert list(map(tuple, packing.unpack(state).labels)) == labels
    assert state.slots.tokens[len(labels) :].any(axis=1).all()  # No slot fewer would do.


def test_labels_never_fill_a_state_that_has_room(small):
    def write(state, number, **options):
        return small.write(state, fact(number), source=f"{number}/{'folder/' * 20}", **options)

    state = small.empty()
    with pytest.raises(InputError, match="does not fit"):
        for number in range(40):
            state = write(state, number)
    assert len(small.episodes(state)) == number
    assert small.occupancy(state) > 0.8
    for number in range(40):
        state = write(state, number, evict=True)
    held = small.episodes(state)
    assert (held[-1].text, small.occupancy(state) > 0.8) == (fact(39), True)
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
    merged = small.merge(*(small.feed(small.empty(), half) for half in halves), evict=True)
    together = small.feed(small.empty(), halves[0] + halves[1])
    assert fact(0) not in texts(small, merged) == texts(small, together)


def test_merging_keeps_the_first_state_s_ids_and_the_larger_size(episodic, small):
    one = small.forget(dated(small, {1: "2024-03-01", 2: "2024-04-01", 3: "2024-05-01"}), ids=3)
    merged = small.merge(one, dated(episodic, {0: "2024-01-01", 1: "2024-03-01"}))
    first, *rest = small.episodes(merged)
    assert (first.text, first.id > 3, rest) == (fact(0), True, small.episodes(one))
    assert slots.count_bytes(merged) == episodic.state_bytes


CHAT = """11/03/2025, 09:00 - Ann: My room is 1.
13/03/2025, 23:30 - Bo: My room is 2.
01/04/2025, 08:00 - Ann: My room is 3."""


@pytest.mark.parametrize(
    ("where", "rooms"),
    [
        ({"speaker": "Ann"}, "13"),
        ({"source": "diary"}, "45"),
        ({"since": "2025-03-12", "until": "2025-03-13"}, "25"),
        ({"until": "2025-03"}, "125"),
        ({"since": datetime.date(2025, 4, 1), "speaker": "Ann"}, "3"),
        ({"since": "2026"}, ""),
    ],
)
def test_recall_and_asking_can_be_limited(episodic, where, rooms, monkeypatch):
    state = episodic.write(episodic.empty(), CHAT, source="chat")
    state = episodic.write(state, "Cy's room is 4.", source="diary")
    state = episodic.write(state, "Di's room is 5.", time="2025-03-13T22:00-08:00", source="diary")
    assert sorted(x.text[-2] for x in episodic.recall(state, "room", **where)) == list(rooms)

    def all_rooms(self, states, *_):
        return [Completion("".join(text[-2] for text in texts(self, states[0])), 1, False)]

    monkeypatch.setattr(type(episodic), "answer", all_rooms)
    assert episodic.ask(state, "Which room?", **where) == (rooms or "unknown")


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"speaker": "Anne"}, "did you mean 'Ann'"),
        ({"source": "chat"}, "it has no sources"),
        ({"since": "March"}, "since must be an unambiguous date"),
        ({"since": "2025-04", "until": "2025-03"}, "later than until"),
        ({"sorce": "chat"}, "did you mean 'source'"),
    ],
)
def test_a_bad_limit_is_refused(episodic, where, cause):
    with pytest.raises(InputError, match=cause):
        episodic.recall(episodic.write(episodic.empty(), CHAT), "room", **where)


def test_a_date_that_can_be_read_two_ways_is_left_out_aloud(episodic, caplog):
    state = episodic.write(episodic.empty(), CHAT.splitlines()[0])
    assert episodic.episodes(state, since="2025") == []
    assert "11/03/2025" in caplog.text


def test_a_grown_file_adds_only_its_new_part_under_its_headings(episodic, tmp_path):
    (file := tmp_path / "list.md").write_text("# Buy\n- milk\n- milk\n\n# Sell\n- bike")
    state = episodic.write(episodic.write_files(episodic.empty(), file), fact(1))
    assert same(episodic.write_files(state, file), state)
    file.write_text("# Buy\n- milk\n- milk\n- milk\n\n# Sell\n- bike\n- sofa")
    grown = episodic.write_files(state, file)
    assert episodic.episodes(grown)[:-2] == episodic.episodes(state)
    assert outlined(episodic, grown)[-2:] == ["# Buy > - milk", "# Sell > - sofa"]
    file.write_text("# Buy\n- milk\n- milk\n- milk\n- sofa\n\n# Sell\n- bike")
    with pytest.raises(InputError, match="no longer has 1 of"):  # It moved to another heading.
        episodic.write_files(grown, file)


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 5), max_size=6), min_size=2, max_size=4))
def test_a_state_follows_a_file_s_versions(episodic, tmp_path_factory, versions):
    file, kept = tmp_path_factory.mktemp("versions") / "notes.txt", collections.Counter()
    replaced = appended = episodic.write(episodic.empty(), fact(0), source="other")
    for numbers in versions:
        lines = [fact(n) if n % 3 else f"Crate {n} holds {'ripe ' * 20}figs." for n in numbers]
        file.write_text("\n".join(lines))
        before = episodic.episodes(replaced)
        replaced = episodic.write_files(replaced, file, replace=True)
        after = episodic.episodes(replaced)
        assert [each.text for each in after] == [fact(0), *lines]
        assert len({each.id for each in after}) == len(after)
        shared = collections.Counter(x.text for x in before[1:]) & collections.Counter(lines)
        assert len({*before} & {*after}) == 1 + shared.total()
        appended = episodic.write_files(appended, file, append=True)
        kept |= collections.Counter(lines)
        assert collections.Counter(texts(episodic, appended)[1:]) == kept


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
