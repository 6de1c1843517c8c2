"""`benchmarks.device`, as far as a CPU can take it. No test depends on how fast anything is."""

import functools
import json
import os
import re
import subprocess
import sys
import time
import types

import pytest

from benchmarks.device import checks, models, operation, suite
from benchmarks.device.processes import run_together
from benchmarks.speed import harness, results
from benchmarks.speed.bench import Bench
from jaxmem import InputError

H100 = {"dtype": "bfloat16", "scale": 1.0, "kernel": "gpu", "fla": True, "together": True}


def test_the_kernel_and_the_peer_go_first_and_a_small_device_takes_the_rest_in_turn():
    def names(**changes):
        plan = suite.plan(H100 | changes, ["Qwen/Qwen2.5-3B-Instruct"])
        return [[list(group) for group in groups] for groups in plan]

    first = ["checks of gpu", *(f"flash-linear-attention, {x} heads" for x in (16, 32))]
    rest = ["checks of xla", "operation", "Qwen2.5-3B-Instruct"]
    assert names() == [[first], [rest]]
    assert names(kernel=None, fla=False, together=False) == [[], [[x] for x in rest]]


@pytest.mark.parametrize(
    ("changes", "ending"),
    [
        ({}, "2 of 2 checks. It was 1.30 to 2.00 times as fast .* Fit to be the default"),
        ({"ratios": [2, 1.29, 2, 2]}, "Too slow to be the default, which takes 1.3"),
        ({"passed": False}, "passed 1 of 2 checks.* FAILED"),
        ({"ratios": []}, "Undecided: .* flash-linear-attention installed"),
        ({"scale": 0.5}, "Undecided: .* full scale .*"),
        ({"ratios": [2, 2], "failures": {"peer": ""}}, "Undecided, .* failed: peer"),
    ],
)
def test_the_verdict_needs_every_check_and_every_comparison(changes, ending):
    given = {"ratios": [2, 1.3, 2, 2], "passed": True, "scale": 1, "failures": {}} | changes
    found = {
        "settings": H100 | {"scale": given["scale"]},
        "checks": [{"passed": True}, {"passed": given["passed"]}],
        "sections": {"": [{"rivals": [{"seconds": 1}, {"seconds": x}]} for x in given["ratios"]]},
        "failures": given["failures"],
    }
    assert re.search(rf"{ending}\.$", suite.verdict(found))


@pytest.mark.parametrize("model", models.CONFIGS)
def test_each_shape_is_timed_with_its_own_config(model):
    assert models.ShapeBench(model).config.memory.backbone == model


@pytest.mark.parametrize(
    ("form", "error", "passed"),
    [("xla", 1e-6, True), ("xla", 0.01, False), ("gpu", 0.01, True), ("gpu", float("nan"), False)],
)
def test_a_check_passes_only_within_the_tolerance(monkeypatch, form, error, passed):
    for name in ("largest_error", "rounding_error"):
        monkeypatch.setattr(checks.cases, name, lambda *_, **__: error)
    (verdict,) = checks.checks(form, "bfloat16", 1)
    assert verdict["passed"] is passed
    json.dumps(verdict, allow_nan=False)


def test_a_kernel_that_does_not_compile_fails_its_check_with_the_cause():
    (verdict,) = checks.checks("tpu", "bfloat16", 1)
    assert not verdict["passed"]
    assert "runs on TPUs only" in verdict["failure"]


def test_an_unknown_model_and_an_earlier_record_are_refused(tmp_path):
    path = tmp_path / "device.json"
    with pytest.raises(InputError, match=r"did you mean 'Qwen/Qwen2\.5-3B-Instruct'"):
        suite.run(["Qwen/Qwen2.5-3B"], 1, 1, None, path)
    path.write_text("{}")
    with pytest.raises(InputError, match="holds a record already"):
        suite.run([], 1, 1, None, path)


@pytest.mark.peers
def test_the_peer_is_given_the_same_problem(monkeypatch):
    """transformers' PyTorch form has the peer's signature, and runs without a GPU."""
    pytest.importorskip("torch")
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    stand_in = types.SimpleNamespace(chunk_gated_delta_rule=torch_chunk_gated_delta_rule)
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", stand_in)
    for work in operation.works(Bench("", scale=0.005), ["xla", operation.FLA], [16]):
        assert 0 < harness.measure(work, runs=1)["difference"] <= 1e-5


def section(ending):
    yield {"case": ending}
    if ending == "dies":
        os._exit(7)
    if ending == "hangs":
        time.sleep(600)
    yield harness.Work("nothing", {"ours": int})
    if ending == "raises":
        raise ValueError("no such layout")


@pytest.mark.slow
def test_a_section_that_fails_loses_nothing_else():
    sections = {x: functools.partial(section, x) for x in ("raises", "dies", "works")}
    events = {(name, kind): content for name, kind, content in run_together(sections, 1, 600)}
    assert [events.pop((name, "check")) for name in sections] == [{"case": x} for x in sections]
    assert [events.pop((x, "work"))["name"] for x in ("raises", "works")] == ["nothing"] * 2
    assert "no such layout" in events.pop(("raises", "failure"))
    assert events == {("dies", "failure"): "it died with status 7"}

    *_, last = run_together({"hangs": functools.partial(section, "hangs")}, 1, 1)
    assert last == ("hangs", "failure", "it ran out of time; raise --minutes")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.usefixtures("needs_kernel")
def test_the_whole_command_runs_without_the_data_libraries(tiny_model, tmp_path):
    for name in ("grain", "tensorflow_datasets", "ml_collections"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    flags = [f"--models={tiny_model}", f"--out={tmp_path}", "--scale=0.005", "--runs=1"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-m", "benchmarks.device", *flags], check=True, env=environment)
    record = results.read(tmp_path / "device.json")
    verdicts = [(check["implementation"], check["passed"]) for check in record["checks"]]
    assert verdicts == [("native", True), ("xla", True)]
    assert [len(works) for works in record["sections"].values()] == [4, 2]
    assert record["verdict"] == "The kernel `native` passed 1 of 1 checks."
