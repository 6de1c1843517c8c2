"""The record of a measurement: its figures, and how, where and when they were measured.

A table in the docs shows a copy of such a file, and tests/test_docs.py holds it to that copy.
"""

import datetime
import hashlib
import importlib.metadata
import json
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmem.files import write_json
from jaxmem.report.tables import Table

Figure = float | Sequence[float] | None
"""A number, or a number and the two ends of its interval."""
Figures = Mapping[str, Mapping[str, Figure]]
"""By row, then by column."""

_PACKAGES = ("jaxmem", "jax", "flax", "onnxruntime", "torch", "transformers")


def save(path: Path, **content: Any) -> None:
    """Writes `content`, such as `figures` and `settings`, with its provenance and a digest."""
    record = {"format_version": 1, **content, "provenance": provenance()}
    write_json(path, record | {"digest": digest(record)})


def digest(record: Mapping[str, Any]) -> str:
    """Of all but the record's own digest, so that an edit by hand shows."""
    content = {key: value for key, value in record.items() if key != "digest"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def provenance() -> dict[str, Any]:
    # A path says nothing on another machine, so only its last part is kept.
    arguments = [re.sub(r"(^|=)[/~].*/(?=.)", r"\1", each) for each in sys.orig_argv[1:]]
    return {
        "command": shlex.join(["python", *arguments]),
        "processor": processor(),
        "cores": cores(),
        "versions": versions(_PACKAGES),
        "commit": _commit(),
        "date": datetime.date.today().isoformat(),
    }


def table(figures: Figures, formats: Mapping[str, str] | None = None) -> Table:
    """`formats` has a format such as ".1%" for each column that is not of whole numbers."""
    columns = list(dict.fromkeys(column for row in figures.values() for column in row))
    rows = [
        [name, *(_cell(row.get(x), (formats or {}).get(x, ",.0f")) for x in columns)]
        for name, row in figures.items()
    ]
    return Table(["Measure", *columns], rows)


def versions(packages: Sequence[str]) -> dict[str, str | None]:
    """None for a package that is not installed."""
    found = {x: next(iter(importlib.metadata.distributions(name=x)), None) for x in packages}
    return {name: package and package.version for name, package in found.items()}


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    found = re.search(r"cpu family\s*: (\d+)\n.*\nmodel name\s*: (.*)", text)
    return f"{found[2]} (family {found[1]})" if found else platform.machine()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cell(figure: Figure, form: str) -> str:
    if not isinstance(figure, Sequence):
        return "" if figure is None else format(figure, form)
    ends = [f"{100 * end:.0f}" if "%" in form else format(end, form) for end in figure[1:]]
    return format(figure[0], form) + f" ({'-'.join(ends)})" * bool(ends)


def _commit() -> str | None:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
