"""The choice between an operation's form for CPUs and its form for GPUs and TPUs."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")

_FORCED = jax.make_user_context(False)  # Unlike a plain flag, it is part of `jit`'s cache key.


def by_platform(
    *arguments: Any, cpu: Callable[..., Result], accelerator: Callable[..., Result]
) -> Result:
    """One of two forms with equal results, chosen when the program is compiled."""
    if _FORCED.value:
        return accelerator(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=cpu, default=accelerator)


def accelerator_forms() -> contextlib.AbstractContextManager[None]:
    """Within this context, and on this thread, a CPU runs what an accelerator would."""
    return _FORCED(True)


def takes_cpu_forms() -> bool:
    return jax.default_backend() == "cpu" and not _FORCED.value
