"""A stream as fixed-shape arrays: its packed chunks, its questions and what to teach about them.

Axes: R rows of T tokens, N chunks, F questions with windows of W positions, Q lessons. A *place* is
an index into flattened rows, and -1 stands for none.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class Rows(NamedTuple):
    ids: Int[np.ndarray, "R T"]
    segments: Int[np.ndarray, "R T"]


class Probes(NamedTuple):
    """Sequences to score against a state, by the last W positions of each."""

    places: Int[np.ndarray, "F W"]
    targets: Int[np.ndarray, "F W"]  # The next token where it is scored, or -1.
    moves: Int[np.ndarray, "F W"]
    born: Int[np.ndarray, " F"]  # After how many updates its answer can first be known.
    last: Int[np.ndarray, " F"]  # After how many updates it is last true; -1 if it has no anchor.


class Lessons(NamedTuple):
    """Positions of the probes at which the right move and key are known."""

    place: Int[np.ndarray, " Q"]
    move: Int[np.ndarray, " Q"]
    source: Int[np.ndarray, " Q"]  # The place of the chunk token to copy.
    topic: Int[np.ndarray, " Q"]  # Numbers the different questions.
    earlier: Int[np.ndarray, " Q"]  # The token that `source` should replace in the state.
    stated_subject: Int[np.ndarray, "Q 2"]  # The subject's columns in the row of `source`.
    asked_subject: Int[np.ndarray, "Q 2"]  # And in the row of `place`.


class Episode(NamedTuple):
    chunks: Rows
    places: Int[np.ndarray, "N T"]
    worth: Float[np.ndarray, " R*T"]
    topics: Int[np.ndarray, " R*T"]  # Which question each chunk token answers.
    prompts: Rows
    facts: Probes
    passages: Probes
    lessons: Lessons


def has_anchor(facts: Probes) -> Bool[np.ndarray, " F"]:
    """The facts that GMR can sample: first statements that outlive at least one update."""
    return facts.last > facts.born
