"""Training a memory. The public names load on first use, since they import Orbax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxmem.train.kinds import load_config
    from jaxmem.train.loop import train
    from jaxmem.train.retention import Arm

__all__ = ["Arm", "load_config", "train"]

_HOMES = {"Arm": "retention", "load_config": "kinds", "train": "loop"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
