"""Runs `implementation="gpu"` through the real launcher, on the driver in mock_gpus.cc.

usage: python -m tests.ops.mock_gpus SCRATCH_FOLDER

It is a process of its own, since every library in it would take the mock for NVIDIA's driver.
"""

import ctypes
import functools
import importlib.util
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxmem import ops
from jaxmem.ops.kernels import accelerators
from jaxmem.ops.kernels.gpu import compilers, launcher, plan
from tests.ops.accelerator_cases import rounded
from tests.ops.gated_cases import assert_close, exact, results_and_gradients

GPUS = [plan.Gpu("sm_80", 163 * 1024, 108), plan.Gpu("sm_90", 227 * 1024, 132)]


def install_driver(folder):
    (cuda,) = importlib.util.find_spec("nvidia.cuda_runtime").submodule_search_locations
    headers = [f"-isystem{x}" for x in (f"{cuda}/include", jax.ffi.include_dir())]
    flags = "-std=c++17 -Wall -Wextra -Werror -fPIC -shared -Wl,-soname,libcuda.so.1".split()  # noqa: SIM905
    source, path = Path(__file__).with_suffix(".cc"), folder / "libcuda.so.1"
    subprocess.run(
        ["c++", *flags, *headers, f"-I{compilers.SOURCES}", source, "-o", path], check=True
    )
    driver = ctypes.CDLL(str(path))
    for stage in ("initialize", "execute"):
        handler = ctypes.cast(launcher._library()[f"jaxmem_{stage}"], ctypes.c_void_p)
        ctypes.c_void_p.in_dll(driver, stage).value = handler.value
    jax.ffi.register_ffi_target(launcher.ON_GPU, jax.ffi.pycapsule(driver.as_on_a_gpu))
    accelerators._guard = lambda: types.SimpleNamespace(bind=lambda kernel: 1.0)
    compilers.cubin = lambda x, name: f"{name} {x.name} {compilers.emulated(x)}".encode()
    launcher.local_gpus = lambda: GPUS
    return driver


def divided(axis, **arrays):
    """The batch over both GPUs, or time. Either way, some inputs are the same on both."""
    tokens, state = (jax.P("x"),) * 2 if axis == "batch" else (jax.P(None, "x"), jax.P())
    specs = dict.fromkeys(arrays, tokens) | {"state": state, "scale": jax.P()}
    name = "x" if axis == "time" else None
    return jax.shard_map(
        lambda x: ops.gated_delta(**x, implementation="gpu", axis_name=name),
        mesh=jax.sharding.Mesh(np.array(jax.devices()), "x"),
        in_specs=(specs,),
        out_specs=(tokens, state),
    )(arrays)


def forward(width, shape=()):
    run = functools.partial(ops.gated_delta, implementation="gpu")
    arrays = rounded(1, widths=(width, 32))
    arrays = {name: np.broadcast_to(x, (*shape, *x.shape)) for name, x in arrays.items()}
    return jax.block_until_ready((jax.vmap(run) if shape else run)(**arrays))


def main(folder):
    jax.config.update("jax_num_cpu_devices", 2)
    driver, arrays = install_driver(folder), rounded(140, batch=2, decay=0.01)
    expected, by_row = results_and_gradients(exact, arrays), functools.partial(divided, "batch")
    for calls in (1, 2):
        assert_close(results_and_gradients(by_row, arrays), expected, 0.02)
        assert (driver.count_loads(), driver.count_launches()) == (2 * 4, calls * 2 * 4)
    assert_close(results_and_gradients(functools.partial(divided, "time"), arrays), expected, 0.02)
    assert forward(32, shape=(0,))[0].size == 0

    for width, gpus, cause in [
        (64, GPUS[1:], "`solve` failed: cuModuleLoadData gave CUDA_ERROR_NO_BINARY_FOR_GPU"),
        (96, [], "it was not compiled for a device of this process"),
        (160, [GPUS[0]._replace(shared_bytes=2**18)], "cuFuncSetAttribute gave CUDA_ERROR_INVALID"),
    ]:
        launcher.local_gpus = gpus.copy
        with pytest.raises(jax.errors.JaxRuntimeError, match=cause):
            forward(width)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
