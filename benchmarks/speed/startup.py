"""From starting a command to its end, with the compilation cache warm."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.speed.bench import Bench
from benchmarks.speed.harness import Work


def works(bench: Bench) -> Iterator[Work]:
    memory = bench.memory
    with tempfile.TemporaryDirectory() as folder:
        memory.save(folder)
        # Python must keep its bytecode too, as it does for an installed package.
        caches = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled", "PYTHONDONTWRITEBYTECODE": ""}
        memory.write_to_file(f"{folder}/state", "The vault code is 7391.")
        ask = ["ask", f"--memory={folder}", f"--state={folder}/state", "What is the vault code?"]
        for arguments, limit in ((["--help"], 1), (ask, 6)):
            run = functools.partial(
                subprocess.run,
                [sys.executable, "-m", "jaxmem", *arguments],
                env=os.environ | caches,
                capture_output=True,
                check=True,
            )
            name = f"jaxmem {arguments[0]}"
            yield Work(name, {"jaxmem": run}, most_seconds=limit, in_process=False)
