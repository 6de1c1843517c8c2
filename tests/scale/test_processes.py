"""Real processes: on meshes, on loopback, killed, and short of disk."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from jaxmem.cli.main import run
from jaxmem.memory import storage
from jaxmem.train.workdir import read_metrics
from tests.tiny_training import EPISODIC_SHAPE, stopped_after, tiny_flags

pytestmark = pytest.mark.slow

SETTINGS = ["warmup.steps=0", "train.steps=8", "train.batch=8", "train.streams=8", "train.rows=2"]
SETTINGS += ["loss.pool=6", "memory.read_layers=3"]
EPISODIC = """
extends = "episodic"
calibration = 4
data = { prose = [], sources = [{ name = "everyday" }] }
warmup = { steps = 2, rows = 64, chunks = 8 }
train = { steps = 2, batch = 2 }
"""
# The child limits itself, since `preexec_fn` can deadlock beside JAX's threads.
WITH_SMALL_FILES = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
runpy.run_module("jaxmem", run_name="__main__")
"""
# As on a TPU slice, where the devices number the processes otherwise than the coordinator does.
WITH_PERMUTED_IDS = """
import runpy
import jax
from jax._src.distributed import global_state

def initialize(*arguments, join=jax.distributed.initialize, **options):
    join(*arguments, **options)
    global_state.process_id ^= 1
    index = jax.process_index()
    global_state.process_id ^= 1
    assert index != global_state.process_id

jax.distributed.initialize = initialize
runpy.run_module("jaxmem", run_name="__main__")
"""


@pytest.fixture(scope="module")
def command(tiny_model):
    """That of one and the same training run, but for `flags`."""
    settings = [*tiny_flags(tiny_model), *(f"--config.{setting}" for setting in SETTINGS)]
    return lambda workdir, *flags: ["train", *settings, f"--workdir={workdir}", *flags]


@pytest.fixture
def start():
    """Starts a command in a process of its own, on so many simulated devices."""
    started = []

    def start(command, devices=1, script=None):
        entry = ["-c", script] if script else ["-m", "jaxmem"]
        started.append(
            subprocess.Popen(
                [sys.executable, *entry, *command],
                env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process, status=0):
    errors = process.communicate(timeout=400)[1]
    assert process.returncode == status, errors
    return errors


def wait_for(processes, condition):
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)


def weights(workdir):
    return storage.digest(storage.load(workdir / "memory" / "memory.safetensors", "memory")[0], {})


def losses(workdir):
    return [row[name] for row in read_metrics(workdir) for name in ("loss", "retention")]


def saved_steps(workdir):
    return sorted(int(x.name) for x in workdir.glob("checkpoints/*") if x.name.isdecimal())


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    assert run(command(workdir)) == 0
    return workdir


@pytest.mark.long
def test_eight_devices_with_sharded_weights_give_the_same_losses(
    start, command, unbroken, tmp_path
):
    flags = "--config.shard_weights=true", "--config.data.cache_gib=0"
    process = start(command(tmp_path, *flags, "--config.train.accumulate=4"), devices=8)
    assert "on 8 of 8 devices (cpu" in finish(process)
    assert losses(tmp_path) == pytest.approx(losses(unbroken), rel=2e-3)


def test_a_bfloat16_backbone_trains_float32_weights_to_like_losses(command, unbroken, tmp_path):
    first, half = tmp_path / "first", tmp_path / "half"
    # From the same first weights: a basis measured in bfloat16 may have other signs.
    assert run(command(first, "--config.train.steps=0")) == 0
    flags = "--config.dtype=bfloat16", "--config.data.cache_gib=0", f"--config.init_from={first}"
    assert run(command(half, *flags)) == 0
    assert losses(unbroken) != losses(half) == pytest.approx(losses(unbroken), rel=0.05)
    arrays, _ = storage.load(half / "memory" / "memory.safetensors", "memory")
    assert {array.dtype.name for array in arrays.values()} == {"float32"}


def start_pair(start, command, devices):
    """`command` is given each process's number."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    flags = address, "--processes=2", "--config.shard_weights=true"
    return [
        start([*command(n), *flags, f"--process={n}"], devices, WITH_PERMUTED_IDS) for n in (0, 1)
    ]


def test_two_processes_go_on_from_one_device_and_save_together(start, command, unbroken, tmp_path):
    workdir = tmp_path / "0"
    with stopped_after(2):
        assert run(command(workdir)) == 130
    pair = start_pair(start, lambda n: command(tmp_path / str(n), "--config.train.accumulate=2"), 2)
    wait_for(pair, lambda: len(read_metrics(workdir)) > 1)
    pair[1].terminate()
    for process in pair:
        errors = finish(process, 143)
        assert "Resuming from step 2" in errors and "damaged" not in errors
    assert 4 <= saved_steps(workdir)[-1] < 8
    assert losses(workdir)[:4] == pytest.approx(losses(unbroken)[:4], rel=2e-3)
    assert run(command(workdir)) == 0
    ours, wanted = (
        sum(row["steps"] * row["loss"] for row in read_metrics(x)) for x in (workdir, unbroken)
    )
    assert ours == pytest.approx(wanted, rel=2e-3)
    assert not (tmp_path / "1").exists()


def test_an_episodic_memory_has_the_same_losses_in_two_processes(start, tiny_model, tmp_path):
    (config := tmp_path / "short.toml").write_text(EPISODIC)
    settings = [f"--config.{x}" for x in (f"memory.backbone={tiny_model}", *EPISODIC_SHAPE)]
    command = ["train", f"--config={config}", *settings]
    pair = start_pair(start, lambda _: [*command, f"--workdir={tmp_path / 'two'}"], 1)
    for process in pair:
        finish(process)
    assert run([*command, f"--workdir={tmp_path / 'alone'}"]) == 0
    alone, two = ([row["loss"] for row in read_metrics(tmp_path / x)] for x in ("alone", "two"))
    assert len(alone) == 2 and two == pytest.approx(alone, rel=5e-3)
    assert (tmp_path / "two" / "memory").is_dir()


def test_evaluation_on_a_mesh_gives_the_same_answers(start, unbroken, tmp_path):
    def outputs(name):
        paths = sorted(tmp_path.glob(f"{name}/*/items.jsonl"))
        return [
            json.loads(x)["output"] for path in paths for x in path.read_text().split("\n") if x
        ]

    command = ["strata", f"--memory={unbroken}", "--reader=memory,context", "--ages=0"]
    command += ["--streams=1", "--facts=8", "--max_tokens=4"]
    process = start([*command, "--devices=4", "--shard_weights", f"--out={tmp_path / 'mesh'}"], 4)
    assert run([*command, f"--out={tmp_path / 'alone'}"]) == 0
    finish(process)
    assert len(outputs("alone")) == 16
    assert outputs("mesh") == outputs("alone")


def test_a_kill_in_a_save_and_a_full_disk_lose_nothing(start, command, unbroken, tmp_path):
    process = start(command(tmp_path))
    wait_for([process], lambda: any(tmp_path.glob("checkpoints/2.*")))
    process.kill()
    finish(process, -signal.SIGKILL)
    assert saved_steps(tmp_path) == [0]
    errors = finish(start(command(tmp_path), script=WITH_SMALL_FILES), 2)
    _, found, message = errors.partition("jaxmem: error")
    assert found and "is the disk full?" in message and "Traceback" not in message
    assert saved_steps(tmp_path) == [0]
    assert run(command(tmp_path)) == 0
    assert weights(tmp_path) == weights(unbroken)
