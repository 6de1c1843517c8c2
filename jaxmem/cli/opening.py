"""Which memory opens a state file, and at what size."""

import dataclasses
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.memory import Memory, storage, weights
from jaxmem.memory.episodic import slots
from jaxmem.memory.episodic.config import KIND

_FOR_NEW_STATES = "episodic"


def open_memory(
    state: Path, name: str | None, backbone: str | None, state_bytes: int | None
) -> Memory:
    """The memory `name`, or else the one that `state` needs. `state_bytes` sizes a new state."""
    memory = Memory.load(name or _default_for(state), backbone=backbone, state_bytes=state_bytes)
    if state_bytes:
        memory.episodic("record a size of your choice in its state file")
    fitted = fitted_to(state, memory)
    if state_bytes and fitted is not memory:
        raise InputError(
            f"--state_bytes sizes a new state, and {state} already has {fitted.state_bytes} bytes"
        )
    return fitted


def fitted_to(state: Path, memory: Memory) -> Memory:
    """`memory`, or the same weights and backbone at the size of the episodic state in the file."""
    if not memory.is_episodic or not state.exists():
        return memory
    _, header = storage.load(state, "state")
    if header["rule"] != KIND or header["size"] == memory.kind.state_header["size"]:
        return memory
    blank = slots.blank_state(
        header["size"], memory.config.key_dim, memory.backbone.config.vocab_size
    )
    config = dataclasses.replace(memory.config, state_bytes=slots.count_bytes(blank))
    return Memory(config, memory.backbone, memory.network)


def _default_for(state: Path) -> str | Path:
    if not state.exists():
        return _FOR_NEW_STATES
    if shipped := weights.shipped_with(storage.load(state, "state")[1]["fingerprint"]):
        return shipped
    raise InputError(f"no shipped memory wrote {state}; give --memory=MEMORY, the one that did")
