"""jaxmem write --memory=MEMORY --state=FILE [TEXT_FILE...]

Adds text files to a state file, which it makes if need be. With no file, or `-`, it reads
standard input. Once a state is full, writing evicts some of what it held, and says so.
"""

import logging
import math
import sys
from collections.abc import Sequence

from absl import flags

from jaxmem.cli.arguments import define_state_flags
from jaxmem.errors import InputError
from jaxmem.files import user_path

logger = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments and sys.stdin.isatty():
        raise InputError("name some text files, or pipe text in")
    texts = [_read(name) for name in arguments or ["-"]]
    words = sum(len(text.split()) for text in texts)
    if not words:
        raise InputError("there is no text to write")

    from jaxmem.memory import Memory

    memory = Memory.load(values.memory, backbone=values.backbone)
    share = memory.occupancy(memory.write_to_file(values.state, texts))
    fullness = "" if share is None else f", which is {math.floor(100 * share)}% full"
    logger.info("Wrote %d words to %s%s.", words, values.state, fullness)


def _read(name: str) -> str:
    from jaxmem.text.decoding import MAX_FILE_BYTES, decode_text, read_text

    if name != "-":
        return read_text(user_path(name))
    if len(data := sys.stdin.buffer.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise InputError(f"standard input is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    return decode_text(data, "standard input")
