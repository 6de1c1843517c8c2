"""Where training streams come from: the generator, a user's files and data sets' train splits."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from jaxmem.backbone import Backbone
from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.data import (
    Stream,
    StreamSpec,
    generate_stream,
    open_dataset,
    read_prose,
    read_streams,
)
from jaxmem.data.evidence import with_evidence
from jaxmem.data.synthetic.documents import documents
from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.train.associative.examples.annotation import OWN, is_teachable
from jaxmem.train.associative.examples.dividing import Sized, divided, sized
from jaxmem.train.config import EpisodicTrainingConfig, PhaseConfig, SourceConfig, TrainingConfig
from jaxmem.train.inputs import blending

Kept = TypeVar("Kept")

GENERATED = ("synthetic", "everyday")

DIVIDED = ("file", "squad")
"""The sources whose streams are divided among examples. Of any other, an example has the start."""

_LONG_STATEMENT = "According to Oscar Dixon, Alan Szabo has a ticket to Branokas, I am told."
_PARAGRAPH_WORDS = 120
_ROUNDED_STREAMS = 0.25
_PROSE_SPLITS = {"train": (0.0, 0.8), "validation": (0.8, 0.9), "test": (0.9, 1.0)}
_INTERLEAVED_PROSE_WORDS = 30
_WORDS_PER_TOKEN = 15 / 32  # Low enough that a chunk of dialogue still fits.


@dataclasses.dataclass(frozen=True)
class Sources:
    config: TrainingConfig
    prose: Sequence[str]
    datasets: Mapping[SourceConfig, Sequence[Stream]]
    digest: str
    """Of the user's own files, which may be edited between a run and its resumption."""
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def open(cls, config: TrainingConfig, split: str = "train") -> "Sources":
        """Reads every file that `config` names, so that a bad one fails before any training."""
        prose = prose_of(config, split)
        chosen = [source for source in config.data.sources if source.name not in GENERATED]
        datasets = {source: _open(source, config, split) for source in chosen}
        own = [_existing(each.path) for each in chosen if each.name in DIVIDED and each.path]
        digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in own if path.is_file()]
        return cls(config, prose, datasets, " ".join(digests))

    def once(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What was made from these sources, for every run that shares them."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def streams(
        self, source: SourceConfig, phase: PhaseConfig, backbone: Backbone
    ) -> Sequence[Stream]:
        """The streams of a source, one for each example of `phase` that it can give."""
        if source.name not in DIVIDED:
            return self.datasets[source]
        length, share = self.config.memory.chunk_tokens, self.config.data.interleave
        # A generated chunk is about half as long as one of natural text.
        rows, chunks = round(phase.rows * (1 - share / 2)), round(phase.chunks * (1 - share))
        room = PhaseConfig(rows=max(rows, 2), chunks=max(chunks, 2))

        def size() -> list[list[Sized]]:
            whole = tqdm(self.datasets[source], "Reading", unit="stream", leave=False, delay=5)
            return [list(sized(stream, backbone, length)) for stream in whole]

        def divide() -> list[Stream]:
            return [
                Stream(source.name, run)
                for stream in self.once(source, size)
                for run in divided(stream, room, length)
                if any(chunk.facts for chunk in run)
            ]

        return self.once((source, room), divide)

    def interleaved(self, stream: Stream, generated: Stream, seed: Sequence[int]) -> Stream:
        """The facts of both are worth alike."""
        rng, share = np.random.default_rng([*seed, 1]), self.config.data.interleave
        return blending.interleaved(blending.tagged(stream, OWN), generated, share, rng)

    def blended(self, source: SourceConfig, stream: Stream, seed: Sequence[int]) -> Stream:
        """A stream of `source` as training sees it."""
        data, rng = self.config.data, np.random.default_rng(seed)
        if source.name not in DIVIDED or not data.interleave:
            return stream
        count = sum(1 for _ in stream.chunks) * data.interleave / (1 - data.interleave)
        kinds = tuple(rng.permutation(data.kinds).tolist())
        spec = StreamSpec("train", 2 * math.ceil(count), kinds=kinds, reverse=data.reverse)
        return self.interleaved(stream, self._generated(self.with_prose(spec), rng), seed)

    def with_prose(self, spec: StreamSpec) -> StreamSpec:
        """For chunks to interleave, which bring some of `data.prose` along if there is any."""
        return dataclasses.replace(spec, prose_words=_INTERLEAVED_PROSE_WORDS * bool(self.prose))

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
        return self._generated(spec, rng)

    def _generated(self, spec: StreamSpec, rng: np.random.Generator) -> Stream:
        stream_seed, plain = int(rng.integers(2**31)), bool(rng.random() < self.config.data.plain)
        stream = generate_stream(dataclasses.replace(spec, plain=plain), stream_seed, self.prose)
        if rng.random() < _ROUNDED_STREAMS:
            digits = "".join(rng.choice(list("123456789"), 5, replace=False))
            return blending.with_zeros(stream, digits)
        return stream


def prose_of(config: TrainingConfig, split: str = "train") -> list[str]:
    """Interleaved streams are also held out for studies, so there each split has its own part."""
    lines = [line for name in config.data.prose for line in read_prose(_existing(name))]
    start, stop = _PROSE_SPLITS[split] if config.data.interleave else (0, 1)
    return lines[int(start * len(lines)) : int(stop * len(lines))]


def _open(source: SourceConfig, config: TrainingConfig, split: str) -> Sequence[Stream]:
    path = _existing(source.path) if source.path else None
    if path and source.name == "file":
        return _own_streams(path)
    if source.name == "documents":
        return documents()
    is_one_file = source.name == "squad" and path and path.is_file()
    is_episodic = isinstance(config, EpisodicTrainingConfig)
    return open_dataset(
        source.name,
        path,
        split=None if is_one_file and split == "train" else split,
        tasks=source.tasks,
        lengths=source.lengths,
        books=_existing(source.books) if source.books else None,
        chunk_words=_PARAGRAPH_WORDS
        if is_episodic
        else int(config.memory.chunk_tokens * _WORDS_PER_TOKEN),
        seed=config.data.seed,
    )


def _own_streams(path: Path) -> list[Stream]:
    streams = [blending.tagged(with_evidence(stream), OWN) for stream in read_streams(path)]
    facts = [fact for stream in streams for chunk in stream.chunks for fact in chunk.facts]
    if not facts:
        raise InputError(f"{path} has no questions to train on")
    if not any(map(is_teachable, facts)):
        raise InputError(
            f"none of the {len(facts):,} facts in {path} can be trained on: a memory copies its "
            "answers, and none of these is in the text word for word"
        )
    return streams


def _existing(name: str) -> Path:
    if not (path := user_path(os.path.expandvars(name))).exists():
        raise InputError(f"the config names {path}, which does not exist")
    return path
