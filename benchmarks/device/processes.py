"""Runs each section in its own process, so that a crash or a hang loses only that section."""

import contextlib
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
"""Yields works to be timed, and the outcomes of checks to be recorded as they are."""

Event = tuple[str, str, Any]
"""A section's name, then `check` or `work` with its record, or `failure` with the reason."""

_KEPT_FOR_TIMING = 0.15


def run_together(sections: Mapping[str, Section], runs: int, seconds: float) -> Iterator[Event]:
    """All compile at once, which is most of the time. Then each is timed while the others wait."""
    spawn, end = multiprocessing.get_context("spawn"), time.monotonic() + seconds
    children: dict[Connection, Any] = {}

    def stop(pipe: Connection, grace: float = 0) -> int:
        child = children.pop(pipe)
        child.join(grace)  # A TPU is free for the next process only once it is let go of.
        child.kill()
        child.join()
        return child.exitcode

    def listen(busy: list[Connection], end: float) -> Iterator[Event]:
        """Until each is ready to be timed, or has ended."""
        while busy and (heard := wait(busy, max(end - time.monotonic(), 0))):
            for pipe in heard:
                name = children[pipe].name
                try:
                    if event := pipe.recv():
                        yield name, *event
                        continue
                except (EOFError, OSError):
                    if status := stop(pipe, grace=10):
                        yield name, "failure", f"it died with status {status}"
                busy.remove(pipe)
        for pipe in busy:
            yield children[pipe].name, "failure", "it ran out of time; raise --minutes"
            stop(pipe)

    try:
        for name, section in sections.items():
            ours, theirs = spawn.Pipe()
            child = spawn.Process(target=_serve, name=name, args=(section, runs, theirs))
            child.start()
            children[ours] = child
            theirs.close()
        yield from listen(list(children), end - _KEPT_FOR_TIMING * seconds)
        for pipe in list(children):
            with contextlib.suppress(OSError):  # If it has died, listening will say so.
                pipe.send("go")
            yield from listen([pipe], end)
    finally:
        for pipe in list(children):
            stop(pipe)


def _serve(section: Section, runs: int, pipe: Connection) -> None:
    """What was compiled before a failure is still timed."""

    @contextlib.contextmanager
    def reported() -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit):  # Results that disagree raise the second.
            pipe.send(("failure", traceback.format_exc()[-6000:]))

    warm = []
    with reported():
        for item in section():
            if isinstance(item, harness.Work):
                print(item.name, file=sys.stderr)
                warm.append((item, [_first_seconds(run) for run in item.rivals.values()]))
            else:
                pipe.send(("check", item))
    if warm:
        pipe.send(None)
        pipe.recv()
    for work, firsts in warm:
        with reported():
            measured = harness.measure(work, runs)
            for rival, first in zip(measured["rivals"], firsts, strict=True):
                rival["compile_seconds"] = max(first - rival["seconds"], 0)
            pipe.send(("work", measured))


def _first_seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start
