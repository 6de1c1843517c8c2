"""GMR, and the probing of a state's history that it needs."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmem import ops
from jaxmem.backbone.decoder import Decoder
from jaxmem.errors import InputError
from jaxmem.memory.associative.encoder import Queries
from jaxmem.memory.associative.reading import consult, steer
from jaxmem.memory.associative.readout import Readout
from jaxmem.train.associative.examples.arrays import Probes, has_anchor


def gmr_loss(
    anchor: Float[Array, " B"], current: Float[Array, " B"], margin: float
) -> Float[Array, ""]:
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

    def hinge(anchor: Float[Array, ""], current: Float[Array, ""]) -> Float[Array, ""]:
        return jax.nn.relu(jax.lax.stop_gradient(anchor) - margin - current)

    return jax.vmap(hinge)(anchor, current).sum() / max(len(anchor), 1)


class Responses(NamedTuple):
    hidden: Float[Array, "*B F W D"]  # The input of the head.
    moves: Float[Array, "*B F W 5"]


def state_history(rule: ops.Rule, chunks: ops.Writes, span: int = 0) -> Any:
    """The states after 0, 1, ..., N chunks, stacked.

    The backward pass recomputes each write. With a `span`, it stops at every multiple of that.
    """

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def update(state: Any, step: tuple[ops.Writes, Int[Array, ""]]) -> tuple[Any, Any]:
        chunk, index = step

        def cut(x: Array) -> Array:
            return jnp.where(index % span == 0, jax.lax.stop_gradient(x), x) if span else x

        return rule.write(jax.tree.map(cut, state), chunk), state

    # One more chunk, of padding, puts the last state in the stack with no copy of the others.
    padded = jax.tree.map(lambda x: jnp.concatenate([x, jnp.zeros_like(x[:1])]), chunks)
    return jax.lax.scan(update, rule.init(), (padded, jnp.arange(len(padded.gates))))[1]


def sample_retained(
    facts: Probes, key: PRNGKeyArray, count: int
) -> tuple[Int[Array, " B"], Int[Array, " B"]]:
    """Draws facts that have an anchor, and for each a later time at which it is still true.

    A larger `count` extends a smaller one.
    """
    fact_key, time_key = jax.random.split(key)
    eligible = has_anchor(facts)
    order = jnp.argsort(jax.random.uniform(fact_key, eligible.shape) - eligible)
    chosen = order[jnp.arange(count) % jnp.maximum(eligible.sum(), 1)]
    born, last = facts.born[chosen], facts.last[chosen]
    # Without any such fact, scoring one at its own age 0 gives a loss of zero.
    chances = jax.vmap(lambda n: jax.random.uniform(jax.random.fold_in(time_key, n)))(
        jnp.arange(count)
    )
    times = jnp.where(last > born, last - (chances * (last - born)).astype(int), born)
    return chosen, times


def respond(
    decoder: Decoder,
    readout: Readout,
    read_layers: tuple[int, ...],
    rule: ops.Rule,
    history: Any,
    queries: Queries,
    residual: Float[Array, "R*T D"],
    places: Int[Array, "F W"],
    times: Int[Array, " F"],
) -> Responses:
    """Runs each probe against the state after its own number of updates, all probes at once."""
    states = jax.tree.map(lambda stacked: stacked[times], history)
    windows = jax.tree.map(lambda flat: flat[places], queries)
    intent, _ = jax.vmap(functools.partial(consult, readout, rule))(states, windows)
    residual = residual[places].astype(decoder.dtype)
    hidden, _ = steer(decoder, readout, read_layers, intent, residual, places >= 0)
    return Responses(hidden, intent.moves)
