"""A fixed-size recurrent memory for frozen language models.

The names below load on first use, so `import jaxmem` does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxmem.errors import InputError

if TYPE_CHECKING:
    from jaxmem import data, evaluate, nn, ops, report, retrieval, train
    from jaxmem.backbone import load_backbone
    from jaxmem.memory import Memory
    from jaxmem.train.retention import gmr_loss, retention_loss

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Memory",
    "data",
    "evaluate",
    "gmr_loss",
    "load_backbone",
    "nn",
    "ops",
    "report",
    "retention_loss",
    "retrieval",
    "train",
]

_HOMES = {
    "Memory": "jaxmem.memory",
    "gmr_loss": "jaxmem.train.retention",
    "load_backbone": "jaxmem.backbone",
    "retention_loss": "jaxmem.train.retention",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
