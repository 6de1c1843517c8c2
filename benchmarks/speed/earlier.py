"""The `delta` memory's scan, writing and training, beside an earlier revision of jaxmem."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.speed.bench import Bench
from benchmarks.speed.harness import Work, agree
from jaxmem.errors import InputError

_ROOT = Path(__file__).parents[2]
_WORKS = {
    "scan 262144": ("delta, 256 KiB: 256 updates of 32 tokens", 2),
    "scan 1048576": ("delta, 1 MiB: 256 updates of 32 tokens", 2),
    "write": ("demo: writing 200 sentences", 0),
    "step warmup": ("demo: a warm-up step, with cached features", 0),
    "step main": ("demo: a training step, with cached features", 1.4),
}


def works(bench: Bench) -> Iterator[Work]:
    if not bench.earlier:
        return
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        archive = ["git", "-C", _ROOT, "archive", "--end-of-options", bench.earlier, "jaxmem"]
        files = subprocess.run(archive, stdout=subprocess.PIPE)
        if files.returncode:
            raise InputError(f"git finds no jaxmem at the revision {bench.earlier!r}")
        subprocess.run(["tar", "-xC", scratch], input=files.stdout, check=True)
        servers = {
            name: stack.enter_context(_server(tree, bench.backbone.name, scratch))
            for name, tree in {bench.earlier: scratch, "jaxmem": _ROOT}.items()
        }
        _ask(servers[bench.earlier], "prepare")  # What it saves, today's code can open too.

        def same(outputs: Mapping[str, Any]) -> float:
            return agree(*outputs.values(), 100 * bench.tolerance)

        for request, (name, target) in _WORKS.items():
            rivals = {
                who: functools.partial(_ask, servers[who], request) for who in reversed(servers)
            }
            targets = {bench.earlier: target} if target else {}
            yield Work(name, rivals, targets, difference=same, in_process=False)


def _server(tree: Path, model: str, scratch: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-P", Path(__file__).with_name("earlier_server.py"), model, scratch]
    environment = os.environ | {"PYTHONPATH": str(tree), "JAX_ENABLE_COMPILATION_CACHE": "0"}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)


def _ask(server: Any, request: str) -> list[Any]:
    print(request, file=server.stdin, flush=True)
    if not (reply := server.stdout.readline()):
        raise InputError(f"one revision could not do {request!r}; its error is above")
    return json.loads(reply)
