"""The frozen backbone's view of a stream: computed in the step, or once and kept on disk."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmem.backbone import Backbone
from jaxmem.backbone.decoder import Decoder
from jaxmem.memory import storage
from jaxmem.memory.associative.basis import Basis
from jaxmem.memory.associative.reading import first_read
from jaxmem.train.associative import caching
from jaxmem.train.associative.examples.arrays import Data, Example, Rows
from jaxmem.train.associative.objective import Objective
from jaxmem.train.associative.teacher import Teacher
from jaxmem.train.retention import ARMS

_ROWS = 4


class Frozen(NamedTuple):
    decoder: Decoder
    basis: Basis


class Batch(NamedTuple):
    """Streams, with their features if those are cached. Inside `vmap`, one stream.

    Attributes:
        prompt_residual: The residual stream at the first read; D is 0 in the warm-up.
        teacher: For `distill`, the head's mean row under the teacher's distribution.
    """

    example: Example
    chunk_context: Float[Data, "*S R T C"] = None
    prompt_context: Float[Data, "*S R T C"] = None
    prompt_residual: Float[Data, "*S R T D"] = None
    teacher: Float[Data, "*S F W D"] = None


def with_features(frozen: Frozen, objective: Objective, batch: Batch) -> Batch:
    """`batch` with its features, computed here if it has none."""
    if batch.chunk_context is not None:
        return batch

    def compute(rows: Rows, depth: int | None) -> Float[Array, "S R T C+D"]:
        return jax.vmap(functools.partial(_features, frozen, objective.memory.taps, depth))(rows)

    return _filled(batch, frozen.decoder, objective, compute)


def stream_bytes(objective: Objective, hidden_size: int) -> int:
    """What one stream's features take in the cache."""
    width = 2 * objective.memory.context_dim + objective.through_head * hidden_size
    return 2 * objective.phase.rows * objective.memory.chunk_tokens * width


class FeatureStore:
    def __init__(
        self, backbone: Backbone, basis: Basis, objective: Objective, folder: Path | None
    ) -> None:
        """Without a `folder`, features are left to the step."""
        self._backbone, self._recipe, self._folder = backbone, objective, folder
        self._frozen, self._teacher = Frozen(backbone.decoder, basis), None
        if objective.through_head and ARMS[objective.loss.arm].needs_teacher:
            self._teacher = Teacher(objective.loss.teacher, backbone, folder)
        if folder:
            view = caching.origin(backbone) | {"taps": objective.memory.taps}
            self._view = storage.digest(storage.named_arrays(basis.context), view)

    def batch(self, example: Example) -> Batch:
        batch = Batch(example)
        if self._teacher:
            batch = batch._replace(teacher=self._teacher.predict(example).expected_rows)
        if self._folder is None:
            return batch
        compute = functools.partial(self._features, self._folder)
        return _filled(batch, self._backbone.decoder, self._recipe, compute)

    def _features(
        self, folder: Path, rows: Rows, depth: int | None
    ) -> Float[np.ndarray, "R T C+D"]:
        def compute() -> Float[np.ndarray, "R T C+D"]:
            count, taps = len(rows.ids), self._recipe.memory.taps
            used = max(int(rows.segments.any(axis=1).sum()), 1)  # Empty rows come last.
            padded = np.pad(np.stack(rows), [(0, 0), (0, -count % _ROWS), (0, 0)])
            blocks = (Rows(*padded[:, at : at + _ROWS]) for at in range(0, used, _ROWS))
            computed = np.concatenate([_features(self._frozen, taps, depth, x) for x in blocks])
            return np.pad(computed[:used], [(0, count - used), (0, 0), (0, 0)])

        return caching.cached(folder, f"{self._view} {depth} {rows.ids.shape}", rows, compute)


def _filled(
    batch: Batch,
    decoder: Decoder,
    objective: Objective,
    compute: Callable[[Rows, int | None], Data],
) -> Batch:
    depth = first_read(decoder, objective.memory.read_layers) if objective.through_head else None
    prompts, width = compute(batch.example.prompts, depth), objective.memory.context_dim
    return batch._replace(
        chunk_context=compute(batch.example.chunks, None),
        prompt_context=prompts[..., :width],
        prompt_residual=prompts[..., width:],
    )


@jax.jit(static_argnames=("taps", "depth"))
def _features(
    frozen: Frozen, taps: tuple[int, ...], depth: int | None, rows: Rows
) -> Float[Array, "R T C+D"]:
    """The context codes, then the residual stream after `depth` layers, if there is a `depth`."""
    layers = taps if depth is None else (*taps, depth)
    hidden = frozen.decoder.taps(rows.ids, rows.segments > 0, layers, segments=rows.segments)
    context = frozen.basis.context_codes(hidden[:, :, : len(taps)])
    residual = hidden[:, :, len(taps) :].reshape(*rows.ids.shape, -1)
    return jnp.concatenate([context, residual], axis=-1).astype(jnp.bfloat16)
