"""The retention term: which old facts of a pool get a gradient, and from what loss.

It knows a model only by functions that write chunks and score facts. A score is the log-likelihood
of a fact's answer, given the state after so many updates. Axes: any number S of streams, each with
F facts, a pool of P, and B that are chosen.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxmem.errors import InputError, unknown_name
from jaxmem.importing import import_object
from jaxmem.settings import Amount, Bounded, Natural, Positive, Share
from jaxmem.train.history import history, in_turn

Scalar = Float[Array, ""]
Metrics = dict[str, Scalar]
Score = Callable[[Int[Array, "*S N"], Int[Array, "*S N"]], Float[Array, "*S N"]]
"""Of these facts at these times."""


def gmr_loss(
    anchor: Float[Array, "*S B"],
    current: Float[Array, "*S B"],
    margin: float | Float[Array, "..."],
    mask: Bool[Array, "*S B"] | None = None,
) -> Scalar:
    """Generational Memory Retention: `mean(max(0, anchor - margin - current))`.

    A fact that has fallen past the margin gets the gradient of replaying its answer, and any other
    gets none.

    Args:
        anchor: Each fact's score when its answer could first be known. No gradient flows into it.
        current: Its score now. A score is the mean log-likelihood of the answer's tokens.
        margin: The fall that goes unpunished: one for all, or an array that broadcasts to them.
        mask: The facts that count. The others may hold anything.
    """
    anchor, current = jnp.asarray(anchor), jnp.asarray(current)
    mask = jnp.ones(anchor.shape, bool) if mask is None else jnp.asarray(mask, bool)
    for name, other in (("current", current), ("mask", mask)):
        if other.shape != anchor.shape:
            raise InputError(f"anchor and {name} differ in shape: {anchor.shape} and {other.shape}")
    try:
        margin = jnp.broadcast_to(margin, anchor.shape)
    except ValueError:
        raise InputError(
            f"a margin of shape {jnp.shape(margin)} for {anchor.shape} facts"
        ) from None
    falls = jnp.where(mask, jax.lax.stop_gradient(anchor) - margin - current, 0)
    return jax.nn.relu(falls).sum() / jnp.maximum(mask.sum(), 1)


@dataclasses.dataclass(frozen=True)
class RetentionConfig(Bounded):
    """The arm and its budget.

    Attributes:
        arm: One of `ARMS`, or `module:name` for an `Arm` of your own.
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
        # A stored config is only ever compared, so the name is not imported here.
        if self.arm not in ARMS and ":" not in self.arm:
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
    """The facts that get a gradient: their anchors, scores now, and numbers uniform from 0 to 1."""

    anchor: Float[Array, " B"]
    current: Float[Array, " B"]
    draws: Float[Array, " B"]
    margin: float | Scalar
    mask_rate: float | Scalar


class Arm(NamedTuple):
    """A way to choose old facts, and a loss on those.

    Attributes:
        loss: A mean over the `Chosen`.
        priority: From the pool's anchors and scores now; the highest are chosen. Without it the
            choice is random, and the pool is not scored.
    """

    loss: Callable[[Chosen], Scalar] | None
    priority: Callable[[Array, Array], Float[Array, "*S P"]] | None = None


def _replay(facts: Chosen) -> Scalar:
    return -facts.current.mean()


def _masked_replay(facts: Chosen) -> Scalar:
    return -jnp.mean((facts.draws < facts.mask_rate) * facts.current)


def _hinge(facts: Chosen) -> Scalar:
    return gmr_loss(facts.anchor, facts.current, facts.margin)


ARMS = {
    "none": Arm(None),
    "uniform": Arm(_replay),
    "prioritized": Arm(_replay, lambda anchor, current: -current),
    "distill": Arm(_replay),
    "gmr": Arm(_hinge, lambda anchor, current: anchor - current),
    "masked": Arm(_masked_replay),  # A control: as few gradients as GMR's hinge, chosen blindly.
}


def find_arm(name: str) -> Arm:
    arm = ARMS[name] if name in ARMS else import_object(name)
    if not isinstance(arm, Arm):
        raise InputError(f"the arm {name} must be a jaxmem.train.Arm, not {type(arm).__name__}")
    return arm


class Retention(NamedTuple):
    """What `retention_loss` gives for a stream.

    Attributes:
        loss: The arm's.
        anchors: Each fact's score at age 0, with its gradient. Raise these too: a model that
            learns nothing forgets nothing.
        state: After the last chunk.
        metrics: The chosen facts' mean `replay_age`, and the `active_share` that got a gradient.
    """

    loss: Scalar
    anchors: Float[Array, " F"]
    state: Any
    metrics: Metrics


def retention_loss(
    write: Callable[[Any, Any], Any],
    score: Callable[[Any, Any], Scalar],
    state: Any,
    chunks: Any,
    facts: Any,
    *,
    born: Int[Array, " F"],
    key: PRNGKeyArray,
    last: Int[Array, " F"] | None = None,
    arm: str = "gmr",
    margin: float | Scalar = 0.1,
    retained_facts: int = 16,
    pool: int = 0,
    replay_score: Callable[[Any, Any], Scalar] | None = None,
) -> Retention:
    """GMR, or another arm, on one stream of any recurrent model. Use `jax.vmap` for a batch.

    Only the states that are probed are kept, so memory grows with the facts and not the chunks.

    Args:
        write: From a state and a chunk, the next state.
        score: From a state and a fact, the mean log-likelihood of the fact's answer.
        state: Before the first chunk.
        chunks, facts: Pytrees with one of each along the first axis.
        born: For each fact, how many chunks are written when its answer can first be known.
        key: For drawing old facts, and the times at which they are asked for.
        last: How many are written when it is last true; all by default. A fact that is replaced
            retires after that, and one whose `last` is not above `born` is never drawn.
        arm, margin, retained_facts, pool: As `RetentionConfig` describes them.
        replay_score: In place of `score` for the chosen facts. The arm `distill` needs it, as the
            mean log-likelihood of a teacher's distribution.
    """
    config = RetentionConfig(arm, retained_facts=retained_facts, pool=pool)
    if config.needs_teacher and replay_score is None:
        raise InputError("the arm distill needs a replay_score, which scores the teacher's answer")
    (chunks, facts), born = jax.tree.map(jnp.asarray, (chunks, facts)), jnp.asarray(born)
    length, count = _length("chunks", chunks), _length("facts", facts)
    last = jnp.full(count, length) if last is None else jnp.minimum(jnp.asarray(last), length)
    if not born.shape == last.shape == (count,):
        raise InputError(
            f"born and last must have the shape ({count},), not {born.shape} and {last.shape}"
        )
    drawn = sample_pool(born, last, key, config.pool_size)
    probed = jnp.concatenate([born, drawn.times, jnp.array([length])])
    states = history(in_turn(write), state, chunks, probed)

    def scores(score: Callable[[Any, Any], Scalar], numbers: Array, times: Array) -> Array:
        def one(number: Int[Array, ""], time: Int[Array, ""]) -> Scalar:
            return score(states.at(time), jax.tree.map(lambda x: x[number], facts))

        if (found := jax.vmap(one)(numbers, times)).ndim != 1:
            raise InputError(f"a score must be one number, not of shape {found.shape[1:]}")
        # Traced code cannot raise, and XLA would quietly take another state.
        return jnp.where((times >= 0) & (times <= length), found, jnp.nan)

    anchors = scores(score, jnp.arange(count), born)
    metrics = retention_term(
        config,
        functools.partial(scores, score),
        Anchors(anchors, jnp.ones(count, bool), born),
        drawn,
        functools.partial(scores, replay_score or score),
        margin,
    )
    metrics.pop("unlearnt_share", None)  # Only the model knows whether an answer was right.
    loss = jnp.where((last > born).any(), metrics.pop("retention"), 0)
    return Retention(loss, anchors, states.at(probed[-1]), metrics)


def sample_pool(
    born: Int[Array, " F"], last: Int[Array, " F"], key: PRNGKeyArray, count: int
) -> Pool:
    """Draws facts that outlive an update. A larger `count` extends a smaller one."""
    fact_key, time_key = jax.random.split(key)
    eligible, numbers = last > born, jnp.arange(count)
    order = jnp.argsort(jax.random.uniform(fact_key, eligible.shape) - eligible)
    chosen = order[numbers % jnp.maximum(eligible.sum(), 1)]
    born, last = born[chosen], last[chosen]
    # Without any such fact, scoring one at its own age 0 gives a hinge of zero.
    chances = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(time_key, n)))(numbers)
    times = jnp.where(last > born, last - (chances * (last - born)).astype(int), born)
    return Pool(chosen, times, jax.random.uniform(jax.random.fold_in(key, 1), (count,)))


def retention_term(
    config: RetentionConfig,
    score: Score,
    anchors: Anchors,
    pool: Pool,
    replay_score: Score | None = None,
    margin: float | Scalar | None = None,
) -> Metrics:
    """The arm's loss, as `retention`, and what its gradients went to. All are means over facts.

    `score` is called for the pool if the arm has a choice to make, and then, unless there is a
    `replay_score`, for the chosen, which alone get a gradient. `margin` overrules the config's.
    """
    arm, count, metrics = find_arm(config.arm), config.retained_facts, {}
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
    current = (replay_score or score)(facts, times).ravel()
    margin = config.margin if margin is None else margin
    chosen = Chosen(
        jax.lax.stop_gradient(anchor).ravel(), current, draws.ravel(), margin, config.mask_rate
    )
    pulled = (
        jax.grad(lambda x: loss(chosen._replace(current=x)))(jax.lax.stop_gradient(current)) != 0
    )
    return metrics | {
        "retention": loss(chosen),
        "replay_age": jnp.mean(times - born),
        "active_share": pulled.mean(),
        "unlearnt_share": (pulled & ~learnt.ravel()).mean(),
    }


def _length(name: str, tree: Any) -> int:
    lengths = {x.shape[:1] for x in jax.tree.leaves(tree)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = [x.shape for x in jax.tree.leaves(tree)]
        raise InputError(f"{name} must be arrays with one first axis, not empty; got {shapes}")
    return lengths.pop()[0]


def _take(values: Array, indices: Int[Array, "*S N"]) -> Array:
    return jnp.take_along_axis(values, indices, axis=-1)
