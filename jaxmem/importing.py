"""A user's own code, named on a command line as `module:name`."""

import importlib
import sys
import traceback
from pathlib import Path
from typing import Any

from jaxmem.errors import InputError, unknown_name


def import_object(address: str) -> Any:
    """The object at `module:name`, from the installed packages or the current folder."""
    module_name, _, name = address.partition(":")
    parts = [*module_name.split("."), name]
    if module_name.endswith(".py") or not all(map(str.isidentifier, parts)):
        raise InputError(f"{address!r} is not module:name; for `make` in mine.py, write mine:make")
    if (here := str(Path.cwd())) not in sys.path:  # An installed command does not look here.
        sys.path.append(here)
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # The user's code may raise anything.
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            raise InputError(f"no module {module_name!r} is installed, or in this folder") from None
        raise failure(f"cannot import {module_name}", error) from error
    if not hasattr(module, name):
        public = (each for each in vars(module) if not each.startswith("_"))
        raise unknown_name(f"name in {module_name}", name, public)
    return getattr(module, name)


def failure(what: str, error: Exception) -> InputError:
    """In place of a traceback, the line of the user's code that raised."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    shown = frames and not isinstance(error, SyntaxError)  # That names its own line.
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if shown else ""
    return InputError(f"{what}: {type(error).__name__}: {error}{place}")
