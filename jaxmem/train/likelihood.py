"""Log-likelihoods under the frozen head, which is most of the cost of a training step."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# A last block is paid for whole, and a CPU is already at full speed on a small one.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 32, 256


@jax.custom_vjp
def token_log_likelihood(
    hidden: Float[Array, "*B D"], head: Float[Array, "vocab D"], targets: Int[Array, " *B"]
) -> Float[Array, " *B"]:
    """`log_softmax(hidden @ head.T)[target]`, and 0 where the target is -1.

    Padding costs nothing, and only one block of logits exists at a time. The head is frozen: it
    gets no gradient. Call this outside `vmap`, so that all rows share their blocks.
    """
    return _forward(hidden, head, targets)[0]


def mean_log_likelihood(
    hidden: Float[Array, "*B W D"], head: Float[Array, "vocab D"], targets: Int[Array, "*B W"]
) -> Float[Array, " *B"]:
    """The score of each sequence: its mean over the positions that have a target."""
    return _over_answer(token_log_likelihood(hidden, head, targets), targets)


def mean_shift(
    hidden: Float[Array, "*B W D"],
    head: Float[Array, "vocab D"],
    targets: Int[Array, "*B W"],
    expected_rows: Float[Array, "*B W D"],
) -> Float[Array, " *B"]:
    """What the score gains if each target gives way to a distribution p over the vocabulary.

    Logits are linear in the head's rows, so `expected_rows = p @ head` says all there is about p.
    """
    rows = expected_rows.astype(jnp.float32) - head[targets]
    return _over_answer(jnp.sum(hidden * rows, axis=-1), targets)


def _over_answer(values: Float[Array, "*B W"], targets: Int[Array, "*B W"]) -> Float[Array, " *B"]:
    scored = targets >= 0
    return jnp.where(scored, values, 0).sum(axis=-1) / jnp.maximum(scored.sum(axis=-1), 1)


def _forward(hidden: Array, head: Array, targets: Array) -> tuple[Array, Array]:
    """The log-likelihoods and, since the logits are at hand, their gradients."""
    vectors, wanted = hidden.reshape(-1, hidden.shape[-1]), targets.ravel()
    count = len(wanted)
    size = _CPU_BLOCK if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK
    (order,) = jnp.nonzero(wanted >= 0, size=count + -count % size, fill_value=count)

    def add_block(index: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = jax.lax.dynamic_slice_in_dim(order, index * size, size)
        block, chosen = vectors[rows].astype(head.dtype), head[wanted[rows]]
        # With the head on the left, neither product needs a transposed copy of it.
        logits = jnp.einsum("vd,bd->vb", head, block, preferred_element_type=jnp.float32)
        peak = logits.max(axis=0)
        weights = jnp.exp(logits - peak[None, :])
        total = weights.sum(axis=0)
        expected = jnp.matmul(
            weights.T.astype(head.dtype), head, preferred_element_type=jnp.float32
        )
        value = logits[wanted[rows], jnp.arange(size)] - peak - jnp.log(total)
        slope = chosen - expected / total[:, None]
        return totals[0].at[rows].set(value, mode="drop"), totals[1].at[rows].set(
            slope, mode="drop"
        )

    blocks = -(-jnp.sum(wanted >= 0) // size)
    empty = (jnp.zeros(count), jnp.zeros(vectors.shape))
    values, slopes = jax.lax.fori_loop(0, blocks, add_block, empty)
    return values.reshape(targets.shape), slopes.reshape(hidden.shape)


def _backward(slopes: Array, cotangent: Array) -> tuple[Array, None, None]:
    return cotangent[..., None] * slopes, None, None


token_log_likelihood.defvjp(_forward, _backward)
