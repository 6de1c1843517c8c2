"""SRRM on a SmolLM2 model at 16, 8 and 4 bits, through llama.cpp's server on loopback.

usage: python -m benchmarks.quality.quantised MODEL DIR [FLAG_OF_JAXMEM_SRRM...]

Each size gets a folder in DIR. A stopped run starts its unfinished size again.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.peers.llama_cpp import serving, write_each_size
from benchmarks.record import cores
from jaxmem.cli.main import run

_WINDOW = 8192


def main(model: str, folder: Path, flags: Sequence[str]) -> None:
    outs = []
    for kind, path in write_each_size(model, folder).items():
        outs.append(out := folder / kind)
        if not (out / "results.json").exists():
            with serving(path, _WINDOW, cores()) as endpoint:  # Its port is new each time.
                served = [f"--endpoint={endpoint}", f"--model={Path(model).name}-{kind}"]
                if status := run(["srrm", *served, *flags, f"--out={out}", "--overwrite"]):
                    sys.exit(status)
    sys.exit(run(["report", *map(str, outs), f"--out={folder / 'report.html'}"]))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
