"""How text becomes the token sequences that a memory sees, and how those are packed into rows.

A chunk is `\\n text`. A probe is `\\n question\\nAnswer: answer<end>`, and a two-hop answer is
`bridge -> answer`. The opening line break takes the backbone's attention sink off the first word.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Int

from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.text.tokens import Chunker
from jaxmem.text.words import UNKNOWN

HOP = " ->"


class Vocabulary(Protocol):
    """All that a layout needs of a backbone."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def end_ids(self) -> tuple[int, ...]: ...


class Layout(NamedTuple):
    """The tokens that frame chunks and probes."""

    opener: list[int]
    cue: list[int]
    end: list[int]
    unknown: list[int]
    hop: list[int]

    @classmethod
    def of(cls, backbone: Vocabulary) -> "Layout":
        encode = backbone.tokenizer.encode
        end = [backbone.end_ids[0]]
        return cls(encode("\n"), encode("\nAnswer:"), end, encode(f" {UNKNOWN}"), encode(HOP))

    def chunker(self, tokenizer: Tokenizer, chunk_tokens: int) -> Chunker:
        """Its pieces, once `chunk` has framed them, have at most `chunk_tokens` tokens."""
        return Chunker(tokenizer, chunk_tokens - len(self.opener))

    def chunk(self, words: list[int]) -> list[int]:
        return self.opener + words

    def prompt(self, words: list[int]) -> list[int]:
        return self.opener + words + self.cue


class Packer:
    """Lays sequences end to end in rows of a fixed length, so that little is padding."""

    def __init__(self, rows: int, length: int) -> None:
        self.ids: Int[np.ndarray, "R T"] = np.zeros((rows, length), np.int32)
        self.segments: Int[np.ndarray, "R T"] = np.zeros((rows, length), np.int32)
        self._used = [0] * rows

    def add(self, ids: Sequence[int]) -> int | None:
        """Returns where `ids` starts in the flattened rows, or None if no row has room."""
        length = self.ids.shape[1]
        for row, start in enumerate(self._used):
            if (stop := start + len(ids)) <= length:
                self.ids[row, start:stop] = ids
                self.segments[row, start:stop] = self.segments[row].max() + 1
                self._used[row] = stop
                return row * length + start
        return None

    @property
    def rows_used(self) -> int:
        return sum(used > 0 for used in self._used)
