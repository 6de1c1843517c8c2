"""jaxmem list --state=FILE [--source=NAME] [--json]

Prints the sentences that an episodic state holds, oldest first, each with its id and labels.
"""

from collections.abc import Sequence

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import Definer, refuse_arguments
from jaxmem.cli.showing import print_episodes


def define_flags(define: Definer) -> None:
    states.define_state_flags(define)
    states.define_where_flags(define)
    define.switch("json", default=False, help="Print them as one JSON array.")


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    refuse_arguments(arguments)
    memory, state = states.selected_state(values)
    print_episodes(memory.episodes(state), values.json)
