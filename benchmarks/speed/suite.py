"""Runs the sections, each in a process of its own, and keeps their results."""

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

from benchmarks import record
from benchmarks.speed import harness, results
from benchmarks.speed.bench import Bench
from jaxmem.errors import InputError
from jaxmem.files import write_atomically
from jaxmem.ops.gated import default_implementation

ALL = (
    *("gated_delta", "rules", "writing", "episodic", "backbone", "generation", "training"),
    *("hybrid", "startup"),
)


def describe(bench: Bench) -> dict[str, Any]:
    return {
        **dataclasses.asdict(bench),
        "device": jax.devices()[0].device_kind,
        "processor": record.processor(),
        "cores": record.cores(),
        "implementation": default_implementation(),
        "versions": record.versions(("jax", "onnxruntime", "torch", "transformers", "maxtext")),
    }


def run_section(name: str, bench: Bench, runs: int) -> list[dict[str, Any]]:
    jax.config.update("jax_enable_compilation_cache", False)  # Compilation is measured too.
    section = importlib.import_module(f"benchmarks.speed.{name}")
    measured = []
    for work in section.works(bench):
        print(work.name, file=sys.stderr)
        measured.append(harness.measure(work, runs))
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
        if any(found.get("settings", {}).get(key) != value for key, value in settings.items()):
            raise InputError(f"{path} holds a run with other settings or hardware")
        commit = record.provenance()["commit"]
        if found.get("provenance", {}).get("commit", commit) != commit:
            raise InputError(f"{path} holds a run of another commit; use another folder")
    else:
        found = {"format_version": results.FORMAT_VERSION, "settings": settings, "sections": {}}
        found["ceilings"] = apart(harness.ceilings, bench.dtype)
    for name in sections:
        if name not in found["sections"]:
            found["sections"][name] = apart(run_section, name, bench, runs)
            record.save(path, **found)
    write_atomically(path.with_suffix(".png"), results.plot(found))
    return found
