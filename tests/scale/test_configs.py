"""The configs for accelerators, by shape alone."""

import functools
import re
from pathlib import Path

import jax
import pytest
from jax.sharding import AbstractMesh, AxisType

import jaxmem
from benchmarks.steps import loops
from jaxmem.backbone.shapes import SHAPES, parameter_count
from jaxmem.cli.main import run
from jaxmem.memory.storage import leaf_name
from jaxmem.ops.platforms import accelerator_forms
from jaxmem.sharding import AXIS, Placement
from jaxmem.study.config import load_study
from jaxmem.train import load_config
from jaxmem.train.associative.footprint import abstract_arguments
from jaxmem.train.planning import plan
from jaxmem.train.step import train_step
from tests.tiny_training import tiny_config

SIZES = ("0.5b", "0.5b-delta", "1.5b", "3b")
NAMES = [f"qwen2.5-{size}-{where}" for size in SIZES for where in ("gpu", "tpu")]
UNLIKE = ("qwen2.5-0.5b-delta-gpu", "qwen2.5-3b-tpu")  # The others differ from these in size.


def lowered(config, devices, cached):
    mesh = AbstractMesh((devices,), (AXIS,), axis_types=(AxisType.Auto,)) if devices > 1 else None
    placement, arguments = Placement(mesh, config.shard_weights), abstract_arguments(config, cached)

    def placed(path, x):
        argument, _, name = leaf_name(path).partition(".")
        rule = (
            "rows" if argument == "batch" else name.removeprefix("decoder.") * config.shard_weights
        )
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placement.of(rule))

    arguments |= jax.tree.map_with_path(placed, {x: arguments[x] for x in ("frozen", "batch")})
    export = jax.export.export(train_step, platforms=["cuda", "tpu"])
    return export(**arguments | {"placement": placement})


def test_the_shapes_have_the_published_parameter_counts():
    counts = [parameter_count(shape) for shape in SHAPES.values() if not shape.recurrence]
    assert counts == [134_515_008, 494_032_768, 1_543_714_304, 3_085_938_688]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in UNLIKE else pytest.mark.long) for x in NAMES]
)
def test_the_training_step_lowers_for_accelerators(name):
    config, devices = load_config(name), 32 if name.endswith("tpu") else 1
    assert config.memory.read_layers
    assert lowered(config, devices, cached=False).nr_devices == devices


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["distill", pytest.param("gmr", marks=pytest.mark.long)])
def test_the_full_study_lowers_for_accelerators(arm):
    study = load_study("study-qwen2.5-1.5b")
    assert (len(study.design.sizes), len(study.design.seeds)) == (3, 5)
    config = study.training(study.design.sizes[-1].state_bytes, 0, arm=arm)
    assert lowered(config, 1, cached=True).platforms == ("cuda", "tpu")


@pytest.mark.parametrize("rule", ["delta", "slots"])
def test_no_loop_of_a_step_waits_on_the_host(tiny_model, rule):
    config = tiny_config(tiny_model, f"memory.rule={rule}", "memory.state_bytes=65536")
    arguments = abstract_arguments(config)
    step = functools.partial(train_step, placement=arguments.pop("placement"))
    with accelerator_forms():
        steps = [each.steps for each in loops(lambda given: step(**given), arguments)]
    assert steps and None not in steps


@pytest.mark.parametrize("name", ["qwen2.5-3b-tpu", "study-qwen2.5-1.5b", "episodic"])
def test_a_dry_run_loads_nothing(name, monkeypatch, capsys):
    monkeypatch.setattr("jaxmem.backbone.hub._download", None)
    command = "study" if name.startswith("study") else "train"
    assert run([command, f"--config={name}", "--dry_run", "--devices=8"]) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("parameters", "State bytes", "memory per device"))


def dry_run(capsys, name, devices, gib, *flags):
    hardware = [f"--devices={devices}", f"--device_gib={gib}"]
    assert run(["train", f"--config={name}", "--dry_run", *hardware, *flags]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("name", NAMES)
def test_a_config_fits_and_fills_the_hardware_that_it_names(name, capsys):
    header = (Path(jaxmem.__file__).parent / "configs" / f"{name}.toml").read_text()
    counts, size = re.search(r"For (.+) (?:GPUs|TPU chips) of (\d+) GB", header).groups()
    share = 0.75 if name.endswith("gpu") else 1  # What JAX takes of a GPU.
    for devices in re.findall(r"\d+", counts):
        printed = dry_run(capsys, name, devices, share * int(size) * 1e9 / 2**30)
        assert "it fits" in printed and "idle" not in printed


@pytest.mark.parametrize(
    ("devices", "gib", "flag", "named"),
    [
        (8, 15, "train.accumulate=1", "train.accumulate=2"),
        (8, 6, "train.accumulate=1", "shard_weights=true"),
        (1, 9, "dtype=float32", "dtype=bfloat16"),
        (64, 15, "train.batch=64", "warmup.batch=64"),
    ],
)
def test_a_dry_run_says_what_to_change_and_that_works(devices, gib, flag, named, capsys):
    given = capsys, "qwen2.5-1.5b-tpu", devices, gib, f"--config.{flag}"
    changes = re.findall(r"--config\.\S+", dry_run(*given))
    assert f"--config.{named}" in changes
    printed = dry_run(*given, *changes)
    assert "it fits" in printed and "Add" not in printed


def test_a_plan_counts_a_teacher_s_weights():
    teacher = "Qwen/Qwen2.5-3B-Instruct"
    alone, taught = (
        plan(load_config("qwen2.5-0.5b-gpu", ["loss.arm=distill", f"loss.teacher={name}"]), 1)
        for name in ("", teacher)
    )
    assert taught.device_bytes - alone.device_bytes == 2 * parameter_count(SHAPES[teacher])


def test_a_dry_run_says_when_nothing_will_do(capsys):
    assert "even a stream at a time" in dry_run(capsys, "qwen2.5-3b-gpu", 1, 4)
