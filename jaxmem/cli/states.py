"""What the commands on a state file share: their flags, and the memory that opens it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxmem.cli.arguments import Definer
from jaxmem.errors import InputError
from jaxmem.files import user_path

if TYPE_CHECKING:
    from jaxmem.memory import EpisodicMemory, Memory
    from jaxmem.memory.memory import State


def define_state_flags(define: Definer) -> None:
    define.text("state", required=True, help="The state file.")
    define.text(
        "memory",
        help="A shipped memory's name, an exported folder or a training workdir. By default, the "
        "shipped memory that wrote the state, or `episodic` for a new one.",
    )
    define.text("backbone", help="Where the memory's backbone is, if it moved.")


def define_room_flags(define: Definer) -> None:
    define.count("state_bytes", help="The size of the state from now on.")
    define.switch("evict", default=False, help="Let a full state forget, rather than refuse.")


def define_where_flags(define: Definer) -> None:
    define.text("source", help="Only from this file, folder or source.")
    define.text("speaker", help="Only what this speaker said.")
    define.text("since", help="Only from this date on, such as 2025-03-14.")
    define.text("until", help="Only up to the end of this day, month or year.")


def room(values: flags.FlagValues) -> dict[str, Any]:
    return {"evict": values.evict, "state_bytes": values.state_bytes}


def any_given(values: flags.FlagValues, names: Iterable[str]) -> bool:
    return any(values[name].value != values[name].default for name in names)


def state_path(values: flags.FlagValues, *, must_exist: bool = False) -> Path:
    if not values.state:
        raise InputError("--state is empty")
    if (path := user_path(values.state)).is_dir():
        raise InputError(f"{path} is a folder; --state names a file")
    if must_exist and not path.exists():
        raise InputError(f"there is no state file at {path}")
    return path


def any_memory(values: flags.FlagValues) -> "Memory":
    from jaxmem.memory import Memory

    return Memory.load(_memory_name(values), backbone=values.backbone)


def episodic_memory(values: flags.FlagValues) -> "EpisodicMemory":
    from jaxmem.memory import EpisodicMemory

    size = values.state_bytes if "state_bytes" in values else None
    return EpisodicMemory.load(_memory_name(values), backbone=values.backbone, state_bytes=size)


def selected_state(values: flags.FlagValues) -> tuple["EpisodicMemory", "State"]:
    """The memory, and as much of `--state` as the flags of `define_where_flags` leave."""
    from jaxmem.memory.sources import name_or_path

    path = state_path(values, must_exist=True)
    memory = episodic_memory(values)
    state, source = memory.load_state(path), values.source
    if source is not None:
        source = name_or_path(source, memory.sources(state))
    limits = {"speaker": values.speaker, "since": values.since, "until": values.until}
    return memory, memory.select(state, source=source, **limits)


def _memory_name(values: flags.FlagValues) -> str | Path:
    from jaxmem.memory import weights

    return values.memory or weights.for_state(state_path(values))
