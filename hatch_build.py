"""Compiles the CPU kernel and the GPU kernel's launcher into every wheel and editable install.

Neither needs CUDA, and without them XLA does the work. `CXX` names the compiler, and `CXXFLAGS`
adds to its flags.
"""

import importlib.util
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

KERNEL = "jaxmem/ops/kernels/cpu/kernel.so"
LAUNCHER = "jaxmem/ops/kernels/gpu/liblauncher.so"
_FLAGS = "-std=c++17 -O3 -ffp-contract=fast -fno-math-errno -fPIC -fvisibility=hidden -pthread"
_AUDITED = ("manylinux", "musllinux")  # Tags that promise more than a local build can.


def compile_kernel(*flags: str, name: str = KERNEL) -> None:
    """Makes the library `name` from the `.cc` files beside it."""
    library = Path(__file__).parent / name
    library.unlink(missing_ok=True)  # Neither keep a stale one, nor write into one that is loaded.
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise FileNotFoundError("jaxlib, which has XLA's headers, is not installed")
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    extra = [*shlex.split(os.environ.get("CXXFLAGS", "")), *flags]
    headers = Path(jaxlib.origin).with_name("include")
    sources = sorted(library.parent.glob("*.cc"))
    command = [*compiler, *_FLAGS.split(), *extra, "-isystem", headers, "-shared", *sources]
    subprocess.run([*command, "-ldl", "-o", library], check=True)


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = []
        for name in (KERNEL, LAUNCHER):
            try:
                compile_kernel(name=name)
                built.append(name)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"{name} was not built: {error}")
        if built and version != "editable":
            # They link to neither Python nor JAX, so one build serves every version of them.
            platform = next(tag for tag in platform_tags() if not tag.startswith(_AUDITED))
            build_data.update(artifacts=built, pure_python=False, tag=f"py3-none-{platform}")
