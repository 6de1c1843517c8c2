"""Real processes: on meshes, on loopback, killed, and short of disk."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

from jaxmem.memory import storage
from jaxmem.train.workdir import read_metrics
from tests.tiny_training import EPISODIC_SHAPE, tiny_flags

pytestmark = pytest.mark.slow

SETTINGS = ["warmup.steps=0", "train.steps=6", "train.batch=8", "train.streams=8", "train.rows=2"]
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
def start(tiny_model, tiny_memory, tmp_path_factory):
    """Starts a command, by default the same training run, on so many simulated devices."""
    cache, started = tmp_path_factory.mktemp("compiled"), []
    settings = [f"--config.{setting}" for setting in SETTINGS]

    def start(workdir, *flags, devices=1, command=None, script=None):
        command = command or ["train", *tiny_flags(tiny_model), *settings, f"--workdir={workdir}"]
        environment = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_COMPILATION_CACHE_DIR": str(cache)}
        entry = ["-c", script] if script else ["-m", "jaxmem"]
        started.append(
            subprocess.Popen(
                [sys.executable, *entry, *command, *flags],
                env=os.environ | environment | {"JAX_PLATFORMS": "cpu"},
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
    assert status != 2 or "Traceback" not in errors.partition("jaxmem: error")[2]
    return errors


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)


def weights(workdir):
    return storage.digest(storage.load(workdir / "memory" / "memory.safetensors", "memory")[0], {})


def losses(workdir):
    return [row[name] for row in read_metrics(workdir) for name in ("loss", "retention")]


def saved_steps(workdir):
    return sorted(int(x.name) for x in workdir.glob("checkpoints/*") if x.name.isdecimal())


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    finish(start(workdir := tmp_path_factory.mktemp("unbroken")))
    return workdir


def rewound(unbroken, workdir):
    """The run as it was at step 4."""
    shutil.copytree(unbroken, workdir, dirs_exist_ok=True)
    shutil.rmtree(workdir / "memory")
    shutil.rmtree(workdir / "checkpoints" / "6")
    return workdir


@pytest.mark.long
def test_eight_devices_with_sharded_weights_give_the_same_losses(start, unbroken, tmp_path):
    flags = "--config.shard_weights=true", "--config.data.cache_gib=0"
    process = start(tmp_path, *flags, "--config.train.accumulate=4", devices=8)
    assert "on 8 of 8 devices (cpu" in finish(process)
    assert losses(tmp_path) == pytest.approx(losses(unbroken), rel=2e-3)


def test_a_bfloat16_backbone_trains_float32_weights_to_like_losses(start, unbroken, tmp_path):
    # From the same first weights: a basis measured in bfloat16 may have other signs.
    finish(start(first := tmp_path / "first", "--config.train.steps=0"))
    flags = "--config.dtype=bfloat16", "--config.data.cache_gib=0", f"--config.init_from={first}"
    finish(start(tmp_path := tmp_path / "half", *flags))
    assert losses(unbroken) != losses(tmp_path) == pytest.approx(losses(unbroken), rel=0.05)
    arrays, _ = storage.load(tmp_path / "memory" / "memory.safetensors", "memory")
    assert {array.dtype.name for array in arrays.values()} == {"float32"}


def test_a_checkpoint_goes_on_with_another_mesh_and_accumulation(start, unbroken, tmp_path):
    errors = finish(start(rewound(unbroken, tmp_path), "--config.train.accumulate=2", devices=2))
    assert "Resuming from step 4" in errors
    assert losses(tmp_path) == pytest.approx(losses(unbroken), rel=1e-3)


def cluster_flags():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    return address, "--processes=2", "--config.shard_weights=true"


def test_two_processes_give_the_same_losses_and_save_together(start, unbroken, tmp_path):
    def pair():
        flags, options = cluster_flags(), {"devices": 2, "script": WITH_PERMUTED_IDS}
        return [start(tmp_path / str(n), *flags, f"--process={n}", **options) for n in range(2)]

    processes = pair()
    wait_for(processes[0], lambda: read_metrics(tmp_path / "0"))
    processes[1].terminate()
    for process in processes:
        finish(process, 143)
    assert saved_steps(tmp_path / "0")[-1] < 6
    for process in pair():
        errors = finish(process)
        assert "Resuming from step" in errors and "damaged" not in errors
    assert losses(tmp_path / "0")[-2:] == pytest.approx(losses(unbroken)[-2:], rel=2e-3)
    assert not (tmp_path / "1").exists()


def test_an_episodic_memory_has_the_same_losses_in_two_processes(start, tiny_model, tmp_path):
    (config := tmp_path / "short.toml").write_text(EPISODIC)
    settings = [f"--config.{x}" for x in (f"memory.backbone={tiny_model}", *EPISODIC_SHAPE)]

    def train(name, *flags):
        command = ["train", f"--config={config}", *settings, f"--workdir={tmp_path / name}"]
        return start(None, *flags, command=command)

    flags = cluster_flags()
    for process in [train("alone"), *(train("two", *flags, f"--process={n}") for n in range(2))]:
        finish(process)
    alone, two = ([row["loss"] for row in read_metrics(tmp_path / x)] for x in ("alone", "two"))
    assert len(alone) == 2 and two == pytest.approx(alone, rel=5e-3)
    assert (tmp_path / "two" / "memory").is_dir()


def test_evaluation_on_a_mesh_gives_the_same_answers(start, unbroken, tmp_path):
    def outputs(devices, *flags):
        command = ["strata", f"--memory={unbroken}", "--reader=memory,context", "--ages=0"]
        out, size = tmp_path / str(devices), ["--streams=1", "--facts=8", "--max_tokens=4"]
        finish(start(None, *flags, *size, f"--out={out}", devices=devices, command=command))
        lines = [
            x for path in sorted(out.glob("*/items.jsonl")) for x in path.read_text().split("\n")
        ]
        return [json.loads(line)["output"] for line in lines if line]

    alone = outputs(1)
    assert len(alone) == 16
    assert outputs(4, "--devices=4", "--shard_weights") == alone


def test_signals_save_first_and_a_kill_in_a_save_loses_nothing(start, unbroken, tmp_path):
    process = start(tmp_path)
    wait_for(process, lambda: any(tmp_path.glob("checkpoints/2.*")))
    process.kill()
    finish(process, -signal.SIGKILL)
    assert saved_steps(tmp_path) == [0]

    for number, status in ((signal.SIGTERM, 143), (signal.SIGINT, 130)):
        before = saved_steps(tmp_path)[-1]
        shutil.rmtree(tmp_path / "features")
        process = start(tmp_path, "--config.save_every=100")
        wait_for(process, (tmp_path / "features").exists)  # Its first step has begun.
        process.send_signal(number)
        assert "Saved step" in finish(process, status)
        assert saved_steps(tmp_path)[-1] == before + 1
    finish(start(tmp_path))
    assert weights(tmp_path) == weights(unbroken)


def test_a_second_run_on_a_workdir_is_refused(start, tmp_path):
    first = start(tmp_path, "--config.train.steps=100000")
    wait_for(first, (tmp_path / "config.json").exists)
    assert "another run is using" in finish(start(tmp_path, "--config.train.steps=100000"), 2)
    first.kill()


def test_a_damaged_checkpoint_falls_back_to_the_one_before(start, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "memory")
    files = (path for path in tmp_path.glob("checkpoints/6/**/*") if path.is_file())
    largest = max(files, key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    assert "Checkpoint 6 is damaged; falling back to 4" in finish(start(tmp_path))
    assert weights(tmp_path) == weights(unbroken)


def test_a_full_disk_leaves_the_last_checkpoint(start, unbroken, tmp_path):
    flag = "--config.data.feature_cache=" + str(tmp_path / "cache")
    workdir = rewound(unbroken, tmp_path / "run")
    assert "cannot cache features" in finish(start(workdir, flag, script=WITH_SMALL_FILES), 2)
    finish(start(rewound(unbroken, tmp_path / "filling the cache"), flag))
    assert "is the disk full?" in finish(start(workdir, flag, script=WITH_SMALL_FILES), 2)
    assert saved_steps(workdir) == [4]
    finish(start(workdir, flag))
    assert weights(workdir) == weights(unbroken)


def test_a_loss_that_is_not_finite_stops_the_run(start, tmp_path):
    assert "not finite" in finish(start(tmp_path, "--config.train.learning_rate=1e30"), 2)
    assert saved_steps(tmp_path) == [0]


def test_metrics_go_to_tensorboard_with_rates(unbroken):
    [events] = unbroken.glob("tensorboard/events.*")
    assert b"train/updates_per_second" in events.read_bytes()
    row = read_metrics(unbroken)[-1]
    assert row["tokens_per_second"] == pytest.approx(8 * row["tokens"] / row["step_seconds"])
