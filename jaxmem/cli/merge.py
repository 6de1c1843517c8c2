"""jaxmem merge --state=FILE [--state_bytes=N] [--evict] OTHER...

Adds what other episodic states hold to a state file, which it makes if need be. The result is in
order of time, and as large as the largest of them. The others are not changed.
"""

import logging
from collections.abc import Sequence

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import Definer
from jaxmem.cli.showing import fullness, printable
from jaxmem.errors import InputError
from jaxmem.files import user_path

logger = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    states.define_state_flags(define)
    states.define_room_flags(define)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments:
        raise InputError("name the state files to merge, after the flags")
    path = states.state_path(values)
    memory = states.episodic_memory(values)
    others = [memory.load_state(user_path(name)) for name in arguments]
    state = memory.update_file(path, lambda old: memory.merge(old, *others, **states.room(values)))
    logger.info("Merged into %s%s.", printable(values.state), fullness(memory.occupancy(state)))
