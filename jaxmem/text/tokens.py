"""From text to tokens. Whatever a memory is trained on, is given or is asked comes this way."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from jaxmem.text.chunks import CHARACTERS_A_TOKEN_AT_MOST, passages, split_text
from jaxmem.text.normalizing import normalize, one_line


class Tokenizer(Protocol):
    def encode_with_offsets(
        self, texts: Iterable[str]
    ) -> list[tuple[list[int], list[tuple[int, int]]]]: ...


class Tokens(NamedTuple):
    """A text as `one_line` gives it, and its tokens.

    Attributes:
        offsets: The characters of `text` that each token covers.
        start: For a piece of a longer text, where it begins in that text's `one_line`.
    """

    text: str
    ids: list[int]
    offsets: list[tuple[int, int]]
    start: int = 0


def tokenize(tokenizer: Tokenizer, text: str) -> Tokens:
    """The tokens of a question, or of any other text that is taken whole."""
    return _tokens(tokenizer, one_line(text))


def common_length(rows: Sequence[Sequence[int]]) -> int:
    """How many leading tokens all rows share."""
    columns = enumerate(zip(*rows, strict=False))
    return next((i for i, column in columns if len(set(column)) > 1), min(map(len, rows)))


@dataclasses.dataclass(frozen=True)
class Chunker:
    """Makes updates of at most `limit` tokens. A text that fits is tokenized once.

    Attributes:
        closes: Adds a missing full stop, at which an associative memory learns to end its answers.
    """

    tokenizer: Tokenizer
    limit: int
    closes: bool = True

    def sentences(self, text: str) -> Iterator[Tokens]:
        """An update for each sentence, together with any that follow it with a pronoun."""
        for passage in passages(normalize(text)):
            yield from self.pieces(passage)

    def pieces(self, text: str, *, verbatim: bool = False) -> list[Tokens]:
        """`text` as one update, or as several if it is too long.

        Args:
            verbatim: If it fits, keep its spacing, as code needs.
        """
        line = one_line(text)
        whole = text if verbatim else line
        statement = functools.lru_cache(maxsize=1024)(self._statement)
        may_fit = len(whole) <= self.limit * CHARACTERS_A_TOKEN_AT_MOST
        if may_fit and len(statement(whole).ids) <= self.limit:
            return [statement(whole)]
        pieces, end = [], 0
        # Not `line`, since a line break may be all that ends a sentence.
        for piece in split_text(
            normalize(text), lambda part: len(statement(part).ids), self.limit, self.limit
        ):
            start = line.index(piece, end)
            pieces.append(statement(piece)._replace(start=start))
            end = start + len(piece)
        return pieces

    def _statement(self, line: str) -> Tokens:
        return _tokens(self.tokenizer, f"{line}." if self.closes and line[-1:].isalnum() else line)


def _tokens(tokenizer: Tokenizer, line: str) -> Tokens:
    # The space makes a word the same tokens wherever it stands.
    [(ids, offsets)] = tokenizer.encode_with_offsets([line and f" {line}"])
    return Tokens(line, ids, [(start - 1, end - 1) for start, end in offsets])
