"""Checks the kernels on whatever device JAX finds, and times jaxmem there. It downloads nothing.

usage: python -m benchmarks.device --out=DIR

Writes DIR/device.json as it goes. The status is 1 if a check or a section failed.
"""

import functools
import importlib.metadata
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from benchmarks.device import checks, models, operation
from benchmarks.device.processes import Section, run_together
from benchmarks.speed import harness, results, suite
from benchmarks.speed.bench import Bench
from jaxmem.backbone.shapes import SHAPES
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import user_path, write_json
from jaxmem.ops.kernels import accelerators
from jaxmem.ops.kernels.cpu import native
from jaxmem.report.tables import MISSING, Table

_PACKAGES = ("jaxmem", "jax", "jaxlib", "libtpu", "torch", "triton", "fla-core")
_ROOMY_BYTES, _ROOMY_CORES = 50 * 2**30, 8  # Of the three quarters of a GPU that JAX offers.


def define_flags() -> None:
    flags.DEFINE_string("out", None, "The folder for the record.", required=True)
    flags.DEFINE_list("models", list(models.CONFIGS), "Whose shapes to time; may be empty.")
    flags.DEFINE_float("minutes", None, "Gives up after this; 7.5 on a large GPU, or 60.", 0.001)
    flags.DEFINE_integer("runs", 5, "Timed runs of each side.", lower_bound=1)
    flags.DEFINE_float("scale", 1.0, "Shrinks the work, to try the command out.", 0.001, 1.0)


def describe(scale: float) -> dict[str, Any]:
    device = jax.devices()[0]
    on_cpu = device.platform == "cpu"
    before_ampere = float(getattr(device, "compute_capability", 8)) < 8  # No bfloat16.
    bench = Bench("", "float32" if on_cpu or before_ampere else "bfloat16", scale=scale)
    settings = suite.describe(bench)
    memory = (device.memory_stats() or {}).get("bytes_limit", 0)
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    return {
        **{key: settings[key] for key in ("dtype", "scale", "device", "processor", "cores")},
        "platform": device.platform,
        "runtime": device.client.platform_version,
        "commit": _commit(),
        "versions": {name: installed.get(name) for name in _PACKAGES},
        "kernel": "native" if on_cpu and native.available() else accelerators.kernel_for(device),
        "fla": operation.has_fla(),
        "together": device.platform == "gpu"
        and memory >= _ROOMY_BYTES
        and settings["cores"] >= _ROOMY_CORES,
        "ceilings": harness.ceilings(bench.dtype),
    }


def plan(settings: Mapping[str, Any], names: Sequence[str]) -> dict[str, Section]:
    """A kernel and the peer each get sections of their own, as either may fail."""
    bench = functools.partial(Bench, dtype=settings["dtype"], scale=settings["scale"])
    forms = ["xla", *filter(None, [settings["kernel"]])]
    most = None if settings["scale"] == 1 else 1
    sections = {f"checks of {x}": functools.partial(checks.checks, x, most) for x in forms}
    for form in forms:
        timed = functools.partial(operation.works, bench(""), form)
        sections[form] = functools.partial(timed, False)
        if settings["fla"]:
            sections[f"{form} beside {operation.FLA}"] = functools.partial(timed, True)
    return sections | {Path(x).name: functools.partial(models.works, bench(x)) for x in names}


def run(
    names: Sequence[str], scale: float, runs: int, minutes: float | None, path: Path
) -> dict[str, Any]:
    if path.exists():
        raise InputError(f"{path} holds a record already; use another folder")
    for name in names:
        if name not in SHAPES and not user_path(name).is_dir():
            raise unknown_name("model or folder", name, SHAPES)
    start, settings = time.monotonic(), suite.apart(describe, scale)
    print(f"On {settings['device']} ({settings['platform']})", file=sys.stderr)
    end = start + 60 * (minutes or (7.5 if settings["together"] else 60))
    record = {"format_version": results.FORMAT_VERSION, "ceilings": settings.pop("ceilings")}
    record |= {"settings": settings, "checks": [], "sections": {}, "failures": {}, "seconds": None}
    write_json(path, record)
    sections = plan(settings, names)
    for group in [sections] if settings["together"] else [dict([x]) for x in sections.items()]:
        for name, kind, content in run_together(group, runs, end - time.monotonic()):
            if kind == "failure":
                record["failures"][name] = content
            elif kind == "check":
                record["checks"].append(content)
            else:
                record["sections"].setdefault(name, []).append(content)
            write_json(path, record)
    record["seconds"] = time.monotonic() - start
    write_json(path, record)
    return record


def summary(record: Mapping[str, Any]) -> str:
    rows = [
        [
            check["implementation"],
            check["case"],
            "passed" if check["passed"] else f"FAILED {(check['failure'] or '')[:80]}",
            MISSING if check["error"] is None else f"{check['error']:.1e}",
        ]
        for check in record["checks"]
    ]
    verdicts = Table(("Implementation", "Case", "Verdict", "Error"), rows, text_columns=3)
    failures = [f"FAILED, {name}: {reason}" for name, reason in record["failures"].items()]
    return "\n\n".join(map(str, [verdicts, results.table(record), *failures]))


def main(argv: Sequence[str]) -> int:
    if argv[1:]:
        raise app.UsageError(f"unexpected {argv[1]!r}")
    # For the sections, which share a GPU with each other and with PyTorch.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    given = flags.FLAGS
    try:
        path = user_path(given.out) / "device.json"
        record = run(given.models, given.scale, given.runs, given.minutes, path)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(summary(record))
    print(f"The record is {path}.", file=sys.stderr)
    return int(bool(record["failures"]) or not all(x["passed"] for x in record["checks"]))


def _commit() -> str | None:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
