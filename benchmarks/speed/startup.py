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
        memory.write_to_file(f"{folder}/state", "The vault code is 7391.")
        ask = ["ask", f"--memory={folder}", f"--state={folder}/state", "What is the vault code?"]
        for arguments in (["--help"], ask):
            run = functools.partial(
                subprocess.run,
                [sys.executable, "-m", "jaxmem", *arguments],
                env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"},
                capture_output=True,
                check=True,
            )
            yield Work(f"jaxmem {arguments[0]}", {"jaxmem": run})
