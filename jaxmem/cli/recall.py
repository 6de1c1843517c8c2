"""jaxmem recall --state=FILE [--limit=N] [--json] QUERY

Prints the sentences of an episodic state that best match the query, best first.
"""

from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.showing import print_episodes
from jaxmem.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    states.define_state_flags(values, __name__)
    states.define_where_flags(values, __name__)
    common: dict[str, Any] = {"flag_values": values, "module_name": __name__}
    flags.DEFINE_integer("limit", 5, "The most sentences to print.", 1, **common)
    flags.DEFINE_bool("json", False, "Print them as one JSON array, with scores.", **common)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments:
        raise InputError("give a query after the flags")
    memory, state = states.selected_state(values)
    print_episodes(memory.recall(state, " ".join(arguments), values.limit), values.json)
