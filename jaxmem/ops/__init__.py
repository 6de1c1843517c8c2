"""State-update rules on plain arrays. Nothing here knows of text or models."""

from jaxmem.ops.delta import Delta
from jaxmem.ops.gated import gated_delta
from jaxmem.ops.reference import (
    delta_reference,
    gated_delta_reference,
    ridge_reference,
    slots_reference,
)
from jaxmem.ops.registry import RULES
from jaxmem.ops.ridge import Ridge
from jaxmem.ops.rule import (
    Recall,
    Rule,
    Traits,
    Writes,
    checked_chunk,
    largest_within,
    scan_writes,
    state_bytes,
)
from jaxmem.ops.slots import Slots

__all__ = [
    "RULES",
    "Delta",
    "Recall",
    "Ridge",
    "Rule",
    "Slots",
    "Traits",
    "Writes",
    "checked_chunk",
    "delta_reference",
    "gated_delta",
    "gated_delta_reference",
    "largest_within",
    "ridge_reference",
    "scan_writes",
    "slots_reference",
    "state_bytes",
]
