"""jaxmem list --state=FILE [--source=NAME] [--json]

Prints the sentences that an episodic state holds, oldest first, each with its id and labels.
"""

from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import refuse_arguments
from jaxmem.cli.showing import print_episodes


def define_flags(values: flags.FlagValues) -> None:
    states.define_state_flags(values, __name__)
    states.define_where_flags(values, __name__)
    common: dict[str, Any] = {"flag_values": values, "module_name": __name__}
    flags.DEFINE_bool("json", False, "Print them as one JSON array.", **common)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    refuse_arguments(arguments)
    memory, state = states.selected_state(values)
    print_episodes(memory.episodes(state), values.json)
