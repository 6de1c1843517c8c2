"""`--reader=module:factory`: a reader that the user has written."""

import dataclasses
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmem.errors import InputError, unknown_name

if TYPE_CHECKING:
    from jaxmem.evaluate import Reader

_OFFERED = ("backbone", "memory")


@dataclasses.dataclass(frozen=True)
class Factory:
    """A function or class that makes a reader. `needs` are those of `_OFFERED` that it takes."""

    name: str
    make: Callable[..., Any]
    needs: tuple[str, ...]

    @classmethod
    def named(cls, name: str) -> "Factory":
        """Imports it, from the installed packages or the current folder."""
        module_name, _, attribute = name.partition(":")
        parts = [*module_name.split("."), attribute]
        if module_name.endswith(".py") or not all(map(str.isidentifier, parts)):
            raise InputError(
                f"--reader={name} is not module:factory; for `make` in ./mine.py, write mine:make"
            )
        module = _imported(module_name)
        if not hasattr(module, attribute):
            public = (each for each in vars(module) if not each.startswith("_"))
            raise unknown_name(f"name in {module_name}", attribute, public)
        if not callable(make := getattr(module, attribute)):
            raise InputError(f"--reader={name} must be a function or a class, not {make!r:.60}")
        try:
            signature = inspect.signature(make)
            needs = tuple(each for each in _OFFERED if each in signature.parameters)
            signature.bind(**dict.fromkeys(needs))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"--reader={name} may need no arguments but `backbone` and `memory` ({error})"
            ) from None
        return cls(name, make, needs)

    def reader(self, **loaded: Any) -> "Reader":
        from jaxmem.evaluate import Reader

        try:
            reader = self.make(**{each: loaded[each] for each in self.needs})
        except Exception as error:  # The user's code may raise anything.
            raise _failure(f"--reader={self.name} failed", error) from error
        if not isinstance(reader, Reader):
            raise InputError(
                f"--reader={self.name} must return an instance of a jaxmem.evaluate.Reader "
                f"subclass, not {reader!r:.60}"
            )
        return reader


def _imported(name: str) -> Any:
    if (here := str(Path.cwd())) not in sys.path:  # An installed command does not look here.
        sys.path.append(here)
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"no module {name!r} is installed, or in the current folder") from None
        raise _failure(f"cannot import {name}", error) from error


def _failure(what: str, error: Exception) -> InputError:
    """In place of a traceback, the line that raised."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    shown = frames and not isinstance(error, SyntaxError)  # That names its own line.
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if shown else ""
    return InputError(f"{what}: {type(error).__name__}: {error}{place}")
