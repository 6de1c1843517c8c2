"""Loads the C++ kernel, and calls it through XLA's foreign function interface."""

import ctypes
import functools
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxmem.errors import InputError

logger = logging.getLogger(__name__)

LIBRARY = Path(__file__).parent / "kernel.so"
BLOCK = 64
"""Tokens between the states that are kept for the backward pass: `kBlock` in problem.h."""

_TARGET = "jaxmem_gated_delta"
PROJECT, ATTEND, PUT = "jaxmem_project", "jaxmem_attend", "jaxmem_put"


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """Registers the kernel, and names the forms of it that this processor can run, best first."""
    try:
        library = ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise InputError(
            f"the native kernel is missing ({error}); install jaxmem again with a C++17 compiler"
        ) from error
    for target in (_TARGET, PROJECT, ATTEND, PUT):
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library[target]), platform="cpu")
    library.jaxmem_form.argtypes, library.jaxmem_form.restype = [ctypes.c_size_t], ctypes.c_char_p
    names = itertools.takewhile(bool, map(library.jaxmem_form, itertools.count()))
    return tuple(name.decode() for name in names)


@functools.cache
def available() -> bool:
    """Whether the kernel loads. If not, the first call says so."""
    try:
        return bool(instruction_sets())
    except InputError as error:
        logger.warning("The delta rule and decoding will run on XLA, which is slower: %s.", error)
        return False


def call(
    arguments: Sequence[Array],
    results: Sequence[Any],
    *,
    backward: bool,
    epsilon: float,
    tall: bool = False,
    highest: bool = True,
    instructions: str = "",
    threads: int = 0,
    aliases: dict[int, int] | None = None,
) -> Sequence[Array]:
    """One pass. ffi.cc gives the order of the arrays, and refuses any that do not fit."""
    shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]
    return jax.ffi.ffi_call(_TARGET, shapes, input_output_aliases=aliases)(
        *arguments,
        backward=backward,
        tall=tall,
        highest=highest,
        epsilon=np.float32(epsilon),
        instructions=instructions,
        threads=np.int64(threads),
    )
