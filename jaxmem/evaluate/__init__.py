"""STRATA, SRRM and QA, on any reader: a memory, a backbone with some context, or your own."""

from jaxmem.evaluate.context_readers import FullContext, NoContext, SlidingWindow, TextStore
from jaxmem.evaluate.memory_readers import MemoryReader, OtherStream
from jaxmem.evaluate.prompting import Prompts
from jaxmem.evaluate.qa import run_qa
from jaxmem.evaluate.reader import Reader, Reply
from jaxmem.evaluate.srrm import run_srrm
from jaxmem.evaluate.strata import AGES, run_strata

__all__ = [
    "AGES",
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
