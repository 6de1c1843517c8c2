"""All of the gated delta rule that must run in order: carrying the state from chunk to chunk."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jaxtyping import Array, Float

from jaxmem.ops.linalg import matmul


class Steps(NamedTuple):
    """What each of N chunks does to a state S, whatever that turns out to be.

    corrections = values - probes @ S
    S = decay * S + keys.mT @ corrections
    """

    values: Float[Array, "N B H C V"]
    probes: Float[Array, "N B H C K"]
    keys: Float[Array, "N B H C K"]
    decay: Float[Array, "N B H D 1"]


class Carried(NamedTuple):
    """The state after the last chunk, and what each chunk found and wrote."""

    last: Float[Array, "B H K V"]
    states: Float[Array, "N B H K V"]
    corrections: Float[Array, "N B H C V"]


Carry = Callable[[Float[Array, "B H K V"], Steps], Carried]


def carry_by_scan(state: Float[Array, "B H K V"], steps: Steps) -> Carried:
    def step(state: Float[Array, "B H K V"], chunk: Steps) -> tuple[Array, tuple[Array, Array]]:
        corrections = chunk.values - matmul(chunk.probes, state)
        return chunk.decay * state + matmul(chunk.keys, corrections), (state, corrections)

    last, each = jax.lax.scan(step, state, steps._replace(keys=steps.keys.mT))
    return Carried(last, *each)
