"""Builds a step's inputs while the steps before it run."""

import collections
import itertools
import signal
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

import jax

Item = TypeVar("Item")
Made = TypeVar("Made")

_MOST_WORKERS = 16
_IDLE_SECONDS = 120  # Also how long a worker outlives a run that was killed.


def ahead(
    make: Callable[[Item], Made], items: Iterable[Item], depth: int, threads: int = 1
) -> Generator[Made, None, None]:
    """`map(make, items)`, which keeps `depth` further results made or in the making."""
    items, pool = iter(items), ThreadPoolExecutor(threads)
    try:
        coming = collections.deque(pool.submit(make, x) for x in itertools.islice(items, depth))
        while coming:
            coming.extend(pool.submit(make, x) for x in itertools.islice(items, 1))
            yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def worker_count() -> int:
    """Processes that build streams: the host's spare cores, of which a step on a CPU has none."""
    if jax.default_backend() == "cpu":
        return 0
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
