"""jaxmem write --state=FILE [--speaker=NAME] [--time=DATE] [TEXT_FILE...]

Adds text files to a state file, which it makes if need be. With no file, or `-`, it reads
standard input. Once a state is full, writing evicts some of what it held, and says so.

In an episodic state, a file's name is its source: its path from the state's folder if it is in
there, or else its whole path.
"""

import logging
import math
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.cli.arguments import define_state_flags, memory_for_state
from jaxmem.cli.showing import printable
from jaxmem.errors import InputError
from jaxmem.files import user_path

logger = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)
    common: dict[str, Any] = {"flag_values": values, "module_name": __name__}
    flags.DEFINE_string("speaker", None, "Who said or wrote it.", **common)
    flags.DEFINE_string("time", None, "When: a date with its year, such as 2025-03-14.", **common)
    flags.DEFINE_string("source", None, "A name to cite it by, in place of a file's.", **common)
    flags.DEFINE_integer("state_bytes", None, "The size of a new episodic state.", 1, **common)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments and sys.stdin.isatty():
        raise InputError("name some text files, or pipe text in")
    texts = [(name, _read(name)) for name in arguments or ["-"]]
    words = sum(len(text.split()) for _, text in texts)
    if not words:
        raise InputError("there is no text to write")

    from jaxmem.cli.sources import source_of
    from jaxmem.memory import EpisodicMemory, Memory

    load = EpisodicMemory.load if values.state_bytes else Memory.load
    memory = memory_for_state(values, load, state_bytes=values.state_bytes)
    if values.state_bytes and user_path(values.state).exists():
        raise InputError(f"--state_bytes sizes a new state, and {values.state} already has a size")

    def source(name: str) -> str | None:
        is_file = name != "-" and user_path(name).is_file()  # A pipe's name means nothing later.
        if values.source is None and is_file and isinstance(memory, EpisodicMemory):
            return source_of(user_path(name), user_path(values.state))
        return values.source

    def written(state: Any) -> Any:
        for name, text in texts:
            state = memory.write(state, text, values.speaker, values.time, source(name))
        return state

    share = memory.occupancy(memory.update_file(values.state, written))
    fullness = "" if share is None else f", which is {math.floor(100 * share)}% full"
    logger.info("Wrote %d words to %s%s.", words, printable(values.state), fullness)


def _read(name: str) -> str:
    from jaxmem.text.decoding import MAX_FILE_BYTES, decode_text, read_text

    if name != "-":
        return read_text(user_path(name))
    if len(data := sys.stdin.buffer.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise InputError(f"standard input is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    return decode_text(data, "standard input")
