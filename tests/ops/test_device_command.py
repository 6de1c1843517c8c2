"""`benchmarks.device`, as far as a CPU can take it. No test depends on how fast anything is."""

import functools
import json
import os
import subprocess
import sys
import time
import types

import pytest

from benchmarks.device import checks, command, models, operation
from benchmarks.device.processes import run_together
from benchmarks.speed import harness, results
from benchmarks.speed.bench import Bench
from jaxmem import InputError

H100 = {"dtype": "bfloat16", "scale": 1.0, "kernel": "gpu", "fla": True}


def test_a_hopper_gets_its_kernel_and_the_peer_and_other_gpus_get_xla():
    assert list(command.plan(H100, ["Qwen/Qwen2.5-3B-Instruct"])) == [
        *("checks of xla", "checks of gpu"),
        *("xla", "xla beside flash-linear-attention", "gpu", "gpu beside flash-linear-attention"),
        "Qwen2.5-3B-Instruct",
    ]
    assert list(command.plan(H100 | {"kernel": None, "fla": False}, [])) == ["checks of xla", "xla"]


@pytest.mark.parametrize("model", models.CONFIGS)
def test_each_shape_is_timed_with_its_own_config(model):
    assert models.ShapeBench(model).config.memory.backbone == model


@pytest.mark.parametrize(("error", "passed"), [(1e-6, True), (1e-3, False), (float("nan"), False)])
def test_a_check_passes_only_within_the_tolerance(monkeypatch, error, passed):
    monkeypatch.setattr(checks, "largest_error", lambda *_, **__: error)
    (verdict,) = checks.checks("xla", 1)
    assert verdict["passed"] is passed
    json.dumps(verdict, allow_nan=False)


def test_a_kernel_that_does_not_compile_fails_its_check_with_the_cause():
    (verdict,) = checks.checks("tpu", 1)
    assert not verdict["passed"]
    assert "runs on TPUs only" in verdict["failure"]


def test_an_unknown_model_and_an_earlier_record_are_refused(tmp_path):
    path = tmp_path / "device.json"
    with pytest.raises(InputError, match=r"did you mean 'Qwen/Qwen2\.5-3B-Instruct'"):
        command.run(["Qwen/Qwen2.5-3B"], 1, 1, None, path)
    path.write_text("{}")
    with pytest.raises(InputError, match="holds a record already"):
        command.run([], 1, 1, None, path)


@pytest.mark.peers
def test_the_peer_is_given_the_same_problem(monkeypatch):
    """transformers' PyTorch form has the peer's signature, and runs without a GPU."""
    pytest.importorskip("torch")
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    stand_in = types.SimpleNamespace(chunk_gated_delta_rule=torch_chunk_gated_delta_rule)
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", stand_in)
    for work in operation.works(Bench("", scale=0.005), "xla", with_fla=True):
        assert 0 < harness.measure(work, runs=1)["difference"] <= 1e-5


def section(ending):
    yield {"case": ending}
    if ending == "raises":
        raise ValueError("no such layout")
    if ending == "dies":
        os._exit(7)
    if ending == "hangs":
        time.sleep(600)
    yield harness.Work("nothing", {"ours": int})


@pytest.mark.slow
def test_a_section_that_fails_loses_nothing_else():
    sections = {x: functools.partial(section, x) for x in ("raises", "dies", "works")}
    events = {(name, kind): content for name, kind, content in run_together(sections, 1, 600)}
    assert [events.pop((name, "check")) for name in sections] == [{"case": x} for x in sections]
    assert events.pop(("works", "work"))["name"] == "nothing"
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
    assert verdicts == [("xla", True), ("native", True)]
    assert [len(works) for works in record["sections"].values()] == [2, 2, 2]
    assert (record["settings"]["platform"], record["failures"]) == ("cpu", {})
