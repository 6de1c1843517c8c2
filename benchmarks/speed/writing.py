"""Writing into a full associative state, beside what transformers pays to read the same text."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from benchmarks.speed.bench import Bench, layer_parameters
from benchmarks.speed.harness import Work, agree

TOKENS, CHUNK = 4000, 64


def works(bench: Bench) -> Iterator[Work]:
    memory, text = bench.memory, bench.text(bench.scaled(TOKENS, 2 * CHUNK))
    ids, depth = np.array([bench.backbone.tokenizer.encode(text)]), memory.config.taps[-1]
    full, filler = memory.empty(), text.swapcase()
    while memory.occupancy(full) < bench.scale:
        full, filler = memory.write(full, filler), filler[::-1]
    rivals = {"jaxmem": lambda: memory.write(full, text)}
    if peer := bench.peer:
        chunks = bench.torch.tensor(ids).split(CHUNK, dim=1)
        rivals["transformers"] = lambda: bench.done(
            [peer.model(chunk, use_cache=False)[0] for chunk in chunks]
        )

    def same_features(_: Mapping[str, Any]) -> float:
        """A state has no counterpart in the peer, but the features that are written have."""
        theirs = peer.model(chunks[0], output_hidden_states=True).hidden_states[depth - 1]
        ours = bench.backbone.decoder.taps(ids[:, :CHUNK], ids[:, :CHUNK] >= 0, [depth - 1])
        return agree([ours[:, :, 0]], [theirs], bench.tolerance)

    yield Work(
        f"Writing {ids.size:,} tokens",
        rivals,
        {"transformers": 6},
        count=ids.size,
        unit="tokens",
        flops=2.0 * layer_parameters(bench.backbone.config) * depth * ids.size,
        difference=same_features if peer else None,
    )
