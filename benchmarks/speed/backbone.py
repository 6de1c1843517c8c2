"""Prefill and greedy decoding beside transformers."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from benchmarks.speed.bench import Bench, continued, layer_parameters
from benchmarks.speed.harness import Work, agree
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.shapes import parameter_count

PROMPT, NEW_TOKENS = 16, 32


def works(bench: Bench) -> Iterator[Work]:
    for batch, length in ((16, 64), (1, 1024)):
        yield _prefill(bench, _ids(bench, batch, bench.scaled(length, 8)))
    for batch in (1, 16):
        yield _decode(bench, _ids(bench, batch, PROMPT))


def _ids(bench: Bench, batch: int, length: int) -> Int[np.ndarray, "B T"]:
    return np.resize(bench.backbone.tokenizer.encode(bench.text(batch * length)), (batch, length))


def _prefill(bench: Bench, ids: Int[np.ndarray, "B T"]) -> Work:
    shape = bench.backbone.config
    rivals = {"jaxmem": lambda: _hidden(bench.backbone.decoder, ids)}
    if peer := bench.peer:
        tensor = bench.torch.tensor(ids)
        rivals["transformers"] = lambda: bench.done(peer.model(tensor, use_cache=False)[0])

    def same(outputs: Mapping[str, Any]) -> float:
        return agree(*([x] for x in outputs.values()), 10 * bench.tolerance)

    return Work(
        f"Prefill, {ids.shape}",
        rivals,
        {"transformers": 1.1},
        count=ids.size,
        unit="tokens",
        flops=2.0 * layer_parameters(shape) * shape.num_layers * ids.size,
        difference=same if peer else None,
    )


def _decode(bench: Bench, ids: Int[np.ndarray, "B T"]) -> Work:
    backbone = bench.backbone
    rivals = {"jaxmem": functools.partial(_generate, bench, ids)}
    if peer := bench.peer:
        tensor = bench.torch.tensor(ids)
        options = {
            "attention_mask": bench.torch.ones_like(tensor),
            "max_new_tokens": NEW_TOKENS,
            "do_sample": False,
            "repetition_penalty": 1.0,
            "eos_token_id": [],
            "pad_token_id": 0,
            "suppress_tokens": [*range(backbone.tokenizer.size, backbone.config.vocab_size)]
            or None,
        }
        rivals["transformers"] = lambda: [
            backbone.tokenizer.decode(row)
            for row in peer.generate(tensor, **options)[:, PROMPT:].tolist()
        ]

    def same(outputs: Mapping[str, Any]) -> float:
        if outputs["jaxmem"] != outputs["transformers"]:
            raise SystemExit("the generated texts differ")
        return 0.0

    # In bfloat16, rounding soon picks another token.
    checked = same if peer and bench.dtype == "float32" else None
    name = f"Greedy decoding, batch {len(ids)}"
    return Work(name, rivals, {"transformers": 1.3}, difference=checked, **_cost(bench, len(ids)))


def _generate(bench: Bench, ids: Int[np.ndarray, "B T"]) -> list[str]:
    return [
        bench.backbone.tokenizer.decode(row) for row in continued(bench.backbone, ids, NEW_TOKENS)
    ]


def _cost(bench: Bench, batch: int) -> dict[str, Any]:
    weights = parameter_count(bench.backbone.config)
    return {
        "count": batch * NEW_TOKENS,
        "unit": "tokens",
        "flops": 2.0 * weights * batch * NEW_TOKENS,
        "bytes_read": float(weights * bench.backbone.decoder.dtype.itemsize * NEW_TOKENS),
    }


@jax.jit
def _hidden(decoder: Decoder, ids: Int[Array, "B T"]) -> Float[Array, "B T D"]:
    return decoder.final_norm(decoder.run(decoder.embed(ids), ids >= 0)[0])
