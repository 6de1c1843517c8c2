"""State-update rules on plain arrays. Nothing here knows of text or models."""

from jaxmem.ops.delta import Delta, DeltaState
from jaxmem.ops.gated import gated_delta
from jaxmem.ops.reference import (
    delta_reference,
    gated_delta_reference,
    ridge_reference,
    slots_reference,
)
from jaxmem.ops.ridge import Ridge, RidgeState
from jaxmem.ops.rule import Recall, Rule, Writes, largest_within, scan_writes, state_bytes
from jaxmem.ops.slots import Slots, SlotsState

RULES: dict[str, type[Delta | Ridge | Slots]] = {"delta": Delta, "ridge": Ridge, "slots": Slots}

__all__ = [
    "RULES",
    "Delta",
    "DeltaState",
    "Recall",
    "Ridge",
    "RidgeState",
    "Rule",
    "Slots",
    "SlotsState",
    "Writes",
    "delta_reference",
    "gated_delta",
    "gated_delta_reference",
    "largest_within",
    "ridge_reference",
    "scan_writes",
    "slots_reference",
    "state_bytes",
]
