"""The tests' cases, run on this device and held to the reference."""

import math
from collections.abc import Iterator
from typing import Any

from jaxmem.ops import gated_delta
from tests.ops.accelerator_cases import cases_for, largest_error

TOLERANCE = 1e-4


def checks(implementation: str, most: int | None) -> Iterator[dict[str, Any]]:
    """A verdict for each case, or for the first `most`."""
    for case in cases_for(implementation)[:most]:
        try:
            error, failure = largest_error(gated_delta, case, implementation=implementation), None
        except Exception as raised:  # Whatever a compiler makes of an untried kernel.
            error, failure = math.nan, repr(raised)[:4000]
        yield {
            "implementation": implementation,
            "case": case,
            "passed": error <= TOLERANCE,
            "error": error if math.isfinite(error) else None,
            "failure": failure,
        }
