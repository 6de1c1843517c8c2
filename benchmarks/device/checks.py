"""The tests' cases, run on this device and held to the reference."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from jaxmem.ops import gated_delta
from tests.ops import accelerator_cases as cases


def checks(implementation: str, dtype: str, most: int | None) -> Iterator[dict[str, Any]]:
    """The outcome of each case, or of the first `most`. The GPU kernel has no float32 form."""
    exact = functools.partial(cases.largest_error, precision="highest")
    plans = [
        (x, exact, x, 1e-4) for x in cases.cases_for(implementation) if implementation != "gpu"
    ]
    if dtype == "bfloat16":
        rounded, limit = cases.rounding_error, cases.rounding_limit
        plans += [(f"{x}, in bfloat16", rounded, x, limit(x)) for x in cases.ROUNDED_CASES]
    for title, measure, case, allowed in plans[:most]:
        try:
            error, failure = measure(gated_delta, case, implementation=implementation), None
        except Exception as raised:  # Whatever a compiler or a driver makes of an untried kernel.
            error, failure = math.nan, repr(raised)[:4000]
        yield {
            "implementation": implementation,
            "case": title,
            "passed": error <= allowed,
            "error": error if math.isfinite(error) else None,
            "failure": failure,
        }
