"""jaxmem write --memory=MEMORY --state=FILE [TEXT_FILE...]

Adds text files to a state file, which it makes if need be. With no file, or `-`, it reads
standard input.
"""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from jaxmem.cli.arguments import define_state_flags
from jaxmem.errors import InputError

logger = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    from jaxmem.data import decode_text, read_text

    if not arguments and sys.stdin.isatty():
        raise InputError("name some text files, or pipe text in")
    texts = [
        decode_text(sys.stdin.buffer.read(), "standard input")
        if name == "-"
        else read_text(Path(name))
        for name in arguments or ["-"]
    ]
    words = sum(len(text.split()) for text in texts)
    if not words:
        raise InputError("there is no text to write")

    from jaxmem.memory import Memory

    memory = Memory.load(values.memory)
    share = memory.occupancy(memory.write_to_file(values.state, texts))
    fullness = "" if share is None else f", which is {share:.0%} full"
    logger.info("Wrote %d words to %s%s.", words, values.state, fullness)
