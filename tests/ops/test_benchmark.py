"""The benchmark's checks and table. Nothing here depends on how long anything takes."""

import pytest

from benchmarks.timing import Timing, markdown_table, time_alternating


@pytest.fixture
def benchmark():
    pytest.importorskip("torch")
    return pytest.importorskip("benchmarks.gated_delta")


def test_rivals_alternate_and_the_first_round_is_not_counted():
    calls = []
    times = time_alternating({"a": lambda: calls.append("a"), "b": lambda: calls.append("b")}, 2)
    assert calls == ["a", "b"] * 3
    assert [len(timing.runs) for timing in times.values()] == [2, 2]


def test_the_table_shows_median_and_spread():
    table = markdown_table(["ms"], [[Timing((0.004, 0.001, 0.002))]])
    assert table == "| ms |\n| --- |\n| 2.0 (1.0-4.0) |"


@pytest.mark.peers
def test_outputs_state_and_gradients_equal_transformers(benchmark):
    *_, difference = benchmark.compare((2, 100, 2, 8), backward=True, runs=1)
    assert float(difference) <= 1e-5


@pytest.mark.peers
def test_a_wrong_result_stops_the_benchmark(benchmark, monkeypatch):
    monkeypatch.setattr(benchmark, "gated_delta", lambda v, **_: (v, v[:, :1]))
    with pytest.raises(SystemExit, match="the results differ"):
        benchmark.compare((1, 4, 1, 4), backward=False, runs=1)
