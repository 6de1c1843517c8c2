"""jaxmem forget --state=FILE (--source=NAME | --id=N[,N...])

Removes sentences from an episodic state, and leaves no trace of them in its file. `jaxmem list`
shows the ids and the sources. If any that is named is not held, nothing is changed.
"""

import logging
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.cli.arguments import define_state_flags, memory_for_state, refuse_arguments, state_path
from jaxmem.cli.showing import printable
from jaxmem.errors import InputError

logger = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)
    common: dict[str, Any] = {"flag_values": values, "module_name": __name__}
    flags.DEFINE_multi_string("source", [], "All that came from this file or source.", **common)
    flags.DEFINE_multi_string("id", [], "The sentences with these ids, such as 4 or 4,7.", **common)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    refuse_arguments(arguments)
    if bool(values.source) == bool(values.id):
        raise InputError("say what to forget: either --source=NAME or --id=N")
    words = [word.strip() for each in values.id for word in each.split(",")]
    for word in words:
        if not word.isdecimal() or len(word) > 10:
            raise InputError(f"--id takes ids such as 4 or 4,7, not {word!r:.40}")
    path = state_path(values, must_exist=True)

    from jaxmem.cli.forgetting import forget_in_file
    from jaxmem.memory import EpisodicMemory

    memory = memory_for_state(values, EpisodicMemory.load)
    gone = forget_in_file(memory, path, list(map(int, words)), values.source)
    sources = ", ".join(dict.fromkeys(episode.source for episode in gone if episode.source))
    what = f"{len(gone)} sentence{'s' * (len(gone) > 1)}{' from ' * bool(sources)}{sources}"
    logger.info("Forgot %s.", printable(what))
