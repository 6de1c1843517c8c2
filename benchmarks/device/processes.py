"""Runs each section in its own process, so that a crash or a hang loses only that section."""

import contextlib
import dataclasses
import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any

import jax

from benchmarks.speed import harness

Section = Callable[[], Iterable[harness.Work | dict[str, Any]]]
"""Yields works to be timed, and verdicts to be recorded as they are."""

Event = tuple[str, str, Any]
"""A section's name, then `check` or `work` with its record, or `failure` with the reason."""

_KEPT_FOR_TIMING = 0.15


@dataclasses.dataclass
class _Child:
    process: Any
    pipe: Connection


def run_together(sections: Mapping[str, Section], runs: int, seconds: float) -> Iterator[Event]:
    """All compile at once, which is most of the time. Then each is timed while the others wait."""
    spawn, end = multiprocessing.get_context("spawn"), time.monotonic() + seconds
    children: dict[str, _Child] = {}
    try:
        for name, section in sections.items():
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=_serve, args=(section, runs, theirs))
            process.start()
            theirs.close()
            children[name] = _Child(process, ours)
        yield from _listen(children, list(children), end - _KEPT_FOR_TIMING * seconds)
        for name in list(children):
            with contextlib.suppress(OSError):  # If it has died, listening will say so.
                children[name].pipe.send("go")
            yield from _listen(children, [name], end)
    finally:
        for name in list(children):
            _stop(children, name)


def _listen(children: dict[str, _Child], names: list[str], end: float) -> Iterator[Event]:
    """Until each of `names` is ready to be timed, or has ended."""
    busy = {children[name].pipe: name for name in names}
    while busy and (heard := wait(list(busy), max(end - time.monotonic(), 0))):
        for pipe in heard:
            name = busy[pipe]
            try:
                kind, content = pipe.recv()
            except (EOFError, OSError):
                children[name].process.join(5)
                kind, content = "failure", f"it died with status {children[name].process.exitcode}"
            if kind not in ("ready", "done"):
                yield name, kind, content
            if kind in ("ready", "done", "failure"):
                del busy[pipe]
            if kind in ("done", "failure"):
                _stop(children, name, grace=10)
    for name in busy.values():
        _stop(children, name)
        yield name, "failure", "it ran out of time; raise --minutes"


def _stop(children: dict[str, _Child], name: str, grace: float = 0) -> None:
    process = children.pop(name).process
    process.join(grace)  # A TPU is free for the next process only once it is let go of.
    process.kill()
    process.join()


def _serve(section: Section, runs: int, pipe: Connection) -> None:
    try:
        warm = []
        for item in section():
            if isinstance(item, harness.Work):
                print(item.name, file=sys.stderr)
                warm.append((item, [_first_seconds(run) for run in item.rivals.values()]))
            else:
                pipe.send(("check", item))
        if warm:
            pipe.send(("ready", None))
            pipe.recv()
        for work, firsts in warm:
            measured = harness.measure(work, runs)
            for rival, first in zip(measured["rivals"], firsts, strict=True):
                rival["compile_seconds"] = max(first - rival["seconds"], 0)
            pipe.send(("work", measured))
        pipe.send(("done", None))
    except (Exception, SystemExit):  # Results that disagree raise the second.
        pipe.send(("failure", traceback.format_exc()[-6000:]))


def _first_seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start
