"""The `delta` rule: each write corrects what the state gives for its key."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmem.ops.chunk import decays, solve
from jaxmem.ops.dense import key_features, max_features, read_dense
from jaxmem.ops.gated import write_features
from jaxmem.ops.linalg import decay_over, in_blocks, matmul
from jaxmem.ops.rule import (
    Recall,
    Writes,
    check_dimensions,
    check_state,
    checked_chunk,
    checked_queries,
    regrouped,
)

STEP_TOKENS = 256
_STEPS_SOLVED_AT_ONCE = 32  # Bounds the memory that their key features take.


class DeltaState(NamedTuple):
    """The map from key features to values."""

    weights: Float[Array, "size V"]


@dataclasses.dataclass(frozen=True)
class Delta:
    """The gated delta rule on `size` quadratic features of the keys, with the gate as its beta.

    A new value for a key replaces the old one cleanly, and every write wears down all the others.
    """

    size: int
    key_dim: int
    value_dim: int

    def __post_init__(self) -> None:
        check_dimensions(self)

    @property
    def max_size(self) -> int:
        return max_features(self.key_dim)

    def init(self) -> DeltaState:
        return DeltaState(jnp.zeros((self.size, self.value_dim), jnp.float32))

    def write(self, state: DeltaState, writes: Writes) -> DeltaState:
        check_state(self, state)
        return DeltaState(write_features(state.weights, checked_chunk(self, writes)))

    def write_chunks(self, state: DeltaState, writes: Writes) -> DeltaState:
        steps = Writes(*(x[:, None] for x in regrouped(writes, STEP_TOKENS)))
        return DeltaState(_scan_steps(state.weights, steps)[0])

    def chunk_states(self, state: DeltaState, writes: Writes) -> DeltaState:
        count, tokens = writes.gates.shape
        group = min(count, max(1, STEP_TOKENS // tokens))
        steps = Writes(*(in_blocks(x, -(-count // group), group) for x in writes))
        return DeltaState(jax.lax.collapse(_scan_steps(state.weights, steps)[1], 0, 2)[:count])

    def read(self, state: DeltaState, queries: Float[Array, "Q K"]) -> Recall:
        check_state(self, state)
        return read_dense(state.weights, checked_queries(self, queries))

    def occupancy(self, state: DeltaState) -> None:
        return None


def _scan_steps(
    weights: Float[Array, "size V"], steps: Writes
) -> tuple[Float[Array, "size V"], Float[Array, "M G size V"]]:
    """The last weights, and those after every chunk, for M steps of G chunks each.

    The triangular systems need no state, so they are solved before the loop.
    """
    size, (group, tokens) = len(weights), steps.gates.shape[1:]
    so_far = np.tri(group, dtype=bool)

    @jax.checkpoint
    def solved(step: Writes) -> tuple[Array, ...]:
        keys, _, beta, log_decay = (x.reshape(group * tokens, -1) for x in step)
        inverse = solve(key_features(keys, size), log_decay, beta) * beta.T
        # A chunk's decay lies between each earlier chunk, or the step's start, and all from it on.
        whole = step.log_decay.sum(axis=1, keepdims=True)
        fades = jnp.tril(decay_over(so_far, jnp.where(np.tril(so_far, -1), whole, 0)))
        return inverse, decays(log_decay)[0], decays(step.log_decay[..., None])[1], fades

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def advance(weights: Array, item: tuple[Writes, tuple[Array, ...]]) -> tuple[Array, Array]:
        step, (inverse, from_start, to_chunk_end, fades) = item
        k = key_features(step.keys, size)
        held = from_start * matmul(jax.lax.collapse(k, 0, 2), weights)
        corrections = matmul(inverse, jax.lax.collapse(step.values, 0, 2) - held)
        added = matmul(k.mT, to_chunk_end * corrections.reshape(step.values.shape))
        if group > 1:
            added = matmul(fades, added.reshape(group, -1)).reshape(added.shape)
        after = from_start[tokens - 1 :: tokens, :, None] * weights[None] + added
        return after[-1], after

    solutions = jax.lax.map(solved, steps, batch_size=_STEPS_SOLVED_AT_ONCE)
    return jax.lax.scan(advance, weights, (steps, solutions))
