"""STRATA's time and peak memory for a memory, on one stream of 1,000 and of 10,000 chunks.

usage: python -m benchmarks.strata_scaling MEMORY [CHUNKS...]

Each length gets a fresh process, because a process's peak memory never falls.
"""

import concurrent.futures
import multiprocessing
import resource
import sys
import tempfile
import time

from jaxmem.data import StreamSpec, generate_stream
from jaxmem.evaluate import AGES, MemoryReader, run_strata
from jaxmem.memory import Memory
from jaxmem.report.tables import Table

FACTS, WARM_UP_CHUNKS = 8, 600


def evaluate(memory: Memory, chunks: int) -> dict:
    """The facts open the stream and the oldest probe ends it, so every chunk is written."""
    oldest = chunks - FACTS
    stream = generate_stream(StreamSpec(facts=FACTS, kinds=("once",), tail=oldest), seed=0)
    ages = [*(age for age in AGES[:-1] if age < oldest), oldest]
    with tempfile.TemporaryDirectory() as folder:
        return run_strata(MemoryReader(memory), [stream], folder, ages=ages)


def peak_mebibytes() -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20:,.0f}"


def measure(name: str, chunks: int) -> list[str]:
    memory = Memory.load(name)
    evaluate(memory, WARM_UP_CHUNKS)  # Compiles.
    warm, start = peak_mebibytes(), time.perf_counter()
    results = evaluate(memory, chunks)
    seconds = time.perf_counter() - start
    counts = [f"{results['chunks']:,}", str(results["probes"])]
    return [*counts, f"{seconds:.1f}", f"{1000 * seconds / chunks:.1f}", warm, peak_mebibytes()]


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    lengths = [int(word) for word in sys.argv[2:]] or [1_000, 10_000]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure, [sys.argv[1]] * len(lengths), lengths))
    header = [
        "Chunks",
        "Probes",
        "Seconds",
        "ms a chunk",
        "Peak MiB, warmed up",
        "Peak MiB, at end",
    ]
    print(Table(header, rows, text_columns=0))


if __name__ == "__main__":
    main()
