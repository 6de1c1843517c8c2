"""jaxmem list --state=FILE [--source=NAME] [--json]

Prints the sentences that an episodic state holds, oldest first, each with its id and labels.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.cli.arguments import define_state_flags, memory_for_state, refuse_arguments, state_path
from jaxmem.cli.showing import episode_line


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)
    common: dict[str, Any] = {"flag_values": values, "module_name": __name__}
    flags.DEFINE_string("source", None, "Only those from this file or source.", **common)
    flags.DEFINE_bool("json", False, "Print them as one JSON array.", **common)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    refuse_arguments(arguments)
    path = state_path(values, must_exist=True)

    from jaxmem.cli.sources import meant_by
    from jaxmem.memory import EpisodicMemory

    memory = memory_for_state(values, EpisodicMemory.load)
    episodes = memory.episodes(memory.load_state(values.state))
    if values.source is not None:
        source = meant_by(values.source, episodes, path)
        episodes = [episode for episode in episodes if episode.source == source]
    if values.json:
        print(json.dumps([dataclasses.asdict(episode) for episode in episodes]))
    else:
        for episode in episodes:
            print(episode_line(episode))
