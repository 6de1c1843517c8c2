"""From the tokens of questions to replies, through a few compiled shapes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxmem import ops
from jaxmem.backbone import Backbone, Completion
from jaxmem.backbone.batching import bucket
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

    def decode(states: list[Any], prompts: Sequence[list[int]]) -> list[Completion]:
        count, length = len(prompts), bucket(max(map(len, prompts)), 32)
        rows = [min(row, count - 1) for row in range(min(n for n in _BATCHES if n >= count))]
        ids = np.array([[-1] * (length - len(prompts[row])) + prompts[row] for row in rows])
        shared = all(state is states[0] for state in states)  # Then a step searches it once.
        generated = reading.decode(
            backbone.decoder,
            network,
            rule,
            states[:1] if shared else [states[row] for row in rows],
            *backbone.placement.split((ids.clip(min=0), ids >= 0)),
            allowance,
            max_tokens=bucket(allowance, 32),
            end_ids=backbone.end_ids,
            vocab_size=backbone.tokenizer.size,
        )
        completions = []
        for tokens, size, ended in zip(*jax.device_get(generated), strict=True):
            said = backbone.tokenizer.decode(tokens[:size])
            completions.append(Completion(said.split(HOP)[-1].strip(), int(size), not ended))
        return completions[:count]

    return [
        completion
        for at in range(0, len(prompts), _BATCH)
        for completion in decode(list(states[at : at + _BATCH]), prompts[at : at + _BATCH])
    ]
