"""Launches a kernel through XLA's foreign function interface. launcher.cc is the other side."""

import ctypes
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxmem.errors import InputError
from jaxmem.ops.kernels.gpu import compilers
from jaxmem.ops.kernels.gpu.plan import Gpu, Kernel

ON_GPU, EMULATED = "jaxmem_gpu", "jaxmem_gpu_emulated"

STAND_IN = Gpu("sm_90", 227 * 1024, 132)
"""An H100: what the emulator poses as, and what is planned for where there is no GPU."""


def describe(device: Any) -> Gpu | None:
    """None unless the kernels can run on it. AMD's GPUs have a `compute_capability` of `gfx...`."""
    major, _, minor = str(getattr(device, "compute_capability", "")).partition(".")
    if not major.isdigit() or int(major) < 8:
        return None
    return Gpu(f"sm_{major}{minor}", device.shared_memory_per_block_optin, device.core_count)


def local_gpus() -> list[Gpu]:
    return sorted(set(filter(None, map(describe, jax.local_devices()))))


def smallest_gpu() -> Gpu:
    """The device of a computation is not known while it is traced, so it must suit them all."""
    return min(local_gpus(), key=lambda gpu: gpu.shared_bytes, default=STAND_IN)


def launch(
    kernel: Kernel,
    arguments: Sequence[Array],
    results: Sequence[Array],
    *,
    heads: int,
    epsilon: float,
    interpreted: bool,
) -> Sequence[Array]:
    """New arrays of the types of `results`. The first argument is q."""
    _, length, key_heads, _ = arguments[0].shape
    target = EMULATED if interpreted else ON_GPU
    return jax.ffi.ffi_call(target, results, vmap_method="broadcast_all")(
        *arguments,
        name=kernel.name,
        build=_register(kernel, interpreted),
        blocks_per_row=np.int64(heads * kernel.blocks_per_head(length)),
        threads=np.int32(kernel.threads),
        shared_bytes=np.int32(kernel.shared_bytes),
        length=np.int32(length),
        heads=np.int32(heads),
        key_heads=np.int32(key_heads),
        epsilon=np.float32(epsilon),
    )


@functools.cache
def _register(kernel: Kernel, interpreted: bool) -> str:
    """Compiles it, and returns the name by which the launcher then knows it."""
    library, build = _library(), " ".join([kernel.name, *kernel.macros()])
    if interpreted:
        build, images = f"emulated {build}", [os.fsencode(compilers.emulated(kernel))]
    else:
        architectures = sorted({gpu.architecture for gpu in local_gpus()}, reverse=True)
        images = [compilers.cubin(kernel, each) for each in architectures]
    for image in images:
        library.jaxmem_add_image(build.encode(), image, ctypes.c_size_t(len(image)))
    return build


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(compilers.LAUNCHER))
    except OSError as error:
        raise InputError(
            f"the GPU kernel's launcher is missing ({error}); "
            "install jaxmem again with a C++17 compiler"
        ) from error
    stages = {x: jax.ffi.pycapsule(library[f"jaxmem_{x}"]) for x in ("initialize", "execute")}
    jax.ffi.register_ffi_target(ON_GPU, stages, platform="CUDA")
    jax.ffi.register_ffi_target(EMULATED, jax.ffi.pycapsule(library.jaxmem_interpret))
    return library
