"""The `delta` rule: each write corrects what the state gives for its key."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmem.ops.dense import max_features, read_dense
from jaxmem.ops.gated import write_features
from jaxmem.ops.rule import (
    Recall,
    Writes,
    check_dimensions,
    check_state,
    checked_chunk,
    checked_queries,
)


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

    def read(self, state: DeltaState, queries: Float[Array, "Q K"]) -> Recall:
        check_state(self, state)
        return read_dense(state.weights, checked_queries(self, queries))

    def occupancy(self, state: DeltaState) -> None:
        return None
