"""Times jaxmem beside its peers, on whatever device JAX finds.

usage: python -m benchmarks.speed --out=DIR [--sections=gated_delta,writing] [--real]

Writes DIR/speed.json and DIR/speed.png. A stopped run goes on with the sections that it lacks.
"""

import concurrent.futures
import dataclasses
import importlib
import importlib.metadata
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from benchmarks import record
from benchmarks.speed import harness, results
from benchmarks.speed.bench import Bench
from jaxmem.errors import InputError
from jaxmem.files import user_path, write_atomically
from jaxmem.ops.gated import default_implementation

ALL = (
    *("gated_delta", "writing", "backbone", "generation", "rules", "training", "scaling"),
    "startup",
)


def define_flags() -> None:
    flags.DEFINE_string("out", None, "The folder for the results.", required=True)
    flags.DEFINE_list("sections", list(ALL), "Which to run.")
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "Whose shape to use.")
    flags.DEFINE_bool("real", False, "Use its real weights, and the shipped memory if that fits.")
    flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "On every side.")
    flags.DEFINE_integer("runs", 5, "Timed runs of each side.", lower_bound=1)
    flags.DEFINE_float("scale", 1.0, "Shrinks the work, to try the suite out.", 0.001, 1.0)


def describe(bench: Bench) -> dict[str, Any]:
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    return {
        **dataclasses.asdict(bench),
        "device": jax.devices()[0].device_kind,
        "processor": record.processor(),
        "cores": record.cores(),
        "implementation": default_implementation(),
        "versions": {
            name: installed.get(name)
            for name in ("jax", "onnxruntime", "torch", "transformers", "maxtext")
        },
    }


def run_section(name: str, bench: Bench, runs: int) -> list[dict[str, Any]]:
    jax.config.update("jax_enable_compilation_cache", False)  # Compilation is measured too.
    section = importlib.import_module(f"benchmarks.speed.{name}")
    measured = []
    for work in section.works(bench):
        print(work.name, file=sys.stderr)
        measured.append(harness.measure(work, min(runs, getattr(section, "MOST_RUNS", runs))))
    return measured


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a fresh process, so that no section inherits another's memory or holds the device."""
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *arguments).result()


def run(bench: Bench, sections: Sequence[str], runs: int, folder: Path) -> dict[str, Any]:
    path, settings = folder / "speed.json", apart(describe, bench)
    if path.exists():
        found = results.read(path)
        if found.get("settings") != settings:
            raise InputError(f"{path} holds a run with other settings or hardware")
    else:
        found = {"format_version": results.FORMAT_VERSION, "settings": settings, "sections": {}}
        found["ceilings"] = apart(harness.ceilings, bench.dtype)
    for name in sections:
        if name not in found["sections"]:
            found["sections"][name] = apart(run_section, name, bench, runs)
            record.save(path, **found)
    write_atomically(path.with_suffix(".png"), results.plot(found))
    return found


def main(argv: Sequence[str]) -> None:
    given = flags.FLAGS
    if stray := [*argv[1:], *(name for name in given.sections if name not in ALL)]:
        raise app.UsageError(f"unexpected {stray[0]!r}; the sections are {', '.join(ALL)}")
    bench = Bench(given.model, given.dtype, given.real, given.scale)
    try:
        print(results.table(run(bench, given.sections, given.runs, user_path(given.out))))
    except InputError as error:
        sys.exit(f"error: {error}")
