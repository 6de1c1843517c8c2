"""Log-likelihoods under the frozen head, which is most of the cost of a training step."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.ops.kernels.cpu import decoding

# Each block reads the whole head, so large ones are faster; but a last block is paid for whole.
_CPU_BLOCKS, _ACCELERATOR_BLOCKS = (128, 32), (256,)


class Scored(NamedTuple):
    log_likelihood: Float[Array, " *B"]
    is_likeliest: Bool[Array, " *B"]  # Whether greedy decoding would give it.


def token_log_likelihood(
    hidden: Float[Array, "*B D"], head: Float[Array, "vocab D"], targets: Int[Array, " *B"]
) -> Float[Array, " *B"]:
    """`log_softmax(hidden @ head.T)[target]`, and 0 where the target is -1.

    Padding costs nothing, and only one block of logits exists at a time. The head is frozen: it
    gets no gradient. Call this outside `vmap`, so that all rows share their blocks.
    """
    return _scored(hidden, head, targets).log_likelihood


def mean_log_likelihood(
    hidden: Float[Array, "*B W D"], head: Float[Array, "vocab D"], targets: Int[Array, "*B W"]
) -> Float[Array, " *B"]:
    """The score of each sequence: its mean over the positions that have a target."""
    return _over_answer(token_log_likelihood(hidden, head, targets), targets)


def scored_together(
    hidden: tuple[Float[Array, "... W D"], ...],
    head: Float[Array, "vocab D"],
    targets: tuple[Int[Array, "... W"], ...],
) -> list[Scored]:
    """`mean_log_likelihood` of several sets of sequences, which then share their blocks."""
    vectors = jnp.concatenate([each.reshape(-1, each.shape[-1]) for each in hidden])
    tokens = _scored(vectors, head, jnp.concatenate([x.ravel() for x in targets]))
    cuts = np.cumsum([each.size for each in targets[:-1]])
    return [
        Scored(_over_answer(values.reshape(each.shape), each), best.reshape(each.shape).all(-1))
        for each, values, best in zip(targets, *(jnp.split(x, cuts) for x in tokens), strict=True)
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


@jax.custom_vjp
def _scored(hidden: Array, head: Array, targets: Array) -> Scored:
    return _forward(hidden, head, targets)[0]


def _forward(hidden: Array, head: Array, targets: Array) -> tuple[Scored, Array]:
    """The log-likelihoods and, since the logits are at hand, their gradients."""
    vectors, wanted = hidden.reshape(-1, hidden.shape[-1]), targets.ravel()
    count = len(wanted)
    *large, small = _CPU_BLOCKS if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCKS
    (order,) = jnp.nonzero(wanted >= 0, size=count + max([*large, small]), fill_value=count)

    def add_block(size: int, totals: tuple[Array, ...]) -> tuple[Array, ...]:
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

    totals: tuple[Array, ...] = (jnp.int32(0), jnp.zeros((count, 2)), jnp.zeros(vectors.shape))
    for size, least in [*((size, size // 2) for size in large if size <= count), (small, 0)]:
        more, add = functools.partial(more_than, least), functools.partial(add_block, size)
        totals = jax.lax.while_loop(more, add, totals)
    _, values, slopes = totals
    likelihoods, gaps = values.T.reshape(2, *targets.shape)
    return Scored(likelihoods, gaps >= 0), slopes.reshape(hidden.shape)


def _backward(slopes: Array, cotangent: Scored) -> tuple[Array, None, None]:
    return cotangent.log_likelihood[..., None] * slopes, None, None


_scored.defvjp(_forward, _backward)
