"""The retention term: which old facts of a pool get a gradient, and from what loss.

It knows a model only by a function that scores facts. A score is the log-likelihood of a fact's
answer, given the state after so many updates. Axes: any number S of streams, each with F facts, a
pool of P, and B that are chosen.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmem.errors import InputError, unknown_name
from jaxmem.settings import Amount, Bounded, Natural, Positive, Share

Scalar = Float[Array, ""]
Metrics = dict[str, Scalar]


def gmr_loss(anchor: Float[Array, " B"], current: Float[Array, " B"], margin: float) -> Scalar:
    """Generational Memory Retention: `mean(max(0, anchor - margin - current))`.

    A fact that has fallen past the margin gets the gradient of replaying its answer, and any other
    gets none.

    Args:
        anchor: Each fact's score when its answer could first be known. No gradient flows into it.
        current: Its score now. A score is the mean log-likelihood of the answer's tokens.
        margin: The fall that goes unpunished.
    """
    anchor, current = jnp.asarray(anchor), jnp.asarray(current)
    if anchor.ndim != 1 or anchor.shape != current.shape:
        raise InputError(
            f"expected two scores of shape [B], got {anchor.shape} and {current.shape}"
        )
    return jax.nn.relu(jax.lax.stop_gradient(anchor) - margin - current).sum() / max(len(anchor), 1)


@dataclasses.dataclass(frozen=True)
class RetentionConfig(Bounded):
    """The arm and its budget.

    Attributes:
        arm: One of `ARMS`.
        margin: How far a fact's score may fall below its anchor unpunished, in nats a token.
        retained_facts: B: how many old facts of a stream can get a gradient in a step.
        pool: P: how many the arm chooses them from; 0 stands for B.
        mask_rate: The share of its facts that the `masked` arm replays.
    """

    arm: str = "gmr"
    margin: Amount = 0.1
    retained_facts: Positive = 16
    pool: Natural = 0
    mask_rate: Share = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arm not in ARMS:
            raise InputError(f"arm: {unknown_name('arm', self.arm, ARMS)}")
        if self.retained_facts > self.pool_size:
            raise InputError(
                f"retained_facts (B) is {self.retained_facts}, above the pool (P) of {self.pool}"
            )

    @property
    def pool_size(self) -> int:
        return self.pool or self.retained_facts

    @property
    def needs_teacher(self) -> bool:
        """Then the model must score a teacher's distribution in place of the gold answer."""
        return self.arm == "distill"


class Anchors(NamedTuple):
    """Each fact at age 0."""

    score: Float[Array, "*S F"]
    learnt: Bool[Array, "*S F"]  # Whether it was answered then.
    born: Int[Array, "*S F"]  # After how many updates that was.


class Pool(NamedTuple):
    """Old facts in random order, each with a time at which it is still true."""

    facts: Int[Array, "*S P"]
    times: Int[Array, "*S P"]
    draws: Float[Array, "*S P"]  # Uniform from 0 to 1, for an arm that needs chance.


class Chosen(NamedTuple):
    anchor: Float[Array, " B"]
    current: Float[Array, " B"]
    draws: Float[Array, " B"]


class Arm(NamedTuple):
    """`priority` takes the pool's anchors and scores. Without one, the pool is not scored."""

    loss: Callable[[Chosen, RetentionConfig], Scalar] | None
    priority: Callable[[Array, Array], Float[Array, "*S P"]] | None = None


def _replay(facts: Chosen, config: RetentionConfig) -> Scalar:
    return -facts.current.mean()


def _masked_replay(facts: Chosen, config: RetentionConfig) -> Scalar:
    return -jnp.mean((facts.draws < config.mask_rate) * facts.current)


def _hinge(facts: Chosen, config: RetentionConfig) -> Scalar:
    return gmr_loss(facts.anchor, facts.current, config.margin)


ARMS = {
    "none": Arm(None),
    "uniform": Arm(_replay),
    "prioritized": Arm(_replay, lambda anchor, current: -current),
    "distill": Arm(_replay),
    "gmr": Arm(_hinge, lambda anchor, current: anchor - current),
    "masked": Arm(_masked_replay),  # A control: as few gradients as GMR's hinge, chosen blindly.
}


def retention_term(
    config: RetentionConfig,
    score: Callable[[Int[Array, "*S N"], Int[Array, "*S N"]], Float[Array, "*S N"]],
    anchors: Anchors,
    pool: Pool,
) -> Metrics:
    """The arm's loss, as `retention`, and what its gradients went to. All are means over facts.

    Args:
        score: Of these facts at these times. It is called for the pool if the arm has a choice to
            make, and then for the chosen, which alone get a gradient.
    """
    arm, count, metrics = ARMS[config.arm], config.retained_facts, {}
    if (loss := arm.loss) is None:
        return {"retention": jnp.zeros(())}
    if arm.priority and config.pool_size > count:
        current = jax.lax.stop_gradient(score(pool.facts, pool.times))
        picks = jax.lax.top_k(arm.priority(_take(anchors.score, pool.facts), current), count)[1]
        by_loss = jax.lax.top_k(-current, count)[1]
        metrics["overlap"] = (picks[..., None] == by_loss[..., None, :]).any(axis=-1).mean()
        pool = Pool(*(_take(each, picks) for each in pool))

    facts, times, draws = (each[..., :count] for each in pool)
    anchor, learnt, born = (_take(each, facts) for each in anchors)
    chosen = Chosen(anchor.ravel(), score(facts, times).ravel(), draws.ravel())
    pulled = jax.grad(loss)(jax.lax.stop_gradient(chosen), config).current != 0
    return metrics | {
        "retention": loss(chosen, config),
        "replay_age": jnp.mean(times - born),
        "active_share": pulled.mean(),
        "unlearnt_share": (pulled & ~learnt.ravel()).mean(),
    }


def _take(values: Array, indices: Int[Array, "*S N"]) -> Array:
    return jnp.take_along_axis(values, indices, axis=-1)
