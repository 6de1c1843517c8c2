"""Time and peak memory of ranking 250,000 embeddings from the disk cache.

    python -m benchmarks.ranking

The vectors are random, 384 wide. The cache takes 0.5 GB of the temporary folder while it runs.
"""

import os
import resource
import sys
import tempfile
import time

import numpy as np

from benchmarks.timing import markdown_table
from jaxmem.retrieval import Dense, Query

DOCUMENTS, WIDTH, QUERIES, CANDIDATES, K = 250_000, 384, 500, 500, 50


class RandomEncoder:
    def __init__(self) -> None:
        self.generator = np.random.default_rng(0)
        self.encoded = 0

    def encode(self, texts: list[str]) -> np.ndarray:
        self.encoded += len(texts)
        return self.generator.standard_normal((len(texts), WIDTH), np.float32)

    def describe(self) -> dict[str, str]:
        return {"fingerprint": "random"}


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main() -> None:
    documents = [f"document {number}" for number in range(DOCUMENTS)]
    histories = np.arange(DOCUMENTS).reshape(QUERIES, CANDIDATES)
    narrow = [Query(f"query {number}", history) for number, history in enumerate(histories)]
    workloads = {
        "filling the cache": narrow,
        f"{CANDIDATES} candidates a query": narrow,
        "the whole corpus": [Query(query.text) for query in narrow],
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAXMEM_CACHE"] = folder
        for name, queries in workloads.items():
            encoder, start = RandomEncoder(), time.perf_counter()
            Dense(encoder).search(documents, queries, K)
            seconds = time.perf_counter() - start
            rows.append([name, encoder.encoded, f"{seconds:.1f}", f"{peak_gigabytes():.2f}"])
    header = [f"{QUERIES} queries", "Texts encoded", "Seconds", "Peak of the process, GB"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
