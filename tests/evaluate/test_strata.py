import json
import math
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from jaxmem import InputError, report
from jaxmem.data import Chunk, Fact, Stream, StreamSpec, generate_stream
from jaxmem.data.synthetic.generate import STRATA_KINDS
from jaxmem.evaluate import OtherStream, Reader, Reply, run_strata
from jaxmem.evaluate.runs import load_run
from jaxmem.evaluate.strata.run import AGES
from tests.evaluate.oracles import (
    KeepsFirstValue,
    LastChunks,
    Perfect,
    SkipsEveryThird,
    numbered_stream,
)


def column(curve, key):
    return [row[key] for row in curve["ages"]]


def generated(tail, **settings):
    streams = (generate_stream(StreamSpec(facts=8, tail=tail, **settings), seed) for seed in (0, 1))
    return [Stream(stream.name, list(stream.chunks)) for stream in streams]


def test_a_perfect_reader_keeps_every_kind_to_age_1000(tmp_path):
    streams = generated(1000)
    results = run_strata(Perfect(streams), streams, tmp_path)
    assert column(results, "age") == list(AGES)
    assert column(results, "n") == [16] * 12
    assert column(results, "accuracy") == column(results, "retention") == [1] * 12
    assert (results["learning_failure"], results["half_life"]) == (0, None)
    assert {kind: curve["facts"] for kind, curve in results["kinds"].items()} == dict.fromkeys(
        STRATA_KINDS, 4
    )
    assert column(results["kinds"]["updated"], "stale_rate") == [0] * 12
    assert column(results["kinds"]["stable"], "stale_rate") == [None] * 12
    assert results == json.loads((tmp_path / "results.json").read_text())


def test_a_reader_of_the_last_chunks_forgets_at_exactly_that_age(tmp_path):
    streams = generated(16)
    results = run_strata(LastChunks(streams, 8), streams, tmp_path, ages=[4, 7, 8, 16])
    for curve in (results, *results["kinds"].values()):
        assert column(curve, "retention") == [1, 1, 1, 0, 0]
        assert column(curve, "forgetting") == [0, 0, 0, 1, 1]
        assert curve["half_life"] == pytest.approx(math.sqrt(8 * 9) - 1)
    # Two streams are too few to be sure of anything; a single long one pins it between two ages.
    assert results["half_life_interval"] == [0, None]
    long = [numbered_stream(20, tail=16)]
    results = run_strata(LastChunks(long, 8), long, tmp_path / "long", ages=[4, 7, 8, 16])
    assert results["half_life_interval"] == [7, 8]


def test_failure_to_learn_is_not_forgetting(tmp_path):
    streams = [numbered_stream(30, tail=4)]
    results = run_strata(SkipsEveryThird(streams), streams, tmp_path, ages=[1, 4])
    assert results["learning_failure"] == pytest.approx(1 / 3)
    assert column(results, "accuracy") == [2 / 3] * 3
    assert column(results, "n_learnt") == [20] * 3
    assert column(results, "retention") == [1] * 3


def test_a_reader_that_keeps_the_first_value_is_stale(tmp_path):
    streams = generated(2)
    results = run_strata(KeepsFirstValue(streams), streams, tmp_path, ages=[2])
    updated = results["kinds"]["updated"]
    assert column(updated, "accuracy") == [0, 0]
    assert column(updated, "stale_rate") == column(results, "stale_rate") == [1, 1]
    assert column(updated, "retention") == [None, None]
    assert results["initial_accuracy"] == 0.75


def test_a_fact_is_probed_at_the_ages_it_reaches_until_it_is_stated_again(tmp_path):
    def says(value):
        return Chunk(f"It is {value} today.", (Fact("Which colour?", value),))

    chunks = [says("red"), Chunk("1"), says("blue"), says("blue"), Chunk("2"), Chunk("3")]
    streams = [Stream("a", chunks)]
    results = run_strata(Perfect(streams), streams, tmp_path, ages=[1, 2, 4])
    probed = [(item["chunk"], item["age"], item["output"]) for item in load_run(tmp_path).items()]
    assert probed == [(0, 0, "red"), (0, 1, "red"), (2, 0, "blue")] + [
        (3, age, "blue") for age in (0, 1, 2)
    ]
    assert results["ages"][-1]["n"] == 0
    assert results["ages"][-1]["accuracy"] is results["ages"][-1]["retention"] is None


def test_absent_questions_do_not_flatter_a_reader_that_knows_nothing(tmp_path):
    class Shrugs(Perfect):
        def look_up(self, state, question):
            return "I don't know."

    streams = generated(0, kinds=("once", "absent"))
    results = run_strata(Shrugs(streams), streams, tmp_path, ages=[0])
    assert (results["initial_accuracy"], results["facts"]) == (0, 8)
    assert results["kinds"]["absent"]["initial_accuracy"] == 1


def test_tags_are_reported_apart(tmp_path):
    chunks = [
        Chunk(f"v{i}", (Fact(f"q{i}", f"v{i}", tags=("third",) * (i == 2)),)) for i in range(4)
    ]
    streams = [Stream("a", chunks)]
    results = run_strata(SkipsEveryThird(streams), streams, tmp_path, ages=[0])
    assert (results["initial_accuracy"], results["tags"]["third"]["initial_accuracy"]) == (0.75, 0)


def test_out_of_range_is_neither_right_nor_wrong(tmp_path):
    class Short(Perfect):
        def look_up(self, state, question):
            return (
                Reply("", out_of_range=True) if len(state) > 6 else super().look_up(state, question)
            )

    streams = [numbered_stream(4, tail=8)]
    results = run_strata(Short(streams), streams, tmp_path, ages=[4, 8])
    assert column(results, "n") == [4, 2, 0]
    assert column(results, "out_of_range") == [0, 2, 4]
    assert column(results, "retention") == [1, 1, None]
    assert results["half_life"] is None


def test_another_streams_state_scores_nothing(tmp_path):
    stream, decoy = numbered_stream(6), numbered_stream(4, name="t")
    inner = Perfect([stream, decoy])
    reader = OtherStream(inner, [chunk.text for chunk in decoy.chunks])
    assert run_strata(reader, [stream], tmp_path, ages=[0])["initial_accuracy"] == 0
    assert sum(inner.writes) == 6


def test_one_pass_full_batches_and_few_live_states(tmp_path):
    class State(list):
        __hash__ = object.__hash__

    alive, most = weakref.WeakSet(), []

    class Counted(Perfect):
        def write(self, state, chunks):
            alive.add(after := State(super().write(state, chunks)))
            most.append(len(alive))
            return after

    streams = [numbered_stream(20, tail=1200)]
    reader = Counted(streams)
    run_strata(reader, streams, tmp_path, batch_size=16)
    assert sum(reader.writes) == 1020  # Each chunk once, and none after the last probe.
    assert max(reader.writes) == 256
    assert reader.batches == [16] * 15
    assert max(most) <= 16 + 1


def without_times(results):
    return {key: value for key, value in results.items() if key != "seconds"}


def test_an_interrupted_run_resumes_from_its_finished_items(tmp_path):
    streams = [numbered_stream(8, tail=8, name=name) for name in "ab"]
    options = {"ages": [2, 8], "batch_size": 8}
    whole = run_strata(LastChunks(streams, 4), streams, tmp_path / "whole", **options)

    broken = LastChunks(streams, 4)
    answer = broken.answer

    def interrupted(*arguments):
        if len(broken.batches) == 4:
            raise KeyboardInterrupt
        return answer(*arguments)

    broken.answer = interrupted
    with pytest.raises(KeyboardInterrupt):
        run_strata(broken, streams, tmp_path / "cut", **options)
    with (tmp_path / "cut" / "items.jsonl").open("a") as file:
        file.write('{"id": "1:7')
    with pytest.raises(InputError, match="unfinished"):
        load_run(tmp_path / "cut")

    reader = LastChunks(streams, 4)
    resumed = run_strata(reader, streams, tmp_path / "cut", **options)
    assert without_times(resumed) == without_times(whole)
    assert (sum(reader.batches), sum(reader.writes)) == (16, 16)  # The first stream is not reread.


def test_a_different_run_is_refused_and_left_as_it_was(tmp_path):
    streams, others = [numbered_stream(3)], [numbered_stream(4)]
    run_strata(LastChunks(streams, 4), streams, tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.glob("*.json*")}
    with pytest.raises(InputError, match=r"reader\.count was 4, now 5"):
        run_strata(LastChunks(streams, 5), streams, tmp_path)
    with pytest.raises(InputError, match=r"data\.digest"):
        run_strata(LastChunks(others, 4), others, tmp_path)
    assert before == {path.name: path.read_bytes() for path in tmp_path.glob("*.json*")}
    assert run_strata(Perfect(others), others, tmp_path, overwrite=True)["facts"] == 4


def test_chunks_that_take_several_updates_are_counted(tmp_path, caplog):
    streams = [numbered_stream(2, tail=3)]
    reader = Perfect(streams)
    reader.fits = lambda text: "Filler" not in text
    assert run_strata(reader, streams, tmp_path)["split_chunks"] == 3
    assert "3 chunks are too long" in caplog.text


class Fading(Perfect):
    def log_likelihoods(self, states, questions, answers):
        pairs = zip(states, answers, strict=True)
        return [
            next(-age for age, x in enumerate(state[::-1]) if answer in x)
            for state, answer in pairs
        ]


def test_log_likelihood_is_recorded_by_age_where_a_reader_gives_it(tmp_path):
    hop = Stream("hop", [Chunk("By way of Bo, Oslo.", (Fact("Where?", "Oslo", "multi_hop"),))])
    streams = [numbered_stream(2, tail=4), numbered_stream(2, tail=4, name="t"), hop]
    results = run_strata(Fading(streams), streams, tmp_path / "a", ages=[1, 4])
    assert [row["log_likelihood"] for row in results["ages"]] == [0, -1, -4]
    assert results["ages"][2]["log_likelihood_interval"] == [-4, -4]
    assert results["kinds"]["multi_hop"]["ages"][0]["log_likelihood"] is None
    plain = run_strata(Perfect(streams), streams, tmp_path / "b", ages=[1])
    assert [row["log_likelihood"] for row in plain["ages"]] == [None, None]
    assert "-4.00" in report.format_results(tmp_path / "a")
    stored = Path(__file__).parents[1] / "report/samples/strata"
    plot = report.save_retention_plot([tmp_path / "a", stored], tmp_path / "both.svg")
    assert "Log-likelihood" in plot.read_text()

    file = tmp_path / "a/items.jsonl"
    file.write_text(file.read_text().replace('"log_likelihood"', '"other"', 1))
    resumed = run_strata(Fading(streams), streams, tmp_path / "a", ages=[1, 4])
    assert [row["log_likelihood"] for row in resumed["ages"]] == [None, -1, -4]


def test_a_log_likelihood_must_be_finite(tmp_path):
    class Certain(Perfect):
        def log_likelihoods(self, states, questions, answers):
            return [-np.inf] * len(states)

    with pytest.raises(InputError, match="must return 1 finite numbers"):
        run_strata(Certain(streams := [numbered_stream(1)]), streams, tmp_path, ages=[0])


class InPlace(Reader):
    """Holds only the last number that it has read, and a question wipes even that."""

    def __init__(self):
        self.first = {"h": np.zeros(1, int)}

    def empty(self):
        return self.first

    def write(self, state, chunks):
        state["h"][0] = int(chunks[-1].rpartition("w")[2][:-1])
        return state

    def answer(self, states, questions, max_tokens):
        replies = [f"w{state['h'][0]}" for state in states]
        for state in states:
            state["h"][0] = -1
        return replies


def test_a_reader_may_change_its_state_in_place(tmp_path):
    results = run_strata(reader := InPlace(), [numbered_stream(12)], tmp_path, ages=[1])
    assert [row["accuracy"] for row in results["ages"]] == [1, 0]
    assert reader.first["h"][0] == 0


def test_a_question_does_not_write(tmp_path):
    class Wiped(Perfect):
        empty, write = staticmethod(list), staticmethod(list.__iadd__)

        def look_up(self, state, question):
            reply = super().look_up(state, question)
            state.clear()
            return reply

    streams = [numbered_stream(3)]
    results = run_strata(Wiped(streams), streams, tmp_path, ages=[1], batch_size=3)
    assert [row["accuracy"] for row in results["ages"]] == [1, 1]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"answer": lambda *_: "one string"}, "must return a list of 3 replies"),
        ({"answer": lambda *_: ["too few"]}, "must return a list of 3 replies"),
        ({"answer": lambda *_: [1, 2, 3]}, "not a string or a Reply"),
        ({"empty": threading.Lock, "write": lambda state, _: state}, "define copy_state"),
    ],
)
def test_a_faulty_reader_is_told_what_is_wrong(tmp_path, methods, message):
    streams = [numbered_stream(3)]
    reader = Perfect(streams)
    vars(reader).update(methods)
    with pytest.raises(InputError, match=message):
        run_strata(reader, streams, tmp_path, ages=[0])


@pytest.mark.parametrize(
    ("chunks", "options", "message"),
    [
        ([Chunk("Nothing to ask.")], {}, "no question"),
        (iter(numbered_stream(1).chunks), {}, "only once"),
        (numbered_stream(1).chunks, {"ages": [-1]}, "negative"),
        (numbered_stream(1).chunks, {"batch_size": 0}, "positive"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, chunks, options, message):
    with pytest.raises(InputError, match=message):
        run_strata(Perfect([]), [Stream("a", chunks)], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
