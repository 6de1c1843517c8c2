"""Which sections run on a device, in what order, and what their results mean."""

import functools
import importlib.util
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from benchmarks import record
from benchmarks.device import models, operation
from benchmarks.device.checks import checks
from benchmarks.device.operation import FLA, HEADS, TARGET
from benchmarks.device.processes import Section, run_together
from benchmarks.speed import harness, results
from benchmarks.speed.bench import Bench
from benchmarks.speed.suite import apart
from jaxmem.backbone.shapes import SHAPES
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import user_path
from jaxmem.ops.kernels import accelerators
from jaxmem.ops.kernels.cpu import native
from jaxmem.report.tables import MISSING, Table

Json = Mapping[str, Any]
Groups = list[dict[str, Section]]

_ROOMY_BYTES, _ROOMY_CORES = 50 * 2**30, 8  # Of the three quarters of a GPU that JAX offers.


def describe(scale: float) -> dict[str, Any]:
    device = jax.devices()[0]
    kernel, memory = accelerators.kernel_for(device), device.memory_stats() or {}
    dtype = "bfloat16" if kernel else "float32"  # A GPU too old for the kernel lacks bfloat16.
    roomy = memory.get("bytes_limit", 0) >= _ROOMY_BYTES and record.cores() >= _ROOMY_CORES
    return {
        "dtype": dtype,
        "scale": scale,
        "device": device.device_kind,
        "runtime": device.client.platform_version,
        "versions": record.versions(("jaxlib", "libtpu", "triton", "fla-core")),
        "kernel": "native" if device.platform == "cpu" and native.available() else kernel,
        "fla": kernel == "gpu" and importlib.util.find_spec("fla") is not None,
        "together": device.platform == "gpu" and roomy,
        "ceilings": harness.ceilings(dtype),
    }


def plan(settings: Json, names: Sequence[str]) -> tuple[Groups, Groups]:
    """What the verdict on the kernel needs, and the rest. A group's sections compile at once."""
    bench = functools.partial(Bench, dtype=settings["dtype"], scale=settings["scale"])
    kernels, most = [*filter(None, [settings["kernel"]])], None if settings["scale"] == 1 else 1

    def timed(sides: Sequence[str], heads: Sequence[int] = HEADS) -> Section:
        return functools.partial(operation.works, bench(""), sides, heads)

    def checked(form: str) -> dict[str, Section]:
        return {f"checks of {form}": functools.partial(checks, form, settings["dtype"], most)}

    # The peer tunes itself anew for each number of heads, which is most of the wait.
    beside = {f"{FLA}, {x} heads": timed(["gpu", FLA], [x]) for x in HEADS if settings["fla"]}
    rest = checked("xla") | {"operation": timed(forms := [*kernels, "xla"])}
    rest |= {Path(x).name: functools.partial(models.works, bench(x), forms) for x in names}
    later = [rest] if settings["together"] else [dict([x]) for x in rest.items()]
    return [checked(x) | beside for x in kernels], later


def verdict(found: Json) -> str:
    """On the kernel. The GPU's is fit to be the default if it is right, and fast enough."""
    kernel, failures = found["settings"]["kernel"], found["failures"]
    if not kernel:
        return "No kernel of jaxmem runs on this device."
    passed = [x["passed"] for x in found["checks"]]
    text = f"The kernel `{kernel}` passed {sum(passed)} of {len(passed)} checks."
    works = [work["rivals"] for section in found["sections"].values() for work in section]
    ratios = [theirs["seconds"] / ours["seconds"] for ours, theirs in works]
    if ratios:
        text += f" It was {min(ratios):.2f} to {max(ratios):.2f} times as fast as {FLA}."
    if not all(passed):
        return f"{text} FAILED."
    if failures:
        return f"{text} Undecided, since these sections failed: {'; '.join(failures)}."
    if kernel != "gpu":
        return text
    if not ratios or found["settings"]["scale"] != 1:
        return f"{text} Undecided: that takes a run at full scale with {FLA} installed."
    if min(ratios) < TARGET:
        return f"{text} Too slow to be the default, which takes {TARGET}."
    return f"{text} Fit to be the default."


def run(names: Sequence[str], scale: float, runs: int, minutes: float | None, path: Path) -> Json:
    if path.exists():
        raise InputError(f"{path} holds a record already; use another folder")
    for name in names:
        if name not in SHAPES and not user_path(name).is_dir():
            raise unknown_name("model or folder", name, models.CONFIGS)
    start, settings = time.monotonic(), apart(describe, scale)
    end = start + 60 * (minutes or (9 if settings["together"] else 60))
    found = {"ceilings": settings.pop("ceilings"), "settings": settings}
    found |= {"checks": [], "sections": {}, "failures": {}}

    def note(**more: Any) -> None:
        found.update(more, seconds=time.monotonic() - start)
        record.save(path, **found)

    def go_through(groups: Groups) -> None:
        for group in groups:
            for name, kind, content in run_together(group, runs, end - time.monotonic()):
                if kind == "failure":
                    found["failures"][name] = content
                elif kind == "check":
                    found["checks"].append(content)
                else:
                    found["sections"].setdefault(name, []).append(content)
                note()

    note()
    first, later = plan(settings, names)
    go_through(first)
    note(verdict=verdict(found), verdict_seconds=time.monotonic() - start)
    print(f"{settings['device']}, after {found['seconds']:.0f} s: {found['verdict']}\n", flush=True)
    go_through(later)
    return found


def summary(found: Json) -> str:
    rows = [
        [
            check["implementation"],
            check["case"],
            "passed" if check["passed"] else f"FAILED {(check['failure'] or '')[:120]}",
            MISSING if check["error"] is None else f"{check['error']:.1e}",
        ]
        for check in found["checks"]
    ]
    outcomes = Table(("Implementation", "Case", "Outcome", "Error"), rows, text_columns=3)
    failures = [f"FAILED, {name}: {reason}" for name, reason in found["failures"].items()]
    return "\n\n".join(map(str, [outcomes, results.table(found), *failures]))
