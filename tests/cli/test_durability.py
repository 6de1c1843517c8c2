"""benchmarks/durability.py at a small count."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def test_kills_and_a_second_writer_lose_nothing_that_was_acknowledged():
    command = [sys.executable, "-m", "benchmarks.durability", "--kills=5", "--aimed=1"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stdout + done.stderr
    results = json.loads(done.stdout)
    assert results["faults"] == []
    assert all(results["acknowledged"].values()) and any(results["interrupted"].values())
