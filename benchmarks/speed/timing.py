"""Fair timing of rival implementations."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Mapping

import jax

# Thread pools spin for a while after their work is done, which would slow whoever runs next.
_SETTLE_SECONDS = 0.03


@dataclasses.dataclass(frozen=True)
class Timing:
    """The seconds that each run of one implementation took."""

    runs: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    def __str__(self) -> str:
        """The median in milliseconds, with the fastest and the slowest run."""
        return f"{self.median * 1e3:.1f} ({min(self.runs) * 1e3:.1f}-{max(self.runs) * 1e3:.1f})"


def time_alternating(
    rivals: Mapping[str, Callable[[], object]], runs: int, *, warm: bool = False
) -> dict[str, Timing]:
    """Times each rival `runs` times, in turn, so that a change in load falls on all alike.

    Unless they are `warm`, a first round is not counted. JAX results are waited for; any other
    rival must return only when its work is done.
    """
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(runs + (not warm)):
        for name, run in rivals.items():
            time.sleep(_SETTLE_SECONDS)
            start = time.perf_counter()
            jax.block_until_ready(run())
            seconds[name].append(time.perf_counter() - start)
    return {name: Timing(tuple(times[-runs:])) for name, times in seconds.items()}
