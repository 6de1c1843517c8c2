"""Packing sentences into chunks of a given number of tokens."""

import re
from collections.abc import Callable, Iterable, Iterator

from jaxmem.errors import InputError
from jaxmem.text.sentences import spaced_sentences

# In "It was Bo who left", "It" stands for nothing earlier.
_REFERS_BACK = re.compile(
    r"(?!It(?: is| was|['\u2019]s) .{1,200} (?:who|that) )"
    r"(?:He|She|They|It|His|Her|Hers|Its|Their|Theirs)(?:['\u2019](?:s|d|ll|re|ve))? "
)
_PASSAGE_SENTENCES = 256
CHARACTERS_A_TOKEN_AT_MOST = 32
"""Only bounds how much is tokenized at once; any text is still handled."""


def split_text(text: str, count_tokens: Callable[[str], int], target: int, limit: int) -> list[str]:
    """Chunks of whole sentences, of about `target` tokens and never more than `limit`.

    A sentence that opens with a pronoun stays with the one before, up to `limit`. Only a sentence
    over `limit` is cut: after a clause if possible, else between words, else between characters.
    Nothing but whitespace is lost.
    """
    if not 1 <= target <= limit:
        raise InputError(f"chunk sizes need 1 <= target <= limit, got {target} and {limit}")
    pieces = (
        piece
        for sentence in spaced_sentences(text)
        for piece in _cut(sentence, count_tokens, limit)
    )
    return [
        chunk.strip()
        for packed in _pack(pieces, target, limit)
        # Token counts are not additive, so the sum that guided the packing proves nothing.
        for chunk, _ in _cut(packed, count_tokens, limit)
    ]


def passages(text: str) -> Iterator[str]:
    """Each sentence, with those that follow it and open with a pronoun."""
    # Facts that share a chunk get confused with each other more often, so nothing else is joined.
    counted = ((sentence, 1) for sentence in spaced_sentences(text))
    return (passage.strip() for passage in _pack(counted, target=1, limit=_PASSAGE_SENTENCES))


def _pack(pieces: Iterable[tuple[str, int]], target: int, limit: int) -> Iterator[str]:
    chunk, total = "", 0
    for piece, tokens in pieces:
        room = limit if _REFERS_BACK.match(piece) else target
        # Joined with a space, lines that lack a full stop would read as one sentence.
        if chunk and (total + tokens > room or chunk.rstrip()[-1].isalnum()):
            yield chunk
            chunk, total = "", 0
        chunk, total = chunk + piece, total + tokens
    if chunk:
        yield chunk


def _cut(text: str, count_tokens: Callable[[str], int], limit: int) -> Iterator[tuple[str, int]]:
    """Pieces of at most `limit` tokens, with their counts."""
    start, widest = 0, limit * CHARACTERS_A_TOKEN_AT_MOST
    width = widest
    while start < len(text):
        piece = text[start : start + width]
        if start + len(piece) < len(text):
            piece = _to_last_break(piece)
        while (tokens := count_tokens(piece.strip())) > limit:
            if len(piece.strip()) == 1:
                raise InputError(f"{piece.strip()!r} alone is over the limit of {limit} tokens")
            piece = _to_last_break(piece[: max(1, len(piece) * limit // tokens)])
        if piece.strip():
            yield piece, tokens
        start += len(piece)
        # In a long run without spaces, go by the last piece, or most is tokenized many times over.
        estimate = max(7 * len(piece) * limit // (8 * max(tokens, 1)), 1)
        is_run = " " not in text[start : start + 3 * estimate] and start + 3 * estimate < len(text)
        width = min(estimate, widest) if is_run else widest


def _to_last_break(text: str) -> str:
    for marks, earliest in (
        ((". ", "; ", ": ", ", ", "\uff0c", "\u3001", "\uff1b"), len(text) // 2),
        ((" ",), 1),
    ):
        ends = [at + len(mark) for mark in marks if (at := text.rfind(mark, earliest)) >= 0]
        if ends:
            return text[: max(ends)]
    return text
