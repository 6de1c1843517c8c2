"""SRRM on a SmolLM2 model at 16, 8 and 4 bits, through llama.cpp's server on loopback.

usage: python -m benchmarks.quality.quantised --out=DIR [--model=MODEL] [--loads=10,20]

Each size gets a folder in DIR. A stopped run starts its unfinished size again.
"""

from pathlib import Path

from absl import flags

from benchmarks import command, record
from benchmarks.peers.llama_cpp import serving, write_each_size
from jaxmem.cli import main as jaxmem

_WINDOW = 8192


def define_flags() -> None:
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "A name or a folder.")
    flags.DEFINE_string("loads", "10,20", "As for `jaxmem srrm`.")
    flags.DEFINE_integer("trials", 5, "As for `jaxmem srrm`.")
    flags.DEFINE_integer("questions", 16, "As for `jaxmem srrm`.")


def run(given: flags.FlagValues, out: Path) -> int:
    passed = [given[name].serialize() for name in ("loads", "trials", "questions")]
    files = write_each_size(given.model, out)
    for kind, path in files.items():
        if not (out / kind / "results.json").exists():
            with serving(path, _WINDOW, record.cores()) as endpoint:  # Its port is new each time.
                served = [f"--endpoint={endpoint}", f"--model={Path(given.model).name}-{kind}"]
                srrm = ["srrm", *served, *passed, f"--out={out / kind}", "--overwrite"]
                if status := jaxmem.run(srrm):
                    return status
    return jaxmem.run(["report", *(str(out / x) for x in files), f"--out={out / 'report.html'}"])


if __name__ == "__main__":
    command.main(define_flags, run)
