"""`--reader=module:factory`: a function or class of the user's that makes a reader."""

import inspect
from typing import TYPE_CHECKING, Any

from jaxmem.errors import InputError
from jaxmem.importing import failure, import_object

if TYPE_CHECKING:
    from jaxmem.evaluate import Reader


def parameters(address: str) -> tuple[str, ...]:
    """Which of `backbone` and `memory` the factory takes."""
    if not callable(make := import_object(address)):
        raise InputError(f"--reader={address} must be a function or a class, not {make!r:.60}")
    try:
        signature = inspect.signature(make)
        taken = tuple(name for name in ("backbone", "memory") if name in signature.parameters)
        signature.bind(**dict.fromkeys(taken))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"--reader={address} may need no arguments but `backbone` and `memory` ({error})"
        ) from None
    return taken


def make_reader(address: str, **loaded: Any) -> "Reader":
    """An evaluation checks that the result is a `Reader`."""
    arguments = {name: loaded[name] for name in parameters(address)}
    try:
        return import_object(address)(**arguments)
    except Exception as error:
        raise failure(f"--reader={address} failed", error) from error
