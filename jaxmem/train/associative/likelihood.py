"""Log-likelihoods under the frozen head, which is most of the cost of a training step."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.ops.kernels.cpu import decoding
from jaxmem.ops.platforms import by_platform

# Each block reads the whole head, so large ones are faster; but a last block is paid for whole.
_CPU_BLOCKS = (128, 32)
ACCELERATOR_BLOCK = 2048


class Scored(NamedTuple):
    log_likelihood: Float[Array, " *B"]
    is_likeliest: Bool[Array, " *B"]  # Whether greedy decoding would give it.


def score_answers(
    head: Float[Array, "vocab D"],
    *answers: tuple[Float[Array, "... W D"], Int[Array, "... W"]],
    most: int | None = None,
) -> list[Scored]:
    """For each pair of hidden states and targets, the mean log-likelihood of each answer.

    A target of -1 is padding. Only one block of logits exists at a time, and the head gets no
    gradient. Call this outside `vmap`, so that all rows share their blocks.

    Args:
        most: No more targets than this are real. An accelerator scores so many, whatever their
            number, where a CPU loops until they are done.
    """
    vectors = jnp.concatenate([jax.lax.collapse(hidden, 0, -1) for hidden, _ in answers])
    wanted = jnp.concatenate([targets.ravel() for _, targets in answers])
    tokens = _scored(min(most or len(wanted), len(wanted)), vectors, head, wanted)
    cuts = np.cumsum([targets.size for _, targets in answers[:-1]], dtype=int)
    return [
        Scored(_over_answer(values.reshape(x.shape), x), best.reshape(x.shape).all(-1))
        for (_, x), values, best in zip(answers, *(jnp.split(x, cuts) for x in tokens), strict=True)
    ]


def mean_shift(
    hidden: Float[Array, "*B W D"],
    head: Float[Array, "vocab D"],
    targets: Int[Array, "*B W"],
    expected_rows: Float[Array, "*B W D"],
) -> Float[Array, " *B"]:
    """What the score gains if each target gives way to a distribution p over the vocabulary.

    Logits are linear in the head's rows, so `expected_rows = p @ head` says all there is about p.
    """
    rows = expected_rows.astype(jnp.float32) - decoding.rows(head, targets)
    return _over_answer(jnp.sum(hidden * rows, axis=-1), targets)


def _over_answer(values: Float[Array, "*B W"], targets: Int[Array, "*B W"]) -> Float[Array, " *B"]:
    scored = targets >= 0
    return jnp.where(scored, values, 0).sum(axis=-1) / jnp.maximum(scored.sum(axis=-1), 1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _scored(most: int, vectors: Array, head: Array, wanted: Array) -> Scored:
    return _forward(most, vectors, head, wanted)[0]


def _forward(
    most: int, vectors: Float[Array, "N D"], head: Float[Array, "vocab D"], wanted: Int[Array, " N"]
) -> tuple[Scored, Float[Array, "N D"]]:
    """The log-likelihoods and, since the logits are at hand, their gradients."""
    count, blocks = len(wanted), -(-most // ACCELERATOR_BLOCK)
    spare = max(blocks, *_CPU_BLOCKS)
    (order,) = jnp.nonzero(wanted >= 0, size=most + spare, fill_value=count)

    def add(size: int, totals: tuple[Array, ...]) -> tuple[Array, ...]:
        done, values, slopes = totals
        rows = jax.lax.dynamic_slice_in_dim(order, done, size)
        block, chosen = vectors[rows].astype(head.dtype), decoding.rows(head, wanted[rows])
        # With the head on the left, neither product needs a transposed copy of it.
        logits = jnp.einsum("vd,bd->vb", head, block, preferred_element_type=jnp.float32)
        peak = logits.max(axis=0)
        weights = jnp.exp(logits - peak[None, :])
        total = weights.sum(axis=0)
        expected = jnp.matmul(
            weights.T.astype(head.dtype), head, preferred_element_type=jnp.float32
        )
        gap = logits[wanted[rows], jnp.arange(size)] - peak
        slope = chosen - expected / total[:, None]
        values = values.at[rows].set(jnp.stack([gap - jnp.log(total), gap], 1), mode="drop")
        return done + size, values, slopes.at[rows].set(slope, mode="drop")

    def more_than(least: int, totals: tuple[Array, ...]) -> Array:
        return jnp.sum(wanted >= 0) - totals[0] > least

    def until_done(totals: tuple[Array, ...]) -> tuple[Array, ...]:
        large, small = _CPU_BLOCKS
        for size, least in [(large, large // 2)] * (large <= count) + [(small, 0)]:
            more = functools.partial(more_than, least)
            totals = jax.lax.while_loop(more, functools.partial(add, size), totals)
        return totals

    def in_fixed_blocks(totals: tuple[Array, ...]) -> tuple[Array, ...]:
        return jax.lax.fori_loop(0, blocks, lambda _, x: add(-(-most // blocks), x), totals)

    empty = (jnp.int32(0), jnp.zeros((count, 2)), jnp.zeros(vectors.shape))
    _, values, slopes = by_platform(empty, cpu=until_done, accelerator=in_fixed_blocks)
    return Scored(values[:, 0], values[:, 1] >= 0), slopes


def _backward(most: int, slopes: Array, cotangent: Scored) -> tuple[Array, None, None]:
    return cotangent.log_likelihood[:, None] * slopes, None, None


_scored.defvjp(_forward, _backward)
