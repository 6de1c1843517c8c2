"""What `Memory` needs of each kind of memory."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

from jaxmem.backbone import Completion
from jaxmem.memory.storage import Arrays

State = Any
"""A pytree of arrays of a fixed size. No method changes one."""


class Kind(Protocol):
    """States that come in have been through `is_state`."""

    @property
    def chunk_tokens(self) -> int: ...

    @property
    def state_bytes(self) -> int: ...

    @property
    def state_header(self) -> dict[str, Any]:
        """What a state's file must match, besides the weights."""

    def empty(self) -> State: ...

    def is_state(self, state: Any) -> bool: ...

    def write(self, state: State, text: str) -> State: ...

    def write_chunks(self, state: State, texts: Iterable[str]) -> State: ...

    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int
    ) -> Sequence[Completion]: ...

    def fits(self, text: str) -> bool: ...

    def occupancy(self, state: State) -> float | None: ...

    def describe(self) -> dict[str, Any]: ...

    def to_arrays(self, state: State) -> Arrays: ...

    def from_arrays(self, arrays: Arrays, path: Path) -> State: ...
