"""What an evaluation spends. Items carry their own share, so totals survive an interruption."""

import time
from collections.abc import Sequence

from jaxmem.evaluate.runs import Json


class Stopwatch:
    def __init__(self) -> None:
        self._last = time.perf_counter()

    def charge(self, items: Sequence[Json]) -> list[Json]:
        """The items, with the time since the last call shared out evenly as `seconds`."""
        start, self._last = self._last, time.perf_counter()
        seconds = round((self._last - start) / len(items), 5)
        return [item | {"seconds": seconds} for item in items]


def spending(items: Sequence[Json]) -> Json:
    """Totals of time and tokens; a count that the reader does not report is None."""

    def total(key: str) -> int | None:
        counts = [item[key] for item in items if item[key] is not None]
        return sum(counts) if counts else None

    return {
        "seconds": round(sum(item["seconds"] for item in items), 3),
        "tokens": total("tokens"),
        "prompt_tokens": total("prompt_tokens"),
    }
