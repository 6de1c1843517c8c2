"""Writing text into a memory, beside what transformers pays to read it, and where the time goes."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from benchmarks.speed.bench import Bench, layer_parameters
from benchmarks.speed.harness import Work, agree
from jaxmem import ops
from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.associative import writing
from jaxmem.memory.associative.layout import Layout

TOKENS, CHUNK, BATCH = 8000, 64, 16


def works(bench: Bench) -> Iterator[Work]:
    memory, text = bench.memory, bench.text(bench.scaled(TOKENS, 2 * CHUNK))
    ids, depth = np.array(bench.backbone.tokenizer.encode(text)), memory.config.taps[-1]
    full = _full(bench)
    rivals = {"jaxmem": lambda: memory.write(full, text)}
    if peer := bench.peer:
        tensor = bench.torch.tensor(ids[None])
        rivals |= {
            "transformers, a chunk at a time": lambda: bench.done(
                [peer.model(chunk, use_cache=False)[0] for chunk in tensor.split(CHUNK, dim=1)]
            ),
            "transformers, one prefill": lambda: bench.done(peer.model(tensor, use_cache=True)[0]),
        }

    def same_features(_: Mapping[str, Any]) -> float:
        """A state has no counterpart in the peer, but the features that are written have."""
        theirs = peer.model(tensor[:, :CHUNK], output_hidden_states=True).hidden_states
        ours = _hidden(bench.backbone.decoder, ids[None, :CHUNK], depth - 1)
        return agree([ours], [theirs[depth - 1]], bench.tolerance)

    yield Work(
        f"Writing {len(ids):,} tokens into a full state",
        rivals,
        dict(zip(list(rivals)[1:], (4, 5), strict=False)),
        count=len(ids),
        unit="tokens",
        flops=2.0 * layer_parameters(bench.backbone.config) * depth * len(ids),
        difference=same_features if peer else None,
    )
    yield _breakdown(bench, ids)
    yield _updates_alone(bench, text, full)


def _full(bench: Bench) -> Any:
    memory, state = bench.memory, bench.memory.empty()
    text = bench.text(bench.scaled(TOKENS, 2 * CHUNK)).swapcase()
    while memory.occupancy(state) < bench.scale:
        state, text = memory.write(state, text), text[::-1]
    return state


def _breakdown(bench: Bench, ids: Int[np.ndarray, " T"]) -> Work:
    chunks, decoder = np.resize(ids, (2 * BATCH, CHUNK)), bench.backbone.decoder
    depth = bench.memory.config.taps[-1]

    def read(layers: int, rows: int) -> list[Array]:
        return [_hidden(decoder, x, layers) for x in chunks.reshape(-1, rows, CHUNK)]

    def same(outputs: Mapping[str, Any]) -> float:
        batched, single, _ = map(np.concatenate, outputs.values())
        return agree([batched], [single], bench.tolerance)

    rivals = {
        f"{depth} layers, batched": functools.partial(read, depth, BATCH),
        f"{depth} layers, a chunk at a time": functools.partial(read, depth, 1),
        "all layers, a chunk at a time": functools.partial(read, decoder.config.num_layers, 1),
    }
    flops = 2.0 * layer_parameters(decoder.config) * depth * chunks.size
    name = f"Our backbone on {chunks.size:,} tokens"
    return Work(name, rivals, count=chunks.size, unit="tokens", flops=flops, difference=same)


def _updates_alone(bench: Bench, text: str, state: Any) -> Work:
    memory, decoder = bench.memory, bench.backbone.decoder
    layout = Layout.of(bench.backbone)
    chunker = layout.chunker(bench.backbone.tokenizer, memory.chunk_tokens)
    chunks = [layout.chunk(update.ids) for update in chunker.sentences(text[: len(text) // 4])]
    batches = list(writing.batches(chunks, memory.chunk_tokens))
    features = jax.jit(type(memory.network).features)
    encode = functools.partial(writing.encode, decoder, memory.network)
    writes = [writing.by_chunk(encode(*rows, memory.chunk_tokens), at) for *rows, at in batches]
    rivals = {
        "state updates": lambda: functools.reduce(
            functools.partial(ops.scan_writes, memory.rule), writes, state
        ),
        "backbone features": lambda: [features(memory.network, decoder, *b[:2]) for b in batches],
    }
    name = f"The memory's own rule, full, over {len(chunks)} chunks"
    return Work(name, rivals, {"backbone features": 10}, count=len(chunks), unit="updates")


@functools.partial(jax.jit, static_argnums=2)
def _hidden(decoder: Decoder, ids: Int[Array, "B T"], layers: int) -> Float[Array, "B T D"]:
    return decoder.taps(ids, ids >= 0, [layers])[:, :, 0]
