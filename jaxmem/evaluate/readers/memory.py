"""The recurrent memory as a reader, and the control that shows its answers come from its state."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jaxmem.evaluate.readers.prompting import describe_backbone
from jaxmem.evaluate.readers.reader import Reader, Reply

if TYPE_CHECKING:
    from jaxmem.memory import Memory


class MemoryReader(Reader[Any]):
    """Answers from the state alone. An episodic memory keeps token ids there, and recites them."""

    name = "memory"

    def __init__(self, memory: "Memory") -> None:
        self._memory = memory

    def empty(self) -> Any:
        return self._memory.empty()

    def write(self, state: Any, chunks: Sequence[str]) -> Any:
        return self._memory.feed(state, chunks)

    def answer(
        self, states: Sequence[Any], questions: Sequence[str], max_tokens: int
    ) -> list[Reply]:
        completions = self._memory.answer(states, questions, max_tokens)
        return [Reply(each.text, each.tokens, truncated=each.truncated) for each in completions]

    def recite(
        self, states: Sequence[Any], requests: Sequence[str], max_tokens: int
    ) -> list[Reply]:
        completions = self._memory.recite(states, requests, max_tokens)
        return [Reply(each.text, each.tokens, truncated=each.truncated) for each in completions]

    def log_likelihoods(
        self, states: Sequence[Any], questions: Sequence[str], answers: Sequence[str]
    ) -> Sequence[float] | None:
        return self._memory.log_likelihoods(states, questions, answers)

    def copy_state(self, state: Any) -> Any:
        return state

    @property
    def state_bytes(self) -> int:
        return self._memory.state_bytes

    def describe(self) -> dict[str, Any]:
        memory = self._memory
        return {
            **describe_backbone(memory.backbone),
            **memory.decoding,
            "memory": memory.describe(),
        }

    def occupancy(self, state: Any) -> float | None:
        return self._memory.occupancy(state)

    def fits(self, chunk: str) -> bool:
        return self._memory.fits(chunk)


class OtherStream(Reader[tuple[Any, int]]):
    """A control: `reader` is fed as many chunks of `decoy`, in a cycle, in place of the real ones.

    With no decoy, its state stays empty.
    """

    def __init__(self, reader: Reader, decoy: Iterable[str] = ()) -> None:
        self._reader = reader
        self._decoy = list(decoy)

    def empty(self) -> tuple[Any, int]:
        return self._reader.empty(), 0

    def write(self, state: tuple[Any, int], chunks: Sequence[str]) -> tuple[Any, int]:
        if not self._decoy:
            return state
        inner, start = state
        end = start + len(chunks)
        decoy = [self._decoy[i % len(self._decoy)] for i in range(start, end)]
        return self._reader.write(inner, decoy), end

    def answer(
        self, states: Sequence[tuple[Any, int]], questions: Sequence[str], max_tokens: int
    ) -> Sequence[str | Reply]:
        return self._reader.answer([inner for inner, _ in states], questions, max_tokens)

    def recite(
        self, states: Sequence[tuple[Any, int]], requests: Sequence[str], max_tokens: int
    ) -> Sequence[str | Reply]:
        return self._reader.recite([inner for inner, _ in states], requests, max_tokens)

    def log_likelihoods(
        self, states: Sequence[tuple[Any, int]], questions: Sequence[str], answers: Sequence[str]
    ) -> Sequence[float] | None:
        return self._reader.log_likelihoods([inner for inner, _ in states], questions, answers)

    def copy_state(self, state: tuple[Any, int]) -> tuple[Any, int]:
        return self._reader.copy_state(state[0]), state[1]

    @property
    def name(self) -> str:
        return f"{self._reader.name}, {'other stream' if self._decoy else 'empty'}"

    @property
    def state_bytes(self) -> int | None:
        return self._reader.state_bytes

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(json.dumps(self._decoy).encode()).hexdigest()[:16]
        return self._reader.describe() | {"decoy": digest}

    def occupancy(self, state: tuple[Any, int]) -> float | None:
        return self._reader.occupancy(state[0])
