"""The speed suite's checks and output. Nothing here depends on how long anything takes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.speed import gated_delta, harness, results, suite
from benchmarks.speed.bench import Bench
from benchmarks.speed.timing import Timing, time_alternating
from jaxmem import InputError

SAMPLE = Path(__file__).parent / "samples" / "speed-v1.json"


def test_rivals_alternate_and_the_first_round_is_not_counted():
    calls = []
    times = time_alternating({"a": lambda: calls.append("a"), "b": lambda: calls.append("b")}, 2)
    assert calls == ["a", "b"] * 3
    assert [len(timing.runs) for timing in times.values()] == [2, 2]


def test_the_table_shows_median_and_spread():
    assert str(Timing((0.004, 0.001, 0.002))) == "2.0 (1.0-4.0)"


def test_results_of_format_1_open_and_are_judged_against_their_targets():
    found = results.read(SAMPLE)
    rows = results.table(found).rows
    verdicts = [row[5] for row in rows if row[5]]
    assert verdicts == ["3x, met", "1.5x, met", "0.909x, missed", "6 s, met"]
    assert results.plot(found).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format_version": 1', '"format_version": 2', "format version 1"),
        ('"rivals"', '"others"', "is damaged"),
        ("}", "", "not valid JSON"),
    ],
)
def test_broken_results_are_refused_with_the_cause(tmp_path, old, new, cause):
    (path := tmp_path / "speed.json").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        results.read(path)


@pytest.mark.peers
def test_outputs_state_and_gradients_equal_transformers():
    pytest.importorskip("torch")
    work = gated_delta.compare(Bench(""), (2, 100, 2, 8), backward=True)
    assert 0 < harness.measure(work, runs=1)["difference"] <= 1e-5


@pytest.mark.peers
def test_outputs_and_state_equal_onnx_runtime():
    pytest.importorskip("onnxruntime")
    shape = (2, 40, 3, 8)
    for work in (
        gated_delta.compare(Bench(""), shape, False),
        gated_delta.token_by_token(Bench(""), shape),
    ):
        assert gated_delta.ONNX in work.rivals
        assert 0 < harness.measure(work, runs=1)["difference"] <= 1e-5


@pytest.mark.peers
def test_a_wrong_result_stops_the_benchmark(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(gated_delta, "gated_delta", lambda v, **_: (v, v[:, :1]))
    with pytest.raises(SystemExit, match="the results differ"):
        harness.measure(gated_delta.compare(Bench(""), (1, 4, 1, 4), backward=False), runs=1)


@pytest.mark.slow
@pytest.mark.long
def test_the_whole_suite_runs_on_random_weights(tiny_model, tmp_path):
    flags = [f"--model={tiny_model}", f"--out={tmp_path}", "--scale=0.005", "--runs=1"]
    subprocess.run([sys.executable, "-m", "benchmarks.speed", *flags], check=True)
    sections = json.loads((tmp_path / "speed.json").read_text())["sections"]
    assert tuple(sections) == suite.ALL
    assert [name for name in sections if not sections[name]] == ["hybrid"]
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.long
def test_a_model_with_recurrent_layers_is_timed_and_checked(tiny_hybrid):
    from benchmarks.device import models
    from benchmarks.speed import hybrid

    bench = Bench(tiny_hybrid, scale=0.005)
    works = [*hybrid.works(bench), *models.works(bench, ["native", "xla"])]
    *_, windowed, on_each = (harness.measure(work, runs=1) for work in works)
    assert [each["name"] for each in windowed["rivals"]] == ["after 10 tokens", "after 100 tokens"]
    assert 0 < on_each["difference"] < 1e-4


def test_the_suite_needs_neither_grain_nor_tfds():
    modules = ", ".join(f"benchmarks.speed.{name}" for name in (*suite.ALL, "suite"))
    modules += ", benchmarks.device.suite"
    check = (
        "assert not {'grain', 'tensorflow_datasets', 'ml_collections', 'torch'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; {check}"], check=True)
