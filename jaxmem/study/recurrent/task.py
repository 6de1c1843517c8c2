"""Streams of keyed facts among distractors, after MQAR (Arora et al. 2023, arXiv 2312.04927)."""

import dataclasses
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxmem.settings import Bounded, Positive, Share


@dataclasses.dataclass(frozen=True)
class Task(Bounded):
    """An update is two tokens: a key and its value, or two of the `fillers`, as a distractor.

    Attributes:
        keys: Facts draw theirs at random, and one whose key comes again is replaced.
        unlearnable: The share of facts whose answer is drawn anew, whatever the stream stated.
    """

    keys: Positive = 256
    values: Annotated[int, 2] = 16
    fillers: Positive = 16
    unlearnable: Share = 0.25

    @property
    def vocabulary(self) -> int:
        return self.values + self.keys + self.fillers


class Facts(NamedTuple):
    """Fact n ends chunk n. A value's token is the value itself."""

    key: Int[Array, "*N"]
    stated: Int[Array, "*N"]
    answer: Int[Array, "*N"]


class Stream(NamedTuple):
    chunks: Int[Array, "N T"]
    facts: Facts
    learnable: Bool[Array, " N"]
    last: Int[Array, " N"]  # The most chunks after which a fact is still true.


def draw_stream(task: Task, chunks: int, updates: int, key: PRNGKeyArray) -> Stream:
    """A chunk is `updates - 1` distractors and then a fact, whose anchor is thus at age 0."""
    draws = jax.random.uniform(key, (chunks, 2 * updates + 2))

    def tokens(draws: Array, count: int, first: int = 0) -> Array:
        return first + (count * draws).astype(jnp.int32)

    keys = tokens(draws[:, 0], task.keys, task.values)
    stated, other = tokens(draws[:, 1:3], task.values).T
    learnable = draws[:, 3] >= task.unlearnable
    fillers = tokens(draws[:, 4:], task.fillers, task.values + task.keys)
    again = jnp.triu(keys[:, None] == keys[None], 1)
    return Stream(
        jnp.column_stack([fillers, keys, stated]),
        Facts(keys, stated, jnp.where(learnable, stated, other)),
        learnable,
        jnp.where(again.any(axis=1), again.argmax(axis=1), chunks),
    )
