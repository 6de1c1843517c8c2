"""Compiles a kernel, by NVRTC for a GPU or by `c++` for the emulator, and keeps it on disk."""

import ctypes
import functools
import hashlib
import importlib.util
import logging
import os
import platform
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.files import cache_dir, hash_files, replacing, write_atomically
from jaxmem.ops.kernels.gpu.plan import Kernel

logger = logging.getLogger(__name__)

SOURCES = Path(__file__).parent
LAUNCHER = SOURCES / "liblauncher.so"


def cubin(kernel: Kernel, architecture: str) -> bytes:
    """The machine code for an architecture such as `sm_90`. It needs no GPU and no toolkit."""
    options = [f"--gpu-architecture={architecture}", "-std=c++17", *kernel.macros()]
    path = _cached(kernel, ".cubin", *options, _nvrtc_version())
    try:
        return path.read_bytes()
    except OSError:
        binary = _by_nvrtc(kernel.name, options)
    try:
        write_atomically(path, binary)
    except OSError as error:
        logger.warning("Each run will compile the GPU kernel anew: %s.", error)
    return binary


def emulated(kernel: Kernel) -> Path:
    """A library for this CPU. `CXX` names the compiler, and `CXXFLAGS` adds to its flags."""
    compiler = shlex.split(f"{os.environ.get('CXX') or 'c++'} {os.environ.get('CXXFLAGS', '')}")
    command = [*compiler, "-std=c++17", "-O1", "-fno-strict-aliasing", "-fvisibility=hidden"]
    command += ["-fPIC", "-shared", *kernel.macros(), f"-I{SOURCES}", "-x", "c++", "-"]
    command += ["-x", "none", str(LAUNCHER)]
    path = _cached(kernel, ".so", *command, platform.machine())
    if path.exists():
        return path
    source = f'#include "{kernel.name}.cu"\nEXPORT({kernel.name})\n'
    try:
        with replacing(path) as scratch:
            subprocess.run([*command, "-o", scratch], input=source, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"the GPU's emulator needs a C++17 compiler, and to write in {path.parent}: {error}"
        ) from error
    return path


def _cached(kernel: Kernel, suffix: str, *settings: str) -> Path:
    sources = hash_files([SOURCES / f"{kernel.name}.cu", *sorted(SOURCES.glob("*.h"))])
    digest = hashlib.sha256(repr((sources, settings)).encode()).hexdigest()[:32]
    return cache_dir().absolute() / "gpu" / f"{kernel.name}-{digest}{suffix}"


@functools.cache
def _nvrtc() -> ctypes.CDLL:
    """That of JAX's own CUDA, whose code the driver can load: from its wheel, or the system's."""
    name = f"libnvrtc.so.{13 if importlib.util.find_spec('jax_cuda13_plugin') else 12}"
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or ()
    found = (path for folder in folders for path in Path(folder).glob(f"*/lib/{name}"))
    try:
        return ctypes.CDLL(str(next(found, name)))
    except OSError as error:
        raise InputError(
            f"implementation='gpu' needs NVRTC ({error}); install jaxmem[cuda] or jaxmem[cuda13]"
        ) from error


def _nvrtc_version() -> str:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def _by_nvrtc(name: str, options: list[str]) -> bytes:
    nvrtc, program, path = _nvrtc(), ctypes.c_void_p(), SOURCES / f"{name}.cu"
    logger.info("Compiling the GPU kernel `%s`.", name)

    def fetch(size_of: Callable[..., int], content_of: Callable[..., int]) -> bytes:
        size_of(program, ctypes.byref(size := ctypes.c_size_t()))
        content_of(program, content := ctypes.create_string_buffer(size.value))
        return content.raw

    words = [os.fsencode(x) for x in (*options, f"--include-path={SOURCES}")]
    source = (path.read_bytes(), path.name.encode())
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), *source, 0, None, None)
    try:
        status = nvrtc.nvrtcCompileProgram(
            program, len(words), (ctypes.c_char_p * len(words))(*words)
        )
        log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        said = f"NVRTC {_nvrtc_version()}, on {path.name} with {' '.join(options)}"
        if text := log.strip(b"\0\n").decode(errors="replace"):
            said += f":\n{text}"
        if status:
            raise RuntimeError(f"error {status} from {said}")
        if text:
            logger.warning("%s", said)
        return fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
