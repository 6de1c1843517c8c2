"""Where training streams come from: the generator, a user's files and data sets' train splits."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from jaxmem.backbone import Backbone
from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.data import (
    Chunk,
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
from jaxmem.train.annotation import OWN, is_teachable
from jaxmem.train.config import EpisodicTrainingConfig, PhaseConfig, SourceConfig, TrainingConfig
from jaxmem.train.dividing import Sized, divided, sized

GENERATED = ("synthetic", "everyday")

DIVIDED = ("file", "squad")
"""The sources whose streams are divided among episodes. Of any other, an episode has the start."""

_LONG_STATEMENT = "According to Oscar Dixon, Alan Szabo has a ticket to Branokas, I am told."
_PARAGRAPH_WORDS = 120
_WORDS_PER_TOKEN = 15 / 32  # Low enough that a chunk of dialogue still fits.


@dataclasses.dataclass(frozen=True)
class Sources:
    config: TrainingConfig
    prose: Sequence[str]
    datasets: Mapping[SourceConfig, Sequence[Stream]]
    digest: str
    """Of the user's own files, which may be edited between a run and its resumption."""
    _sized: dict[SourceConfig, list[list[Sized]]] = field(default_factory=dict)
    _divided: dict[tuple[SourceConfig, int, int], list[Stream]] = field(default_factory=dict)

    @classmethod
    def open(cls, config: TrainingConfig) -> "Sources":
        """Reads every file that `config` names, so that a bad one fails before any training."""
        prose = prose_of(config)
        chosen = [source for source in config.data.sources if source.name not in GENERATED]
        datasets = {source: _open(source, config) for source in chosen}
        own = [_existing(each.path) for each in chosen if each.name in DIVIDED and each.path]
        digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in own if path.is_file()]
        return cls(config, prose, datasets, " ".join(digests))

    def streams(
        self, source: SourceConfig, phase: PhaseConfig, backbone: Backbone
    ) -> Sequence[Stream]:
        """The streams of a source, one for each episode of `phase` that it can give."""
        if source.name not in DIVIDED:
            return self.datasets[source]
        length, key = self.config.memory.chunk_tokens, (source, phase.rows, phase.chunks)
        if source not in self._sized:
            whole = tqdm(self.datasets[source], "Reading", unit="stream", leave=False, delay=5)
            self._sized[source] = [list(sized(stream, backbone, length)) for stream in whole]
        if key not in self._divided:
            self._divided[key] = [
                Stream(source.name, run)
                for stream in self._sized[source]
                for run in divided(stream, phase, length)
                if any(chunk.facts for chunk in run)
            ]
        return self._divided[key]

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


def prose_of(config: TrainingConfig) -> list[str]:
    return [line for name in config.data.prose for line in read_prose(_existing(name))]


def _open(source: SourceConfig, config: TrainingConfig) -> Sequence[Stream]:
    path = _existing(source.path) if source.path else None
    if path and source.name == "file":
        return _own_streams(path)
    if source.name == "documents":
        return documents()
    is_one_file = source.name == "molweni" or (source.name == "squad" and path and path.is_file())
    is_episodic = isinstance(config, EpisodicTrainingConfig)
    return open_dataset(
        source.name,
        path,
        split=None if is_one_file else "train",
        tasks=source.tasks,
        lengths=source.lengths,
        books=_existing(source.books) if source.books else None,
        chunk_words=_PARAGRAPH_WORDS
        if is_episodic
        else int(config.memory.chunk_tokens * _WORDS_PER_TOKEN),
        seed=config.data.seed,
    )


def _own_streams(path: Path) -> list[Stream]:
    streams = []
    for stream in map(with_evidence, read_streams(path)):
        chunks = (
            Chunk(chunk.text, tuple(dataclasses.replace(fact, tags=(OWN,)) for fact in chunk.facts))
            for chunk in stream.chunks
        )
        streams.append(Stream(stream.name, tuple(chunks)))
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
