"""jaxmem write --state=FILE [--speaker=NAME] [--time=DATE] [PATH...]

Adds files, and the documents in folders, to a state file, which it makes if need be. With no path,
or `-`, it reads standard input. Each file is its own source, under its whole path.

An episodic state loses nothing unless you say so. A write that does not fit needs --state_bytes or
--evict, and a file that has lost sentences since it was written needs --replace or --append.
"""

import logging
import sys
from collections.abc import Sequence

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import Definer
from jaxmem.cli.showing import counted, fullness, printable
from jaxmem.errors import InputError

logger = logging.getLogger(__name__)

_EPISODIC_FLAGS = ("speaker", "time", "source", "state_bytes", "replace")


def define_flags(define: Definer) -> None:
    states.define_state_flags(define)
    states.define_room_flags(define)
    define.text("speaker", help="Who said or wrote it.")
    define.text("time", help="When: a date with its year, such as 2025-03-14.")
    define.text("source", help="A name to cite it by, in place of a file's.")
    define.switch("replace", default=False, help="Forget what the source no longer has.")
    define.switch("append", default=False, help="Keep what a file no longer has.")


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    from jaxmem.memory.sources import LabelledText, read_files

    path, labels = states.state_path(values), (values.speaker, values.time, values.source)
    texts = read_files([name for name in arguments if name != "-"], *labels)
    if "-" in arguments or not (arguments or sys.stdin.isatty()):
        before = arguments.index("-") if arguments else 0
        texts.insert(before, LabelledText(_standard_input(), *labels))
    # Resizing needs no text, and nor does replacing a file that is now empty.
    needs_none = all(each.file for each in texts) if values.replace else values.state_bytes
    if not (needs_none and path.exists()) and not any(each.text.strip() for each in texts):
        raise InputError("there is no text to write; name some files or folders, or pipe text in")
    is_episodic = states.any_given(values, _EPISODIC_FLAGS)
    memory = states.episodic_memory(values) if is_episodic else states.any_memory(values)
    edits = {"replace": values.replace, "append": values.append}
    state, ids, _ = memory.add_to_file(path, texts, **edits, **states.room(values))
    words = sum(len(each.text.split()) for each in texts)
    what = counted(words, "word") if ids is None else counted(len(ids), "sentence")
    logger.info(
        "Wrote %s to %s%s.", what, printable(values.state), fullness(memory.occupancy(state))
    )


def _standard_input() -> str:
    from jaxmem.text.decoding import MAX_FILE_BYTES, decode_text

    if len(data := sys.stdin.buffer.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise InputError(f"standard input is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    return decode_text(data, "standard input")
