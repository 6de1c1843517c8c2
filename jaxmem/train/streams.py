"""Where training streams come from: the generator, and the train splits of data sets."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.data import Stream, StreamSpec, generate_stream, open_dataset, read_prose
from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.train.config import SourceConfig, TrainingConfig

_LONG_STATEMENT = "According to Oscar Dixon, Alan Szabo has a ticket to Branokas, I am told."
_WORDS_PER_TOKEN = 15 / 32  # Low enough that a chunk of dialogue still fits.


@dataclasses.dataclass(frozen=True)
class Sources:
    config: TrainingConfig
    prose: Sequence[str]
    datasets: Mapping[SourceConfig, Sequence[Stream]]

    @classmethod
    def open(cls, config: TrainingConfig) -> "Sources":
        """Reads every file that `config` names, so that a bad one fails before any training."""
        prose = [line for name in config.data.prose for line in read_prose(_existing(name))]
        datasets = {
            source: open_dataset(
                source.name,
                _existing(source.path) if source.path else None,
                split="train",
                tasks=source.tasks,
                lengths=source.lengths,
                books=_existing(source.books) if source.books else None,
                chunk_words=int(config.memory.chunk_tokens * _WORDS_PER_TOKEN),
                seed=config.data.seed,
            )
            for source in config.data.sources
            if source.name != "synthetic"
        }
        return cls(config, prose, datasets)

    def generate(self, chunks: int, tokenizer: Tokenizer, seed: Sequence[int]) -> Stream:
        """A synthetic stream. What a chunk looks like varies, since users' text will."""
        data, rng = self.config.data, np.random.default_rng(seed)
        similar = rng.random() < 0.2
        room = max(self.config.memory.chunk_tokens // tokenizer.count(_LONG_STATEMENT), 1)
        spec = StreamSpec(
            split="train",
            facts=max(chunks // 4, 1) if similar else 2 * chunks,
            tail=chunks if similar else 0,
            kinds=tuple(rng.permutation(data.kinds).tolist()),
            filler="similar" if similar else "facts",
            facts_per_chunk=min(int(rng.choice([1, 1, 1, 1, 2, 2, 3, 5])), room),
            prose_words=int(rng.choice([0] * 8 + [15, 45])) if self.prose else 0,
            reverse=data.reverse,
        )
        stream_seed, plain = int(rng.integers(2**31)), bool(rng.random() < data.plain)
        return generate_stream(dataclasses.replace(spec, plain=plain), stream_seed, self.prose)


def _existing(name: str) -> Path:
    if not (path := user_path(os.path.expandvars(name))).exists():
        raise InputError(f"the config names {path}, which does not exist")
    return path
