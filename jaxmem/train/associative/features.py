"""The frozen backbone's view of a stream: computed in the step, or once and kept on disk."""

import dataclasses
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
from jaxmem.digests import digest
from jaxmem.memory import storage
from jaxmem.memory.associative.basis import Basis
from jaxmem.memory.associative.network import Network
from jaxmem.memory.associative.reading import first_read
from jaxmem.train.associative import caching
from jaxmem.train.associative.examples.arrays import Data, Example, Rows
from jaxmem.train.associative.teacher import Teacher

_ROWS = 4


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Frozen:
    """What is not trained. Probes also keep the residual stream after `depth` layers, if any."""

    decoder: Decoder
    basis: Basis
    taps: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    depth: int | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, decoder: Decoder, network: Network, through_head: bool = True) -> "Frozen":
        depth = first_read(decoder, network.read_layers) if through_head else None
        return cls(decoder, network.basis, network.taps, depth)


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


@jax.jit
def _features(frozen: Frozen, rows: Rows) -> Float[Array, "R T C+D"]:
    """The context codes, and then the residual stream."""
    taps = len(frozen.taps)
    layers = frozen.taps if frozen.depth is None else (*frozen.taps, frozen.depth)
    hidden = frozen.decoder.taps(rows.ids, rows.segments > 0, layers, segments=rows.segments)
    context = frozen.basis.context_codes(hidden[:, :, :taps])
    residual = hidden[:, :, taps:].reshape(*rows.ids.shape, -1)
    return jnp.concatenate([context, residual], axis=-1).astype(jnp.bfloat16)


def with_features(
    frozen: Frozen, batch: Batch, compute: Callable[..., Data] | None = None
) -> Batch:
    """`batch` with its features, computed here if it has none."""
    if batch.chunk_context is not None:
        return batch
    compute = compute or jax.vmap(_features, (None, 0))
    chunks = compute(dataclasses.replace(frozen, depth=None), batch.example.chunks)
    prompts, width = compute(frozen, batch.example.prompts), chunks.shape[-1]
    return Batch(batch.example, chunks, prompts[..., :width], prompts[..., width:], batch.teacher)


def loader(
    backbone: Backbone, frozen: Frozen, folder: Path | None, teacher: Teacher | None = None
) -> Callable[[Example], Batch]:
    """Gives an example its features, cached in `folder`. Without one, they are left to the step."""
    view = caching.origin(backbone) | {"taps": frozen.taps} if folder else {}
    name = digest(storage.named_arrays(frozen.basis.context), view)

    def cached(folder: Path, frozen: Frozen, rows: Rows) -> Float[np.ndarray, "R T C+D"]:
        compute = functools.partial(_in_blocks, frozen, rows)
        return caching.cached(folder, f"{name} {frozen.depth} {rows.ids.shape}", rows, compute)

    def load(example: Example) -> Batch:
        batch = Batch(example, teacher=teacher and teacher.predict(example).expected_rows)
        return with_features(frozen, batch, functools.partial(cached, folder)) if folder else batch

    return load


def _in_blocks(frozen: Frozen, rows: Rows) -> Float[np.ndarray, "R T C+D"]:
    """So that one shape is compiled, and the empty rows, which come last, cost nothing."""
    count, used = len(rows.ids), max(int(rows.segments.any(axis=1).sum()), 1)
    padded = np.pad(np.stack(rows), [(0, 0), (0, -count % _ROWS), (0, 0)])
    blocks = (Rows(*padded[:, at : at + _ROWS]) for at in range(0, used, _ROWS))
    computed = np.concatenate([_features(frozen, block) for block in blocks])
    return np.pad(computed[:used], [(0, count - used), (0, 0), (0, 0)])
