"""STRATA, SRRM and QA, on any reader: a memory, a backbone with some context, or your own."""

from typing import TYPE_CHECKING, Any

from jaxmem.evaluate.qa.run import run_qa
from jaxmem.evaluate.readers.context import FullContext, NoContext, SlidingWindow, TextStore
from jaxmem.evaluate.readers.memory import MemoryReader, OtherStream
from jaxmem.evaluate.readers.prompting import Prompts
from jaxmem.evaluate.readers.reader import Reader, Reply
from jaxmem.evaluate.srrm.run import run_srrm
from jaxmem.evaluate.strata.run import run_strata

if TYPE_CHECKING:
    from jaxmem.evaluate.readers.recurrent import CarriedCache, RecurrentReader

__all__ = [
    "CarriedCache",
    "FullContext",
    "MemoryReader",
    "NoContext",
    "OtherStream",
    "Prompts",
    "Reader",
    "RecurrentReader",
    "Reply",
    "SlidingWindow",
    "TextStore",
    "run_qa",
    "run_srrm",
    "run_strata",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jaxmem.evaluate.readers import recurrent  # It imports JAX, which the others do not need.

    return getattr(recurrent, name)
