"""The states of a long stream at the times that are probed. The backward pass redoes the rest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

Scan = Callable[[Any, Any], Any]
"""From a state and some chunks, the states after each of those, stacked."""

STRETCH = 32  # The backward pass holds the states of one stretch, and one for each of the others.


class History(NamedTuple):
    """`rows` says where among `states` that after 1, 2, ... chunks is, if it was kept."""

    first: Any
    states: Any
    rows: Int[Array, " N"]

    def at(self, time: Int[Array, ""]) -> Any:
        """The state after so many chunks."""
        row = self.rows[time - 1]
        return jax.tree.map(
            lambda x, first: jnp.where(time, x[row], first), self.states, self.first
        )


def in_turn(write: Callable[[Any, Any], Any]) -> Scan:
    step = jax.checkpoint(lambda state, chunk: (write(state, chunk),) * 2, prevent_cse=False)
    return lambda state, chunks: jax.lax.scan(step, state, chunks)[1]


def history(scan: Scan, first: Any, chunks: Any, times: Int[Array, " K"], span: int = 0) -> History:
    """Keeps the states after `times` chunks. Gradients stop at every multiple of `span`."""
    length, kept = len(jax.tree.leaves(chunks)[0]), len(times)
    span = span if span < length else 0
    if length <= kept + STRETCH and not span:
        return History(first, scan(first, chunks), jnp.arange(length))

    size = max(n for n in range(1, STRETCH + 1) if span % n == 0)
    places = jnp.arange(-(-length // size) * size)
    # A state that nobody asks for has a row of its own past the end, where it is dropped.
    asked = jnp.where(times > 0, times - 1, len(places))
    rows = (kept + places).at[asked].min(jnp.arange(kept), mode="drop")

    @jax.checkpoint
    def advance(carry: tuple[Any, Any], stretch: tuple[Any, Array, Array]) -> tuple[Any, None]:
        (state, states), (chunks, rows, start) = carry, stretch
        if span:
            state = jax.tree.map(
                lambda x: jnp.where(start % span, x, jax.lax.stop_gradient(x)), state
            )
        new = scan(state, chunks)
        states = jax.tree.map(
            lambda x, y: x.at[rows].set(y, mode="drop", unique_indices=True), states, new
        )
        return (jax.tree.map(lambda x: x[-1], new), states), None

    def stretches(x: Array) -> Array:
        """The last chunk is repeated to fill the last stretch, after every state that is kept."""
        x = jnp.pad(x, [(0, len(places) - len(x)), *[(0, 0)] * (x.ndim - 1)], mode="edge")
        return x.reshape(-1, size, *x.shape[1:])

    empty = jax.tree.map(lambda x: jnp.zeros_like(x, shape=(kept, *jnp.shape(x))), first)
    items = *jax.tree.map(stretches, (chunks, rows)), places[::size]
    (_, states), _ = jax.lax.scan(advance, (first, empty), items)
    return History(first, states, rows[:length])
