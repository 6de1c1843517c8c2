"""The launch scripts, only ever in the mode that prints their commands."""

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


@pytest.mark.parametrize("script", FLAGS)
def test_flags_reach_jaxmem_as_they_were_typed(script):
    words = shlex.split(printed(script, *FLAGS[script], "--", "--config=smoke", AWKWARD).stdout)
    if script != "gpu":  # Another shell reads the command.
        words = shlex.split(words[-1].partition("=")[2])
    assert words[-2:] == ["--config=smoke", AWKWARD]
    assert ("--distributed" in words) == (script != "gpu")


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        ("gpu", ["--config=smoke"], "go after --"),
        ("gpu", [], "give the flags of jaxmem train"),
        ("slurm", ["--nodes=two", "--", "--config=smoke"], "take a count"),
        ("tpu", ["--name=t", "--", "--config=smoke"], "give --name, --zone and --source"),
    ],
)
def test_mistakes_are_named(script, flags, message):
    result = printed(script, *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
