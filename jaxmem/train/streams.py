"""The mixture of generated streams that a memory trains on."""

import os
from pathlib import Path

import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.data import StreamSpec, generate_stream, read_prose
from jaxmem.errors import InputError
from jaxmem.train.annotation import make_episode
from jaxmem.train.config import DataConfig, PhaseConfig, TrainingConfig
from jaxmem.train.episodes import Episode

_TOKENS_PER_FACT = 24


def training_prose(data: DataConfig) -> list[str]:
    paths = [Path(os.path.expandvars(name)).expanduser() for name in data.prose]
    for path in paths:
        if not path.exists():
            raise InputError(f"data.prose names {path}, which does not exist")
    return [sentence for path in paths for sentence in read_prose(path)]


def training_episodes(
    config: TrainingConfig, phase: PhaseConfig, salt: int, backbone: Backbone, prose: list[str]
) -> list[Episode]:
    """`phase.streams` episodes from the train split. Phases differ by `salt`."""
    episodes = []
    for index in range(phase.streams):
        seed = (config.seed, salt, index)
        rng = np.random.default_rng(seed)
        spec = _draw_spec(config, phase.chunks, bool(prose), rng)
        stream = generate_stream(spec, int(rng.integers(2**31)), prose)
        episodes.append(make_episode(stream, backbone, config.memory, phase, seed))
    return episodes


def _draw_spec(
    config: TrainingConfig, chunks: int, has_prose: bool, rng: np.random.Generator
) -> StreamSpec:
    """Varies what a chunk looks like, since users' text will."""
    data, similar = config.data, rng.random() < 0.2
    room = config.memory.chunk_tokens // _TOKENS_PER_FACT
    return StreamSpec(
        split="train",
        facts=max(chunks // 4, 1) if similar else 2 * chunks,
        tail=chunks if similar else 0,
        kinds=tuple(rng.permutation(data.kinds).tolist()),
        filler="similar" if similar else "facts",
        facts_per_chunk=min(int(rng.choice([1, 1, 1, 1, 2, 2, 3, 5])), room),
        prose_words=int(rng.choice([0] * 8 + [15, 45])) if has_prose else 0,
        reverse=data.reverse,
    )
