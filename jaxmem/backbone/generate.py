"""Greedy decoding as one compiled loop."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Carry = TypeVar("Carry")


class Generated(NamedTuple):
    tokens: Int[Array, "B N"]  # Zero from each row's length on.
    lengths: Int[Array, " B"]  # The end token is not counted.
    ended: Bool[Array, " B"]  # False where the allowance ran out first.


def greedy_loop(
    step: Callable[[Carry, Int[Array, " B"]], tuple[Carry, Float[Array, "B V"]]],
    carry: Carry,
    logits: Float[Array, "B V"],
    *,
    max_tokens: int,
    end_ids: Sequence[int] | Int[Array, " E"],
    vocab_size: int | None = None,
    allowance: int | Int[Array, ""] | None = None,
    active: Bool[Array, " B"] | None = None,
) -> tuple[Generated, Carry]:
    """Picks the likeliest token until every row has ended. Usable inside `jax.jit`.

    Args:
        step: takes the carry and each row's last token; gives the new carry and the next logits.
            It runs at most `max_tokens - 1` times.
        carry: the state of `step`, such as a cache.
        logits: those of the first token.
        max_tokens: the static width of the result.
        end_ids: the tokens that end a row.
        vocab_size: ids from here on are never picked, being embedding rows without a token.
        allowance: a limit below `max_tokens` that may be traced. An end token counts against it.
        active: false for rows that only pad the batch, which then do not prolong the loop.
    """
    batch = logits.shape[0]
    ends = jnp.asarray(end_ids, jnp.int32)
    limit = max_tokens if allowance is None else jnp.minimum(allowance, max_tokens)

    def pick(logits: Array, count: Array, so_far: Generated) -> tuple[Array, Generated]:
        token = jnp.argmax(logits[:, :vocab_size], axis=-1).astype(jnp.int32)
        ended = so_far.ended | (token[:, None] == ends[None, :]).any(axis=1)
        tokens = so_far.tokens.at[:, count].set(jnp.where(ended, 0, token))
        return token, Generated(tokens, jnp.where(ended, so_far.lengths, count + 1), ended)

    def unfinished(loop: tuple[Carry, Array, Array, Generated]) -> Array:
        _, count, _, so_far = loop
        return (count < limit) & ~so_far.ended.all()

    def advance(
        loop: tuple[Carry, Array, Array, Generated],
    ) -> tuple[Carry, Array, Array, Generated]:
        carry, count, token, so_far = loop
        carry, logits = step(carry, token)
        return carry, count + 1, *pick(logits, count, so_far)

    nothing = Generated(
        jnp.zeros((batch, max_tokens), jnp.int32),
        jnp.zeros(batch, jnp.int32),
        jnp.zeros(batch, bool) if active is None else ~active,
    )
    first = (carry, jnp.int32(1), *pick(logits, jnp.int32(0), nothing))
    carry, *_, generated = jax.lax.while_loop(unfinished, advance, first)
    return generated, carry
