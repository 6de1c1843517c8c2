"""From the tokens of questions to replies and their likelihoods, through a few compiled shapes."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem import ops
from jaxmem.backbone import Backbone, Completion
from jaxmem.backbone.batching import bucket
from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.associative import reading
from jaxmem.memory.associative.layout import HOP
from jaxmem.memory.associative.network import Network

_BATCHES = (1, 8, 32)  # Each size is compiled apart, which takes longer than some padding does.
_BATCH = _BATCHES[-1]


def answer(
    backbone: Backbone,
    network: Network,
    rule: ops.Rule,
    states: Sequence[Any],
    prompts: Sequence[list[int]],
    allowance: int,
) -> list[Completion]:
    """A reply of at most `allowance` tokens to each prompt, from its own state."""
    completions = []
    for _, count, given in _batches(backbone, states, prompts):
        generated = reading.decode(
            backbone.decoder,
            network,
            rule,
            *given,
            allowance,
            max_tokens=bucket(allowance, 32),
            end_ids=backbone.end_ids,
            vocab_size=backbone.tokenizer.size,
        )
        for tokens, size, ended in zip(
            *(x[:count] for x in jax.device_get(generated)), strict=True
        ):
            said = backbone.tokenizer.decode(tokens[:size])
            completions.append(Completion(said.split(HOP)[-1].strip(), int(size), not ended))
    return completions


def log_likelihoods(
    backbone: Backbone,
    network: Network,
    rule: ops.Rule,
    states: Sequence[Any],
    prompts: Sequence[list[int]],
    answers: Sequence[list[int]],
) -> list[float]:
    """The mean over the tokens of each answer, after its prompt and from its own state."""
    texts = [prompt + said[:-1] for prompt, said in zip(prompts, answers, strict=True)]
    scores: list[float] = []
    for rows, count, given in _batches(backbone, states, texts):
        targets = backbone.placement.split(_padded([answers[row] for row in rows], 8))
        scores += jax.device_get(_score(backbone.decoder, network, rule, *given, targets))[
            :count
        ].tolist()
    return scores


def _batches(
    backbone: Backbone, states: Sequence[Any], texts: Sequence[list[int]]
) -> Iterator[tuple[list[int], int, tuple[list[Any], Any, Any]]]:
    """Which text each row has, how many rows are real, and their states, ids and mask."""
    for start in range(0, len(texts), _BATCH):
        count = min(len(texts) - start, _BATCH)
        size = min(size for size in _BATCHES if size >= count)
        rows = [start + min(row, count - 1) for row in range(size)]
        ids, own = _padded([texts[row] for row in rows], 32), [states[row] for row in rows]
        shared = all(state is own[0] for state in own)  # Then a step searches it once.
        inputs = backbone.placement.split((ids.clip(min=0), ids >= 0))
        yield rows, count, (own[:1] if shared else own, *inputs)


def _padded(rows: Sequence[list[int]], least: int) -> Int[np.ndarray, "B T"]:
    """With -1 on the left."""
    length = bucket(max(map(len, rows)), least)
    return np.array([[-1] * (length - len(row)) + row for row in rows])


@functools.partial(jax.jit, static_argnames="rule")
def _score(
    decoder: Decoder,
    network: Network,
    rule: ops.Rule,
    states: list[Any],
    ids: Int[Array, "B T"],
    mask: Bool[Array, "B T"],
    targets: Int[Array, "B W"],
) -> Float[Array, " B"]:
    def column(pair: tuple[Float[Array, "B D"], Int[Array, " B"]]) -> Float[Array, " B"]:
        logits, wanted = decoder.head(pair[0]).astype(jnp.float32), pair[1]
        return jax.nn.log_softmax(logits)[jnp.arange(len(wanted)), wanted]

    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
    hidden = reading.forward(decoder, network, rule, stacked, ids, mask)[0][:, -targets.shape[1] :]
    # One column of logits at a time, since a long answer's would not fit.
    values = jax.lax.map(column, (hidden.swapaxes(0, 1), targets.T))
    return values.mean(axis=0, where=targets.T >= 0)
