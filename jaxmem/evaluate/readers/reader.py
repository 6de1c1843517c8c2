"""All that an evaluation knows of the thing it measures."""

import abc
import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from jaxmem.errors import InputError

State = TypeVar("State")

LONGEST_WRITE = 256
"""The most chunks that an evaluation writes in one call, which bounds the text held at once."""


@dataclasses.dataclass(frozen=True)
class Reply:
    """What a reader said. A reader with only text to report may return a plain string instead.

    Attributes:
        tokens: How many it generated.
        prompt_tokens: How many its prompt had, any context included.
        truncated: The allowance ran out before it had finished.
        out_of_range: It could not be asked, because the context exceeds the model's window.
    """

    text: str
    tokens: int | None = None
    prompt_tokens: int | None = None
    truncated: bool = False
    out_of_range: bool = False

    def record(self) -> dict[str, Any]:
        """Its part of a line of items.jsonl."""
        fields = dataclasses.asdict(self)
        return {"output": fields.pop("text"), **fields}


class Reader(abc.ABC, Generic[State]):
    """Takes in chunks of text, then answers questions about them.

    All that it has read must be in its state, because an evaluation keeps states from several
    points of a stream and probes them in one batch. Only `empty`, `write` and `answer` have to be
    defined. They are given copies, so they may change a state in place.
    """

    @abc.abstractmethod
    def empty(self) -> State:
        """The state that has read nothing."""

    @abc.abstractmethod
    def write(self, state: State, chunks: Sequence[str]) -> State:
        """`state` after one update for each chunk."""

    @abc.abstractmethod
    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int
    ) -> Sequence[str | Reply]:
        """Answers each question from the state beside it."""

    def recite(
        self, states: Sequence[State], requests: Sequence[str], max_tokens: int
    ) -> Sequence[str | Reply]:
        """Like `answer`, for a request to restate everything."""
        return self.answer(states, requests, max_tokens)

    def log_likelihoods(
        self, states: Sequence[State], questions: Sequence[str], answers: Sequence[str]
    ) -> Sequence[float] | None:
        """Each answer's mean log-likelihood per token, given its question and state, if known."""
        return None

    def copy_state(self, state: State) -> State:
        """A reader that never changes a state can save the time and return it as it is."""
        return copy.deepcopy(state)

    @property
    def name(self) -> str:
        """What reports call it."""
        return type(self).__name__

    @property
    def state_bytes(self) -> int | None:
        """The most that a state may take, if it is bounded."""
        return None

    def describe(self) -> dict[str, Any]:
        """Its settings, as JSON values. A run resumes only if they and `name` are unchanged."""
        return {}

    def capacity_tokens(self, sample: str) -> int | None:
        """How many tokens of text like `sample` a state holds word for word, if that is known."""
        return None

    def occupancy(self, state: State) -> float | None:
        """How full the state is, from 0 to 1, if that is known."""
        return None

    def fits(self, chunk: str) -> bool:
        """False for a chunk that it has to split into several updates."""
        return True


def identity(reader: Reader) -> dict[str, Any]:
    """The record of a reader in a run's settings."""
    if not isinstance(reader, Reader):
        raise InputError(
            f"expected an instance of a jaxmem.evaluate.Reader subclass, not {reader!r:.60}; "
            "wrap a Memory in MemoryReader, or a Backbone in FullContext"
        )
    return {**reader.describe(), "name": reader.name, "state_bytes": reader.state_bytes}


def checked_write(reader: Reader[State], state: State, chunks: Sequence[str]) -> State:
    """`reader.write` on a copy, or probes that wait for their batch could see later chunks."""
    given, is_safe = _copied(reader, state)
    if (after := reader.write(given, chunks)) is given and not is_safe:
        raise InputError(
            f"{reader.name}.write returned the state it was given, which cannot be deep-copied; "
            "return a new one, or define copy_state"
        )
    return after


def checked_replies(
    reader: Reader[State],
    states: Sequence[State],
    questions: Sequence[str],
    max_tokens: int,
    *,
    recite: bool = False,
) -> list[Reply]:
    """Asks each question of its own copy, since a probe never writes."""
    ask, count = reader.recite if recite else reader.answer, len(questions)
    replies = ask([_copied(reader, state)[0] for state in states], questions, max_tokens)
    if replies is None or isinstance(replies, str) or len(replies := list(replies)) != count:
        raise InputError(f"{reader.name} must return a list of {count} replies, one a question")
    for reply in replies:
        if not isinstance(reply, str | Reply):
            raise InputError(f"{reader.name} replied {reply!r:.60}, not a string or a Reply")
    return [Reply(reply) if isinstance(reply, str) else reply for reply in replies]


def checked_log_likelihoods(
    reader: Reader[State], states: Sequence[State], questions: Sequence[str], answers: Sequence[str]
) -> Sequence[float] | None:
    if not states or type(reader).log_likelihoods is Reader.log_likelihoods:  # Saves the copies.
        return None
    copies = [_copied(reader, state)[0] for state in states]
    if (found := reader.log_likelihoods(copies, questions, answers)) is None:
        return None
    if len(values := list(map(float, found))) != len(states) or not all(map(math.isfinite, values)):
        raise InputError(
            f"{reader.name}.log_likelihoods must return {len(states)} finite numbers, "
            f"not {values!r:.60}"
        )
    return values


def _copied(reader: Reader[State], state: State) -> tuple[State, bool]:
    try:
        return reader.copy_state(state), True
    except (TypeError, RuntimeError):  # It holds a lock, say, or a tensor with a gradient.
        return state, False
