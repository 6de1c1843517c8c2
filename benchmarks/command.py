"""How every benchmark starts: absl flags, and status 2 with a message for a user's mistake."""

import logging
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NoReturn

from absl import app, flags

from jaxmem.errors import InputError, unknown_name
from jaxmem.files import user_path


def main(
    define_flags: Callable[[], None], run: Callable[[flags.FlagValues, Path], int | None]
) -> NoReturn:
    """Calls `run` with the flags and the folder `--out`, and exits with what it returns."""

    def checked(argv: Sequence[str]) -> int | None:
        logging.getLogger().setLevel(logging.WARNING)  # absl would show every library's chatter.
        try:
            if argv[1:]:
                raise InputError(f"unexpected argument {argv[1]!r}; write flags as --name=value")
            return run(flags.FLAGS, user_path(flags.FLAGS.out))
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2

    flags.DEFINE_string(
        "out", None, "The folder for the results.", required=True, module_name=sys.argv[0]
    )
    define_flags()
    app.run(checked)


def define_dtype() -> None:
    flags.DEFINE_enum(
        "dtype", "float32", ["float32", "bfloat16"], "Of the backbone.", module_name=sys.argv[0]
    )


def chosen(names: Sequence[str], known: Collection[str], noun: str) -> list[str]:
    """The names of a list flag, each once, if all are known."""
    for name in names or [""]:
        if name not in known:
            raise unknown_name(noun, name, known)
    return list(dict.fromkeys(names))
