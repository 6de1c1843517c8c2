"""Writes streams into states, and runs each probe against the state of its own time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmem import ops
from jaxmem.memory.associative.basis import Features
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.associative.encoder import Factors, Queries
from jaxmem.memory.associative.network import Learned
from jaxmem.memory.associative.reading import consult, steer
from jaxmem.memory.associative.writing import by_chunk
from jaxmem.ops.rule import scan_states, with_params
from jaxmem.train.associative.eviction import with_gate_gradient
from jaxmem.train.associative.examples.arrays import Rows
from jaxmem.train.associative.features import Batch, Frozen
from jaxmem.train.history import History, history

_ROWS = 32

Encoded = tuple[ops.Writes, Factors, Queries]


class Responses(NamedTuple):
    hidden: Float[Array, "*S F W D"]  # The input of the head.
    moves: Float[Array, "*S F W 5"]


Responder = Callable[[Int[Array, "S F W"], Int[Array, "S F"]], Responses]
"""Runs probes, given by their places, against each stream's state after so many updates."""


@functools.partial(jax.vmap, in_axes=(None, None, 0, None, 0))
def encode(
    learned: Learned, frozen: Frozen, stream: Batch, dropout: float, key: PRNGKeyArray
) -> Encoded:
    """The writes of each stream's chunks, with their factors, and the queries of its probes."""

    def features(rows: Rows, context: Float[Array, "R T C"], key: PRNGKeyArray) -> Features:
        kept = jax.random.bernoulli(key, 1 - dropout, (len(context), 1, context.shape[-1]))
        context = context.astype(jnp.float32) * kept / (1 - dropout)
        return frozen.basis.features(frozen.decoder.embed(rows.ids), context, rows.segments)

    chunk_key, prompt_key = jax.random.split(key)
    chunks = features(stream.example.chunks, stream.chunk_context, chunk_key)
    prompts = features(stream.example.prompts, stream.prompt_context, prompt_key)
    return *_by_row(learned.encoder.writes, chunks), _by_row(learned.encoder.queries, prompts)[0]


def _by_row(function: Callable[[Features], Any], rows: Features) -> Any:
    """Many rows go in groups that the backward pass recomputes, or they would fill the memory."""
    if (count := len(jax.tree.leaves(rows)[0])) <= 2 * _ROWS:
        return jax.vmap(function)(rows)
    groups = jnp.arange(count + -count % _ROWS).clip(max=count - 1).reshape(-1, _ROWS)
    found = jax.lax.map(jax.checkpoint(jax.vmap(function)), jax.tree.map(lambda x: x[groups], rows))
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], found)


def responder(
    learned: Learned,
    frozen: Frozen,
    memory: AssociativeConfig,
    rule: ops.Rule,
    batch: Batch,
    encoded: Encoded,
    times: Int[Array, "S K"],
    span: int = 0,
) -> Responder:
    """For probes at `times` only."""
    rule = with_params(rule, learned.rule_params)

    def respond(
        written: History,
        writes: ops.Writes,
        chunks: Int[Array, "N T"],
        queries: Queries,
        residual: Float[Array, "R*T D"],
        places: Int[Array, "F W"],
        times: Int[Array, " F"],
    ) -> Responses:
        states = jax.vmap(written.at)(times)
        windows = jax.tree.map(lambda flat: flat[places], queries)
        recall = jax.vmap(rule.read)(states, windows.vectors)
        if isinstance(rule, ops.Slots) and rule.size < len(writes.gates):
            unborn, numbers = jnp.full(len(writes.gates), len(chunks)), jnp.indices(chunks.shape)[0]
            born = unborn.at[chunks].set(numbers, mode="drop", wrap_negative_indices=False)
            recall = jax.vmap(functools.partial(with_gate_gradient, rule), (0, 0, None, 0))(
                recall, windows.vectors, writes, born < times[:, None]
            )
            # Lost answers, and a small table's few chance matches, would teach it to guess.
            windows = jax.lax.stop_gradient(windows)
        intent, _ = jax.vmap(functools.partial(consult, learned.readout))(recall, windows)
        decoder, residual = frozen.decoder, residual[places].astype(frozen.decoder.dtype)
        hidden, _ = steer(
            decoder, learned.readout, memory.read_layers, intent, residual, places >= 0
        )
        return Responses(hidden, intent.moves)

    def write(writes: ops.Writes, places: Int[Array, "N T"], times: Int[Array, " K"]) -> History:
        scan = functools.partial(scan_states, rule)
        return history(scan, rule.init(), by_chunk(writes, places), times, span)

    writes, _, queries = encoded
    written = jax.vmap(write)(writes, batch.example.places, times)
    writes, *probes = jax.tree.map(join_rows, (writes, queries, batch.prompt_residual))
    return functools.partial(jax.vmap(respond), written, writes, batch.example.places, *probes)


def join_rows(rows: Float[Array, "S R T ..."]) -> Float[Array, "S R*T ..."]:
    return jax.lax.collapse(rows, 1, 3)
