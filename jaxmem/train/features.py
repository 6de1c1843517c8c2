"""Frozen features of training streams, computed once and kept on disk."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from tqdm import tqdm

from jaxmem.backbone import Backbone
from jaxmem.backbone.decoder import Decoder
from jaxmem.files import replacing
from jaxmem.memory import storage
from jaxmem.memory.basis import Basis
from jaxmem.memory.config import MemoryConfig
from jaxmem.memory.reading import first_read
from jaxmem.train.episodes import Data, Episode, Rows

_SHARD = 32  # Streams in a file: the most work that a killed run loses.
_ROWS = 8


class Batch(NamedTuple):
    """Streams with their features. Inside `vmap`, one stream."""

    episode: Episode
    chunk_context: Float[Data, "*S R T C"]
    prompt_context: Float[Data, "*S R T C"]
    prompt_residual: Float[Data, "*S R T D"]
    """The residual stream at the first read. D is 0 in the warm-up, which does not need it."""


def with_features(
    episodes: Sequence[Episode],
    backbone: Backbone,
    config: MemoryConfig,
    basis: Basis,
    folder: Path,
    *,
    through_head: bool,
) -> list[Batch]:
    """Each episode with its features, which are mapped from files and so need not fit in memory."""
    deep = first_read(backbone.decoder, config.read_layers) if through_head else None
    origin = {"model": backbone.revision, "dtype": str(backbone.decoder.dtype), "taps": config.taps}
    identity = storage.digest(storage.named_arrays(basis), origin)

    def cached(rows: list[Rows], depth: int | None) -> tuple[np.ndarray, np.ndarray]:
        ids, segments = map(np.stack, zip(*rows, strict=True))
        key = f"{identity} {depth} {ids.shape}".encode() + ids.tobytes() + segments.tobytes()
        path = folder / f"{hashlib.sha256(key).hexdigest()[:24]}.npy"
        if not path.exists():
            features = _compute(backbone.decoder, basis, config.taps, depth, ids, segments)
            with replacing(path) as scratch:
                np.save(scratch, features.view(np.uint16))
        features = np.load(path, mmap_mode="r").view(jnp.bfloat16)
        return features[..., : config.context_dim], features[..., config.context_dim :]

    streams: list[Batch] = []
    with tqdm(
        total=len(episodes), desc="frozen features", unit="stream", mininterval=1
    ) as progress:
        for start in range(0, len(episodes), _SHARD):
            shard = episodes[start : start + _SHARD]
            chunks, _ = cached([episode.chunks for episode in shard], None)
            prompts = cached([episode.prompts for episode in shard], deep)
            streams += map(Batch, shard, chunks, *prompts)
            progress.update(len(shard))
    return streams


def _compute(
    decoder: Decoder,
    basis: Basis,
    taps: tuple[int, ...],
    depth: int | None,
    ids: Int[np.ndarray, "S R T"],
    segments: Int[np.ndarray, "S R T"],
) -> Float[np.ndarray, "S R T C+D"]:
    rows = np.stack([ids, segments]).reshape(2, -1, ids.shape[-1])
    count = rows.shape[1]
    rows = np.pad(rows, [(0, 0), (0, -count % _ROWS), (0, 0)])
    blocks = np.split(rows, rows.shape[1] // _ROWS, axis=1)
    features = [np.asarray(_block(decoder, basis, taps, depth, *block)) for block in blocks]
    return np.concatenate(features)[:count].reshape(*ids.shape, -1)


@jax.jit(static_argnames=("taps", "depth"))
def _block(
    decoder: Decoder,
    basis: Basis,
    taps: tuple[int, ...],
    depth: int | None,
    ids: Int[Array, "R T"],
    segments: Int[Array, "R T"],
) -> Float[Array, "R T C+D"]:
    layers = taps if depth is None else (*taps, depth)
    hidden = decoder.taps(ids, segments > 0, layers, segments=segments)
    context = basis.context_codes(hidden[:, :, : len(taps)])
    residual = hidden[:, :, len(taps) :].reshape(*ids.shape, -1)
    return jnp.concatenate([context, residual], axis=-1).astype(jnp.bfloat16)
