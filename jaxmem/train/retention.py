"""The retention arms: which old facts of a pool get a gradient, and from what loss."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmem.train.associative.history import gmr_loss


class Replayed(NamedTuple):
    """The B chosen facts. A score is a mean log-likelihood over an answer's positions."""

    anchor: Float[Array, " B"]  # The score at age 0.
    current: Float[Array, " B"]
    taught: Float[Array, " B"]  # The current score of the teacher's distribution.
    kept: Bool[Array, " B"]  # A random mask.


Priority = Callable[[Float[Array, " P"], Float[Array, " P"]], Float[Array, " P"]]
"""From the pool's anchors and current scores."""

Loss = Callable[[Replayed, float], Float[Array, ""]]
"""From the chosen facts and the margin."""


class Arm(NamedTuple):
    """Without a priority, facts are chosen at random, and the pool need not be scored."""

    loss: Loss | None
    priority: Priority | None = None
    needs_teacher: bool = False


def highest_loss(anchor: Float[Array, " P"], current: Float[Array, " P"]) -> Float[Array, " P"]:
    return -current


def largest_drop(anchor: Float[Array, " P"], current: Float[Array, " P"]) -> Float[Array, " P"]:
    return anchor - current


def _replay(facts: Replayed, margin: float) -> Float[Array, ""]:
    return -facts.current.mean()


def _masked_replay(facts: Replayed, margin: float) -> Float[Array, ""]:
    return -jnp.mean(facts.kept * facts.current)


def _distillation(facts: Replayed, margin: float) -> Float[Array, ""]:
    return -facts.taught.mean()


def _hinge(facts: Replayed, margin: float) -> Float[Array, ""]:
    return gmr_loss(facts.anchor, facts.current, margin)


ARMS = {
    "none": Arm(None),
    "uniform": Arm(_replay),
    "prioritized": Arm(_replay, highest_loss),
    "distill": Arm(_distillation, needs_teacher=True),
    "gmr": Arm(_hinge, largest_drop),
    "masked": Arm(_masked_replay),  # A control: as few gradients as GMR's hinge, chosen blindly.
}


def choose(
    priority: Priority, anchor: Float[Array, " P"], current: Float[Array, " P"], count: int
) -> Int[Array, " count"]:
    return jax.lax.top_k(priority(anchor, current), count)[1]


def spending(
    loss: Loss, facts: Replayed, margin: float, was_learnt: Bool[Array, " B"]
) -> dict[str, Float[Array, ""]]:
    """How many facts `loss` really pulls on, and how many of those were wrong even at age 0."""
    slopes = jax.grad(loss, allow_int=True)(jax.lax.stop_gradient(facts), margin)
    pulled = (slopes.current != 0) | (slopes.taught != 0)
    return {"active_share": pulled.mean(), "unlearnt_share": (pulled & ~was_learnt).mean()}
