"""Embedding texts with jaxmem, against transformers on PyTorch with length-sorted batches.

    python -m benchmarks.encoding [MODEL]

Both sides tokenize, run in float32, take the mean and normalise. transformers is timed at two
batch sizes and compared at its better one. It takes under a minute on two cores.
"""

import functools
import sys

import numpy as np
import torch
import transformers

from benchmarks.timing import markdown_table, time_alternating
from jaxmem.retrieval import load_encoder

SENTENCE = "we met her old friend at the station on a rainy Tuesday and talked about painting"
# Name: (texts, median words). Lengths are log-normal, as those of turns and sessions are.
WORKLOADS = {"dialogue turns": (192, 45), "passages": (48, 180)}
BATCH_SIZES = (8, 32)
RUNS = 3


def make_texts(count: int, median_words: int) -> list[str]:
    generator = np.random.default_rng(0)
    lengths = generator.lognormal(np.log(median_words), 0.35, count).astype(int)
    return [" ".join(generator.choice(SENTENCE.split(), length)) for length in lengths]


class Reference:
    def __init__(self, model: str, max_tokens: int) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.tokenize = functools.partial(tokenizer, truncation=True, max_length=max_tokens)
        self.model = transformers.AutoModel.from_pretrained(model, dtype=torch.float32).eval()

    @torch.inference_mode()
    def encode(self, texts: list[str], batch_size: int) -> np.ndarray:
        order = np.argsort([-len(ids) for ids in self.tokenize(texts)["input_ids"]])
        vectors = np.empty((len(texts), self.model.config.hidden_size), np.float32)
        for start in range(0, len(texts), batch_size):
            rows = order[start : start + batch_size]
            batch = self.tokenize([texts[row] for row in rows], padding=True, return_tensors="pt")
            hidden = self.model(**batch).last_hidden_state * batch["attention_mask"][..., None]
            vectors[rows] = torch.nn.functional.normalize(hidden.sum(1)).numpy()
        return vectors


def main(model: str = "sentence-transformers/all-MiniLM-L6-v2") -> None:
    encoder = load_encoder(model, pooling="mean")
    reference = Reference(model, encoder.settings.max_tokens)
    rows = []
    for name, shape in WORKLOADS.items():
        texts = make_texts(*shape)
        tokens = sum(map(len, reference.tokenize(texts)["input_ids"]))
        rivals = {str(n): functools.partial(reference.encode, texts, n) for n in BATCH_SIZES}
        timings = time_alternating(
            {"jaxmem": functools.partial(encoder.encode, texts), **rivals}, RUNS
        )
        ours, *theirs = timings.values()
        speedup = min(timing.median for timing in theirs) / ours.median
        error = np.abs(encoder.encode(texts)[:8] - reference.encode(texts[:8], 8)).max()
        rows.append([name, tokens, ours, *theirs, f"{speedup:.2f}", f"{error:.1e}"])
    peers = [f"transformers, batch {size}, ms" for size in BATCH_SIZES]
    print(markdown_table(["Texts", "Tokens", "jaxmem, ms", *peers, "Speed-up", "Error"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
