"""Forgetting in a state file, for the command and for the MCP tool."""

from collections.abc import Sequence
from pathlib import Path

from jaxmem.cli.sources import meant_by
from jaxmem.memory import Episode, EpisodicMemory
from jaxmem.memory.memory import State


def forget_in_file(
    memory: EpisodicMemory, path: Path, ids: Sequence[int], sources: Sequence[str]
) -> list[Episode]:
    """Forgets those episodes and all from those sources, or else nothing. Returns what went."""
    gone: list[Episode] = []

    def without(state: State) -> State:
        held = memory.episodes(state)
        meant, wanted = {meant_by(name, held, path) for name in sources}, set(ids)
        gone[:] = [each for each in held if each.id in wanted or each.source in meant]
        return memory.forget(state, [*ids, *(each.id for each in gone)])

    without(memory.load_state(path))  # A mistake should not leave even a lock file.
    memory.update_file(path, without)
    return gone
