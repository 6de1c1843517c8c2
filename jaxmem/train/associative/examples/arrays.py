"""A stream as fixed-shape arrays: its packed chunks, its questions and what to teach about them.

Axes: R rows of T tokens, N chunks, F questions with windows of W positions, Q labels. A *place* is
an index into flattened rows, and -1 stands for none.
"""

from typing import Any, NamedTuple, TypeAlias

from jaxtyping import Bool, Float, Int

Data: TypeAlias = Any
"""A NumPy array as it is built, and a JAX array inside a step."""


class Rows(NamedTuple):
    ids: Int[Data, "R T"]
    segments: Int[Data, "R T"]


class Probes(NamedTuple):
    """Sequences to score against a state, by the last W positions of each."""

    places: Int[Data, "F W"]
    targets: Int[Data, "F W"]  # The next token where it is scored, or -1.
    moves: Int[Data, "F W"]
    born: Int[Data, " F"]  # After how many updates its answer can first be known.
    last: Int[Data, " F"]  # After how many updates it is last true; -1 if it has no anchor.
    replaces: Int[Data, " F"]  # The probe of the value that this one updates.
    natural: Int[Data, " F"]  # 1 if it is not a generated fact, which has a subject.


class Labels(NamedTuple):
    """Positions of the probes at which the right move and key are known."""

    place: Int[Data, " Q"]
    move: Int[Data, " Q"]
    source: Int[Data, " Q"]  # The place of the chunk token to copy.
    span: Int[Data, "Q 2"]  # The places of the answer that `source` is part of.
    topic: Int[Data, " Q"]  # Numbers the different questions.
    relation: Int[Data, " Q"]  # Numbers the different relations, where they are known.
    natural: Int[Data, " Q"]  # As in `Probes`.
    earlier: Int[Data, " Q"]  # The token that `source` should replace in the state.
    stated_focus: Int[Data, "Q 2 2"]  # The columns of subject and relation in the row of `source`.
    asked_focus: Int[Data, "Q 2 2"]  # And in the row of `place`.


class Example(NamedTuple):
    chunks: Rows
    places: Int[Data, "N T"]
    worth: Float[Data, " R*T"]
    revises: Bool[Data, " R*T"]  # The first tokens of values that replace others.
    topics: Int[Data, " R*T"]  # Which question each chunk token answers.
    prompts: Rows
    facts: Probes
    passages: Probes
    labels: Labels


def has_anchor(facts: Probes) -> Bool[Data, " F"]:
    """The facts that GMR can sample: first statements that outlive at least one update."""
    return facts.last > facts.born
