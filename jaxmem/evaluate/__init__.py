"""STRATA, SRRM and QA, on any reader: a memory, a backbone with some context, or your own."""

from jaxmem.evaluate.qa.run import run_qa
from jaxmem.evaluate.readers.context import FullContext, NoContext, SlidingWindow, TextStore
from jaxmem.evaluate.readers.memory import MemoryReader, OtherStream
from jaxmem.evaluate.readers.prompting import Prompts
from jaxmem.evaluate.readers.reader import Reader, Reply
from jaxmem.evaluate.srrm.run import run_srrm
from jaxmem.evaluate.strata.run import run_strata

__all__ = [
    "FullContext",
    "MemoryReader",
    "NoContext",
    "OtherStream",
    "Prompts",
    "Reader",
    "Reply",
    "SlidingWindow",
    "TextStore",
    "run_qa",
    "run_srrm",
    "run_strata",
]
