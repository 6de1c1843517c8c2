"""Builds a step's inputs while the steps before it run."""

import collections
import functools
import itertools
import signal
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")

_MOST_WORKERS = 16
_IDLE_SECONDS = 120  # Also how long a worker outlives a run that was killed.


def batches(
    make: Callable[[Any], Any],
    size: int,
    steps: range,
    choose: Callable[[int], Hashable] = lambda position: position,
    load: Callable[[Any], Any] = lambda example: example,
    threads: int = 1,
    ahead: int = 2,
    kept: int = 0,
) -> Generator[Any, None, None]:
    """This process's block of each step's batch. Example `n` is `load(make(choose(n)))`.

    Args:
        make: Runs in `threads`, `ahead` steps early. Its last `kept` results are not made again.
        load: May use the devices, so it runs in the caller's thread.
    """
    share, pool = size // jax.process_count(), ThreadPoolExecutor(threads)
    start = functools.lru_cache(kept)(lambda chosen: pool.submit(make, chosen))
    first = jax.process_index() * share
    later = (start(choose(step * size + first + row)) for step in steps for row in range(share))
    try:
        coming = collections.deque(itertools.islice(later, ahead * max(share, threads)))
        for _ in steps:
            coming.extend(itertools.islice(later, share))
            yield stacked([load(coming.popleft().result()) for _ in range(share)])
    finally:
        pool.shutdown(cancel_futures=True)


def stacked(examples: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def spare_cores() -> int:
    """How many processes build streams beside an accelerator. A step on a CPU leaves no core."""
    import loky

    return min(loky.cpu_count() - 1, _MOST_WORKERS)


def workers(count: int) -> Executor:
    """Unlike those of `multiprocessing`, these do not run the user's script again."""
    import loky

    environment = {"JAX_PLATFORMS": "cpu", "TOKENIZERS_PARALLELISM": "false"}
    return loky.get_reusable_executor(
        count, timeout=_IDLE_SECONDS, initializer=_ignore_signals, env=environment
    )


def _ignore_signals() -> None:
    """A terminal and Slurm signal every process, and the run must last until it has saved."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
