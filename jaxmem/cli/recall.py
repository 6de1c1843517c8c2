"""jaxmem recall --state=FILE [--limit=N] [--json] QUERY

Prints the sentences of an episodic state that best match the query, best first.
"""

from collections.abc import Sequence

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import Definer
from jaxmem.cli.showing import print_episodes
from jaxmem.errors import InputError


def define_flags(define: Definer) -> None:
    states.define_state_flags(define)
    states.define_where_flags(define)
    define.count("limit", default=5, help="The most sentences to print.")
    define.switch("json", default=False, help="Print them as one JSON array, with scores.")


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments:
        raise InputError("give a query after the flags")
    memory, state = states.selected_state(values)
    print_episodes(memory.recall(state, " ".join(arguments), values.limit), values.json)
