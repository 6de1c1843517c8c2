"""The launch scripts. Those for clusters only print; what they print runs against stand-ins."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
AWKWARD = "--workdir=my runs/it's $HOME; `x` & \\"
FLAGS = {"gpu": ["--gpus=0,1"], "slurm": [], "tpu": ["--name=t", "--zone=z", "--source=file:///w"]}


def printed(script, *flags):
    command = ["bash", ROOT / "launch" / f"{script}.sh", "--print", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_scripts_pass_shellcheck():
    scripts = sorted(ROOT.glob("launch/*.sh"))
    subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], check=True, cwd=ROOT)


def inner_command(script, *command):
    """What the scheduler or a worker would hand to a shell."""
    return shlex.split(printed(script, *FLAGS[script], "--", *command).stdout)[-1].partition("=")[2]


def stand_ins(folder, **programs):
    """An environment in which these shell scripts take the place of programs."""
    for name, text in programs.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)
    return {"PATH": f"{folder}:/usr/bin:/bin"}


@pytest.mark.parametrize("command", [[], ["train"], ["study"]])
@pytest.mark.parametrize("script", FLAGS)
def test_a_command_reaches_jaxmem_as_it_was_typed(script, command):
    typed = *command, "--config=smoke", AWKWARD
    whole = printed(script, *FLAGS[script], "--", *typed).stdout
    words = shlex.split(whole if script == "gpu" else inner_command(script, *typed))
    joining = ["--distributed"] * (script != "gpu" and command != ["study"])
    expected = [*(command or ["train"]), *joining, "--config=smoke", AWKWARD]
    assert words[-len(expected) :] == expected
    assert words[-len(expected) - 1].endswith("jaxmem")


@pytest.mark.parametrize("status", [0, 9])
@pytest.mark.parametrize("script", ["gpu", "slurm"])
def test_nothing_starts_without_a_gpu(script, status, tmp_path):
    programs = {"nvidia-smi": f"exit {status}", "jaxmem": "echo started", "srun": 'shift; "$@"'}
    local = ["bash", ROOT / "launch" / "gpu.sh", "--", "demo"]
    command = local if script == "gpu" else ["sh", "-c", inner_command(script, "demo")]
    result = subprocess.run(command, env=stand_ins(tmp_path, **programs), capture_output=True)
    assert (b"started" in result.stdout) == (result.returncode == 0) == (status == 0)


@pytest.mark.parametrize(("command", "tasks", "cpus"), [("train", 4, 6), ("strata", 1, 24)])
def test_slurm_is_asked_for_processors_and_memory(command, tasks, cpus):
    words = shlex.split(printed("slurm", "--gpus=4", "--cpus=6", "--", command).stdout)
    asked = {f"--ntasks-per-node={tasks}", f"--cpus-per-task={cpus}", "--mem-per-gpu=32G"}
    assert asked <= set(words)


@pytest.mark.skipif(sys.platform != "linux", reason="A TPU's workers run Linux.")
def test_a_tpu_run_has_a_session_of_its_own_and_holds_no_connection(tmp_path):
    for pipe in ("begun", "go"):
        os.mkfifo(tmp_path / pipe)
    jaxmem = 'echo $$ > begun; cat go; echo "$JAX_PLATFORMS $1"; echo > begun'
    programs = {"python3": "", "jaxmem-uv/bin/uv": "", "jaxmem-env/bin/jaxmem": jaxmem}
    command, environment = inner_command("tpu", "study"), stand_ins(tmp_path, **programs)
    # This returns only once nothing holds its output open, as SSH does.
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "timeout": 60}
    subprocess.run(["sh", "-c", command], check=True, **options)
    run = int((tmp_path / "begun").read_text())
    assert os.getsid(run) == run
    (tmp_path / "go").write_text("")
    (tmp_path / "begun").read_text()
    assert (tmp_path / "jaxmem.log").read_text() == "tpu,cpu study\n"


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        ("gpu", ["--config=smoke"], "go after --"),
        ("gpu", [], "give a jaxmem command"),
        ("slurm", ["--nodes=2", "--", "strata"], "only train runs on several"),
        ("slurm", ["--nodes=two", "--", "--config=smoke"], "take a count"),
        ("tpu", ["--name=t", "--", "--config=smoke"], "give --name, --zone and --source"),
    ],
)
def test_mistakes_are_named(script, flags, message):
    result = printed(script, *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
