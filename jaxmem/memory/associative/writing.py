"""The write path: a batch of chunks through the frozen layers at once, then one scan."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxmem import ops
from jaxmem.backbone.batching import bucket
from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.associative.layout import Packer
from jaxmem.memory.associative.network import Network
from jaxmem.ops.platforms import takes_cpu_forms
from jaxmem.ops.rule import jit_for_rule
from jaxmem.sharding import Placement

_CPU_ROWS, _ACCELERATOR_ROWS, _CHUNKS_A_ROW = 8, 64, 8
_SCAN_LENGTHS = (1, 4, 16, *range(64, 513, 64))  # Each is compiled apart.
_SHORTEST = 32


class ChunkBatch(NamedTuple):
    ids: Int[np.ndarray, "R T"]
    segments: Int[np.ndarray, "R T"]
    places: Int[np.ndarray, "N C"]
    """Where each chunk's tokens lie in the flattened rows; -1 is padding."""


def write(
    decoder: Decoder,
    network: Network,
    rule: ops.Rule,
    state: Any,
    chunks: Iterable[list[int]],
    chunk_tokens: int,
    placement: Placement = Placement(),  # noqa: B008  (It is immutable.)
) -> Any:
    """The state after one update for each of `chunks`, none of them over `chunk_tokens` long."""
    for batch in batches(chunks, chunk_tokens):
        rows = placement.split((batch.ids, batch.segments))
        writes = encode(decoder, network, *rows, (_rows(), chunk_tokens))
        state = _update(rule, state, writes, places_for(rule, batch))
    return state


def places_for(rule: ops.Rule, batch: ChunkBatch) -> Int[np.ndarray, "N C"]:
    """These two rules ignore where chunks end, so an accelerator need not step through padding."""
    if takes_cpu_forms() or type(rule) not in (ops.Delta, ops.Ridge):
        return batch.places
    tokens = batch.places[batch.places >= 0]
    return np.pad(tokens, (0, batch.ids.size - len(tokens)), constant_values=-1).reshape(
        batch.ids.shape
    )


def by_chunk(writes: ops.Writes, places: Int[Array, "N C"]) -> ops.Writes:
    """Unpacks the writes of rows, `[R, T, ...]`, into those of chunks, `[N, C, ...]`."""

    def take(rows: Array) -> Array:
        # Padding is zero throughout, which lets the kernel skip it in both passes.
        flat = jax.lax.collapse(rows, 0, 2)
        return flat.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    return jax.tree.map(take, writes)


@functools.partial(jax.jit, static_argnames="shape")
def encode(
    decoder: Decoder,
    network: Network,
    ids: Int[Array, "R T"],
    segments: Int[Array, "R T"],
    shape: tuple[int, int],
) -> ops.Writes:
    """The writes of rows, padded to a full batch's `shape` so that every batch can share a scan."""
    writes = jax.vmap(network.learned.encoder.writes)(network.features(decoder, ids, segments))[0]
    missing = [(0, shape[0] - ids.shape[0]), (0, shape[1] - ids.shape[1])]
    return jax.tree.map(lambda x: jnp.pad(x, missing + [(0, 0)] * (x.ndim - 2)), writes)


@jit_for_rule
def _update(rule: ops.Rule, state: Any, writes: ops.Writes, places: Int[Array, "N C"]) -> Any:
    return ops.scan_writes(rule, state, by_chunk(writes, places))


def batches(chunks: Iterable[list[int]], length: int) -> Iterator[ChunkBatch]:
    packer, most = Packer(_rows(), length), _rows() * _CHUNKS_A_ROW
    spans: list[range] = []
    for ids in chunks:
        while len(spans) == most or (start := packer.add(ids)) is None:
            yield _trimmed(packer, spans)
            packer, spans = Packer(_rows(), length), []
        spans.append(range(start, start + len(ids)))
    if spans:
        yield _trimmed(packer, spans)


def _rows() -> int:
    """An accelerator wants few, large calls; a CPU would only pay for their padding."""
    return _CPU_ROWS if takes_cpu_forms() else _ACCELERATOR_ROWS


def _trimmed(packer: Packer, spans: list[range]) -> ChunkBatch:
    length = packer.ids.shape[1]
    longest = min(bucket(max(map(len, spans)), _SHORTEST), length)
    steps = min(steps for steps in _SCAN_LENGTHS if steps >= len(spans))
    places = np.full((steps, longest), -1, np.int32)
    for row, span in zip(places, spans, strict=False):
        row[: len(span)] = span
    used = np.s_[: bucket(packer.rows_used), : longest if len(spans) == 1 else length]
    return ChunkBatch(packer.ids[used], packer.segments[used], places)
