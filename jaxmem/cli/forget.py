"""jaxmem forget --state=FILE (--source=NAME | --id=N[,N...])

Removes sentences from an episodic state, and leaves no trace of them in its file. `jaxmem list`
shows the ids and the sources. If any that is named is not held, nothing is changed.
"""

import logging
from collections.abc import Sequence

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import Definer, refuse_arguments
from jaxmem.cli.showing import counted, printable
from jaxmem.errors import InputError

logger = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    states.define_state_flags(define)
    define.texts("source", default=[], help="All from this file, folder or source.")
    define.texts("id", default=[], help="The sentences with these ids, such as 4 or 4,7.")


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    refuse_arguments(arguments)
    if bool(values.source) == bool(values.id):
        raise InputError("say what to forget: either --source=NAME or --id=N")
    words = [word.strip() for each in values.id for word in each.split(",")]
    for word in words:
        if not word.isdecimal() or len(word) > 10:
            raise InputError(f"--id takes ids such as 4 or 4,7, not {word!r:.40}")
    path = states.state_path(values, must_exist=True)

    from jaxmem.memory.sources import name_or_path

    memory = states.episodic_memory(values)
    held = memory.sources(memory.load_state(path))
    sources = [name_or_path(typed, held) for typed in values.source]
    gone = memory.forget_in_file(path, map(int, words), sources)
    names = {episode.source for episode in gone if episode.source}
    origin = counted(len(names), "source") if len(names) > 1 else "".join(names)
    what = counted(len(gone), "sentence") + f" from {origin}" * bool(origin)
    logger.info("Forgot %s.", printable(what))
