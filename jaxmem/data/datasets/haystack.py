"""Hides a bAbI story among the sentences of a book, as BABILong does (Kuratov et al., 2024)."""

import collections
import dataclasses
import itertools
import random
import re
from collections.abc import Iterator, Sequence

from jaxmem.data.datasets.passages import count_words
from jaxmem.data.stream import Chunk, Evidence, Fact
from jaxmem.errors import InputError

# Lengths are counted in characters, so that a stream is the same for every tokenizer.
_CHARACTERS_PER_TOKEN = 4
_LENGTH = re.compile(r"(\d{1,9})([km]?)", re.IGNORECASE)
_UNITS = {"": 1, "k": 1000, "m": 1_000_000}


def parse_length(length: int | str) -> int:
    """A number of tokens, which may have BABILong's name for it."""
    if not (found := _LENGTH.fullmatch(str(length).strip())):
        raise InputError(f"a length is a number of tokens such as 500, 4k or 1M, not {length!r}")
    return int(found[1]) * _UNITS[found[2].lower()]


def length_name(tokens: int) -> str:
    if tokens % 1000:
        return str(tokens)
    return f"{tokens // 1000}k" if tokens % 1_000_000 or not tokens else f"{tokens // 1_000_000}M"


def hide(
    statements: Sequence[str],
    facts: Sequence[Sequence[Fact]],
    prose: Sequence[str],
    tokens: int,
    seed: str,
    chunk_words: int,
) -> Iterator[Chunk]:
    """About `tokens` tokens of chunks, in one pass; `facts` has those of each statement."""
    places: list[tuple[int, int]] = []  # The chunk of each statement, and where in it.
    number, text, words = 0, "", 0
    completed: list[Fact] = []
    for sentence, is_statement in _interleave(statements, prose, tokens, random.Random(seed)):
        size = count_words(sentence)
        if text and words + size > chunk_words:
            yield Chunk(text[:-1], tuple(completed))
            number, text, words, completed = number + 1, "", 0, []
        if is_statement:
            places.append((number, len(text)))
            completed += [_moved(fact, places) for fact in facts[len(places) - 1]]
        text, words = f"{text}{sentence} ", words + size
    yield Chunk(text[:-1], tuple(completed))


def _interleave(
    statements: Sequence[str], prose: Sequence[str], tokens: int, rng: random.Random
) -> Iterator[tuple[str, bool]]:
    """The statements in order, in random gaps of prose that is read on from a random place."""
    room = tokens * _CHARACTERS_PER_TOKEN - sum(len(statement) + 1 for statement in statements)
    start, count = int(rng.random() * len(prose)), 0
    while room > 0:
        room -= len(prose[(start + count) % len(prose)]) + 1
        count += 1
    gaps = collections.Counter(int(rng.random() * (count + 1)) for _ in statements)
    remaining = iter(statements)
    for gap in range(count + 1):
        yield from ((statement, True) for statement in itertools.islice(remaining, gaps[gap]))
        if gap < count:
            yield prose[(start + gap) % len(prose)], False


def _moved(fact: Fact, places: Sequence[tuple[int, int]]) -> Fact:
    spans = []
    for statement, start, end in fact.evidence:
        chunk, offset = places[statement]
        spans.append(Evidence(chunk, offset + start, offset + end))
    return dataclasses.replace(fact, evidence=tuple(spans))
