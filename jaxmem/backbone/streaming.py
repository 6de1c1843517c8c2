"""Greedy decoding a token at a time, for text that is shown as it comes."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxmem.backbone.batching import bucket, empty_cache
from jaxmem.backbone.cache import Cache
from jaxmem.backbone.decoder import Decoder
from jaxmem.sharding import Placement

# A conversation's prompts differ in length, and nearly all share one block and one cache shape.
_BLOCK, _FEWEST_SLOTS = 128, 1024
_PART_OF_A_CHARACTER = "\ufffd"


def greedy_ids(
    decoder: Decoder,
    placement: Placement,
    prompt: Int[np.ndarray, " T"],
    *,
    max_tokens: int,
    end_ids: Sequence[int],
    vocab_size: int,
) -> Iterator[int]:
    """The ids that follow `prompt`, without the end token. Each is computed when it is wanted."""
    padding = (-len(prompt) % _BLOCK, 0)
    ids = np.pad(prompt, padding).reshape(-1, 1, _BLOCK)
    mask = np.pad(np.ones(len(prompt), bool), padding).reshape(ids.shape)
    cache = empty_cache(decoder, 1, bucket(ids.size + max_tokens, _FEWEST_SLOTS))
    for _ in range(max_tokens):
        for block in zip(ids, mask, strict=True):
            likeliest, cache = _advance(decoder, cache, *placement.split(block), vocab_size)
        if (token := int(likeliest)) in end_ids:
            return
        yield token
        ids, mask = np.full((1, 1, 1), token, np.int32), np.ones((1, 1, 1), bool)


def whole_characters(ids: Iterable[int], decode: Callable[[list[int]], str]) -> Iterator[str]:
    """The text of `ids` in pieces. A character waits for its last byte, or is dropped without."""
    seen, given = [], 0
    for token in ids:
        seen.append(token)
        # From the start, since a token alone may decode without its leading space.
        text = decode(seen).rstrip(_PART_OF_A_CHARACTER)
        if len(text) > given:
            yield text[given:]
            given = len(text)


@functools.partial(jax.jit, donate_argnames="cache", static_argnames="vocab_size")
def _advance(
    decoder: Decoder,
    cache: Cache,
    ids: Int[Array, "1 T"],
    mask: Bool[Array, "1 T"],
    vocab_size: int,
) -> tuple[Int[Array, ""], Cache]:
    hidden, after = decoder.run(decoder.embed(ids), mask, cache=cache)
    assert after is not None
    logits = decoder.head(decoder.final_norm(hidden[:, -1]))
    return jnp.argmax(logits[0, :vocab_size]), after
