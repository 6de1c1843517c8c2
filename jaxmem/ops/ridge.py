"""The `ridge` rule: the state is the least-squares fit to everything written."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxmem.errors import InputError
from jaxmem.ops.dense import key_features, max_features, read_dense
from jaxmem.ops.linalg import decay_over, matmul, safe_sqrt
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


class RidgeState(NamedTuple):
    """The fit, and what is needed to go on fitting.

    Attributes:
        weights: The map from key features to values.
        root: `root @ root.T` is the inverse of `penalty * I + sum(gate * outer(f, f))` over the
            features f written so far. Rounding could make the inverse itself indefinite, but
            not this product.
    """

    weights: Float[Array, "size V"]
    root: Float[Array, "size size"]


@dataclasses.dataclass(frozen=True)
class Ridge:
    """Gate-weighted ridge regression from `size` quadratic features of the keys to the values.

    The weights W minimise `penalty * |W|^2 + sum(gate * |value - features @ W|^2)`, so recall
    depends on the load and not on age, and two values for one key are averaged. Decay fades the
    older values towards zero; their weight in the fit stays.

    A write is a rank-T step of recursive least squares, in Andrews' square-root form.
    """

    size: int
    key_dim: int
    value_dim: int
    penalty: float = 0.05

    def __post_init__(self) -> None:
        check_dimensions(self)
        if not 0 < self.penalty < math.inf:
            raise InputError(f"penalty must be positive and finite, not {self.penalty!r}")

    @property
    def max_size(self) -> int:
        return max_features(self.key_dim)

    def init(self) -> RidgeState:
        return RidgeState(
            weights=jnp.zeros((self.size, self.value_dim), jnp.float32),
            root=jnp.eye(self.size, dtype=jnp.float32) / math.sqrt(self.penalty),
        )

    def write(self, state: RidgeState, writes: Writes) -> RidgeState:
        check_state(self, state)
        keys, values, gates, log_decay = checked_chunk(self, writes)
        features = key_features(keys, self.size)
        # From before the first token, and from after each, to the end of the chunk.
        to_end = decay_over(~np.tri(len(gates) + 1, len(gates), -1, bool), log_decay[:, None])
        weights = to_end[:1] * state.weights
        errors = to_end[1:] * values - matmul(features, weights)

        strength = safe_sqrt(gates)[:, None]
        whitened = strength * matmul(features, state.root)
        eye = jnp.eye(len(gates), dtype=jnp.float32)
        factor = jnp.linalg.cholesky(eye + matmul(whitened, whitened.T))
        gain = matmul(state.root, solve_triangular(factor, whitened, lower=True).T)
        return RidgeState(
            weights + matmul(gain, solve_triangular(factor, strength * errors, lower=True)),
            state.root - matmul(gain, solve_triangular(factor + eye, whitened, lower=True)),
        )

    def write_chunks(self, state: RidgeState, writes: Writes) -> RidgeState:
        """The fit does not depend on where chunks end. Its solve needs the state, so stays here."""
        steps = regrouped(writes, STEP_TOKENS)
        return jax.lax.scan(lambda state, x: (self.write(state, x), None), state, steps)[0]

    def read(self, state: RidgeState, queries: Float[Array, "Q K"]) -> Recall:
        check_state(self, state)
        return read_dense(state.weights, checked_queries(self, queries))

    def occupancy(self, state: RidgeState) -> None:
        return None
