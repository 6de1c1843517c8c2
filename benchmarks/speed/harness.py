"""What a comparison is, and how one is measured."""

import contextlib
import dataclasses
import re
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.timing import time_alternating


@dataclasses.dataclass(frozen=True)
class Work:
    """One piece of work, done by each of `rivals`. The first is ours.

    Attributes:
        targets: For some rivals, the least that their time over ours should be.
        count, unit: How much work it is, for a rate.
        flops, bytes_read: The least that ours must compute and read, to set against the ceilings.
        difference: Between the rivals' outputs, from `agree`.
        most_seconds: A target for our own time.
        in_process: Whether this process does the work, so that its peak memory is the work's.
    """

    name: str
    rivals: Mapping[str, Callable[[], object]]
    targets: Mapping[str, float] = dataclasses.field(default_factory=dict)
    count: int = 0
    unit: str = ""
    flops: float = 0
    bytes_read: float = 0
    difference: Callable[[Mapping[str, Any]], float] | None = None
    most_seconds: float | None = None
    in_process: bool = True


def agree(ours: Iterable[Any], theirs: Iterable[Any], tolerance: float) -> float:
    """The largest difference, as a share of the largest entry. Past `tolerance`, it stops."""
    pairs = [(_floats(a), _floats(b)) for a, b in zip(ours, theirs, strict=True)]
    difference = float(np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs]))
    if not difference <= tolerance:
        raise SystemExit(f"the results differ by {difference:.1e} of their largest")
    return difference


def measure(work: Work, runs: int) -> dict[str, Any]:
    first, peaks, outputs = {}, {}, {}
    for name, run in work.rivals.items():
        start = time.perf_counter()
        with peak_memory() as peak:
            outputs[name] = jax.block_until_ready(run())
        first[name], peaks[name] = time.perf_counter() - start, peak()
    difference = work.difference(outputs) if work.difference else None
    del outputs
    timings = time_alternating(work.rivals, runs, warm=True)
    rivals = [
        {
            "name": name,
            "seconds": timing.median,
            "runs": timing.runs,
            "compile_seconds": max(first[name] - timing.median, 0),
            "peak_bytes": peaks[name] if work.in_process else None,
            "target": work.targets.get(name),
        }
        for name, timing in timings.items()
    ]
    kept = ("name", "count", "unit", "flops", "bytes_read", "most_seconds")
    return {**{key: getattr(work, key) for key in kept}, "difference": difference, "rivals": rivals}


@contextlib.contextmanager
def peak_memory() -> Any:
    """Yields a function for the peak since the block began: of the device, or of this process."""
    if stats := jax.local_devices()[0].memory_stats():  # A device's peak cannot be reset.
        yield lambda: (jax.local_devices()[0].memory_stats() or stats)["peak_bytes_in_use"]
        return
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        yield lambda: None
    else:
        status = Path("/proc/self/status")
        yield lambda: 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status.read_text())[0])


def ceilings(dtype: str) -> dict[str, float]:
    """The best rates of a large product, and of reading a large array, on this device."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    square, long = jnp.ones((size, size), dtype), jnp.ones((2**17, 2**10), jnp.float32)
    product, read = jax.jit(lambda x: x @ x), jax.jit(lambda x: x @ x[0])
    times = time_alternating({"product": lambda: product(square), "read": lambda: read(long)}, 7)
    return {
        "flops_per_second": 2 * size**3 / min(times["product"].runs),
        "bytes_per_second": long.nbytes / min(times["read"].runs),
    }


def _floats(array: Any) -> np.ndarray:
    return np.asarray(array.float().cpu() if hasattr(array, "cpu") else array, np.float32)
