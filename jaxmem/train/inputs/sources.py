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

from jaxmem.data import (
    Fact,
    Stream,
    StreamSpec,
    generate_stream,
    open_dataset,
    read_prose,
    read_streams,
)
from jaxmem.data.datasets.books import fetch_if_ours
from jaxmem.data.datasets.download import data_dir
from jaxmem.data.evidence import with_evidence
from jaxmem.data.synthetic.documents import documents
from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.train.config import SourceConfig, TrainingConfig
from jaxmem.train.inputs import blending

Kept = TypeVar("Kept")

GENERATED = ("synthetic", "everyday", "chats")

WHOLE_TEXTS = ("file", "squad", "documents")
"""The sources whose streams are trained on to their ends, and may have generated chunks put in."""

OWN = "own"
"""The tag of a user's own fact, which is worth as much as one with a subject."""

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
        own = [_existing(each.path) for each in chosen if each.name in WHOLE_TEXTS and each.path]
        digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in own if path.is_file()]
        return cls(config, prose, datasets, " ".join(digests))

    def once(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What was made from these sources, for every run that shares them."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def interleaved(self, stream: Stream, generated: Stream, seed: Sequence[int]) -> Stream:
        """The facts of both are worth alike."""
        rng, share = np.random.default_rng([*seed, 1]), self.config.data.interleave
        return blending.interleaved(blending.tagged(stream, OWN), generated, share, rng)

    def blended(self, source: SourceConfig, stream: Stream, seed: Sequence[int]) -> Stream:
        """A stream of `source` as training sees it."""
        data, rng = self.config.data, np.random.default_rng(seed)
        if source.name not in WHOLE_TEXTS or not data.interleave:
            return stream
        count = sum(1 for _ in stream.chunks) * data.interleave / (1 - data.interleave)
        kinds = tuple(rng.permutation(data.kinds).tolist())
        spec = StreamSpec("train", 2 * math.ceil(count), kinds=kinds, reverse=data.reverse)
        return self.interleaved(stream, self.generated(self.with_prose(spec), rng), seed)

    def with_prose(self, spec: StreamSpec) -> StreamSpec:
        """For chunks to interleave, which bring some of `data.prose` along if there is any."""
        return dataclasses.replace(spec, prose_words=_INTERLEAVED_PROSE_WORDS * bool(self.prose))

    def generated(self, spec: StreamSpec, rng: np.random.Generator) -> Stream:
        stream_seed, plain = int(rng.integers(2**31)), bool(rng.random() < self.config.data.plain)
        stream = generate_stream(dataclasses.replace(spec, plain=plain), stream_seed, self.prose)
        if rng.random() < _ROUNDED_STREAMS:
            digits = "".join(rng.choice(list("123456789"), 5, replace=False))
            return blending.with_zeros(stream, digits)
        return stream


def is_teachable(fact: Fact) -> bool:
    """A memory answers by copying from the text, or says that it does not know."""
    return bool(fact.evidence) or fact.kind == "absent"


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
    tokens = getattr(config.memory, "chunk_tokens", None)  # An episodic memory has no such limit.
    return open_dataset(
        source.name,
        path,
        split=None if is_one_file and split == "train" else split,
        tasks=source.tasks,
        lengths=source.lengths,
        books=_existing(source.books) if source.books else None,
        chunk_words=int(tokens * _WORDS_PER_TOKEN) if tokens else _PARAGRAPH_WORDS,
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
    path = user_path(os.path.expandvars(name.replace("$JAXMEM_DATA", str(data_dir()))))
    fetch_if_ours(path)
    if not path.exists():
        raise InputError(f"the config names {path}, which does not exist")
    return path
