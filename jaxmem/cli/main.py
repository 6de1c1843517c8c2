"""Finds the command, parses its flags and turns users' mistakes into short messages.

A command is a module of this package. Its docstring is its help, and it has two functions:
`define_flags(define)` and `run(flag_values, arguments)`. It imports the library inside `run`,
so that `--help` is quick.
"""

import atexit
import contextlib
import gc
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn, TextIO

from absl import flags

import jaxmem
from jaxmem.cli.arguments import Definer
from jaxmem.cli.showing import printable
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import cache_dir

COMMANDS = {
    "demo": "train a small memory and plot how it forgets",
    "train": "train a memory from a config",
    "study": "compare GMR with replay at an equal budget",
    "write": "add files, folders or piped text to a state file",
    "ask": "ask a state file a question",
    "recall": "show the sentences that best match a query",
    "list": "show what a state file holds",
    "forget": "remove a source or some sentences from a state file",
    "merge": "add other state files to one",
    "chat": "talk to a model that remembers",
    "mcp": "offer a state file as tools to an MCP client",
    "strata": "measure recall by a fact's age",
    "srrm": "measure retrieval against reconstruction",
    "qa": "score a reader on a public question-answering data set",
    "lmeb": "score a retriever on memory retrieval",
    "report": "overlay several evaluations in one page",
    "generate": "continue a prompt with a plain backbone",
}
_HELP_FLAGS = {"-h", "-help", "--help"}


class _Printable:
    """A stream that spells out what a terminal would obey, as a file's name may hold."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(printable(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main() -> NoReturn:
    _set_up_process()
    sys.exit(run(sys.argv[1:]))


def run(argv: Sequence[str]) -> int:
    """Runs one command line and returns its exit status."""
    try:
        with contextlib.redirect_stdout(_Printable(sys.stdout)):
            _dispatch(argv)
        sys.stdout.flush()
    except BrokenPipeError:  # As from `| head`. Python's last flush would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, flags.Error, OSError) as error:
        print(printable(f"jaxmem: error: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("jaxmem: interrupted", file=sys.stderr)
        return 130
    return 0


def _dispatch(argv: Sequence[str]) -> None:
    if not argv or argv[0] in _HELP_FLAGS:
        print(_overview())
    elif argv[0] == "--version":
        print(jaxmem.__version__)
    elif argv[0] in COMMANDS:
        _run_command(importlib.import_module(f"jaxmem.cli.{argv[0]}"), argv)
    else:
        raise unknown_name("command", argv[0], COMMANDS)


def _run_command(command: ModuleType, argv: Sequence[str]) -> None:
    flag_values = flags.FlagValues()
    command.define_flags(Definer(flag_values, command.__name__))
    if _HELP_FLAGS.intersection(argv):
        print(f"{command.__doc__}\n{flag_values.module_help(command)}")
        return
    # absl cannot declare one flag for every config field, so these travel with the arguments.
    overrides = [word for word in argv if word.startswith("--config.") and "config" in flag_values]
    arguments = flag_values([word for word in argv if word not in overrides])[1:]
    command.run(flag_values, arguments + overrides)


def _overview() -> str:
    rows = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    return f"usage: jaxmem COMMAND [FLAGS]\n\n{rows}\n\n`jaxmem COMMAND --help` lists its flags."


def _set_up_process() -> None:
    # Importing and tracing make a million lasting objects, which the collector would keep scanning.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    handler = logging.StreamHandler(_Printable(sys.stderr))
    logger = logging.getLogger("jaxmem")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_dir() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
