"""Words as a state's index has them, and a question's words with their relatives."""

import functools
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt

from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.memory.episodic.slots import AnyArray
from jaxmem.text.tokens import Tokens
from jaxmem.text.words import FUNCTION_WORDS, content_words, stem

HASHES = 2**16
TERMS = 32  # One bit of a 32-bit mask each.
CLOSE, RELATIVES = 3, 10
QUERY_TOKENS = 48

_WHOLE_WORD = re.compile(" [a-z]{3,}")


class Query(NamedTuple):
    """Axes: Q terms, R relatives, T tokens. Hash 0 is padding."""

    ids: Int[AnyArray, " T"]
    length: Int[AnyArray, ""]
    terms: UInt[AnyArray, " Q"]
    relatives: UInt[AnyArray, "Q R"]  # The closest first.
    places: Int[AnyArray, " Q"]  # The token in which each term ends.
    required: Bool[AnyArray, " Q"]  # If any is set, an episode must have one of those.
    vector: Float[AnyArray, " E"]  # From the sentence encoder.


@functools.lru_cache(maxsize=2**16)
def word_hash(word: str) -> int:
    return zlib.crc32(stem(word).encode()) % (HASHES - 1) + 1


class Thesaurus:
    """Words are related if the backbone embeds them alike, as it does "bought" and "buy"."""

    def __init__(self, tokenizer: Tokenizer, embeddings: Float[np.ndarray, "V D"]) -> None:
        spelled = {tokenizer.decode([i]): i for i in range(tokenizer.size)}
        rows = {
            word[1:]: i
            for word, i in spelled.items()
            if _WHOLE_WORD.fullmatch(word) and word[1:] not in FUNCTION_WORDS
        }
        table = embeddings[list(rows.values())].astype(np.float32)
        table -= table.sum(axis=0) / max(len(table), 1)
        self._vectors = table / (np.linalg.norm(table, axis=1, keepdims=True) + 1e-9)
        self._words = list(rows)
        self._rows = {word: row for row, word in enumerate(rows)}
        self._found: dict[str, list[int]] = {}

    def relatives(self, word: str) -> list[int]:
        """The hashes of the nearest words that have another stem."""
        if word not in self._rows:
            return []
        if word not in self._found:
            distances = -(self._vectors @ self._vectors[self._rows[word]])
            some = np.argpartition(distances, min(3 * RELATIVES, len(distances) - 1))
            nearest = sorted(some[: 3 * RELATIVES], key=distances.__getitem__)
            hashes = dict.fromkeys(word_hash(self._words[row]) for row in nearest)
            self._found[word] = [each for each in hashes if each != word_hash(word)][:RELATIVES]
        return self._found[word]


def query_of(tokens: Tokens, thesaurus: Thesaurus, vector: Float[np.ndarray, " E"]) -> Query:
    ids = tokens.ids[:QUERY_TOKENS]
    query = Query(
        np.pad(np.array(ids, np.int32), (0, QUERY_TOKENS - len(ids))),
        np.array(len(ids), np.int32),
        np.zeros(TERMS, np.uint16),
        np.zeros((TERMS, RELATIVES), np.uint16),
        np.zeros(TERMS, np.int32),
        np.zeros(TERMS, bool),
        vector,
    )
    ends = [end for _, end in tokens.offsets]
    distinct = {word_hash(word.text): word for word in content_words(tokens.text)}
    for number, (term, word) in enumerate(list(distinct.items())[:TERMS]):
        relatives = thesaurus.relatives(word.text)
        query.terms[number], query.relatives[number, : len(relatives)] = term, relatives
        query.places[number] = min(np.searchsorted(ends, word.end), len(ids) - 1)
    return query


def redirected(query: Query, answered: set[int], names: Sequence[int]) -> Query:
    """A second hop: `query` without the terms that are `answered`, about one of `names`."""
    kept = [number for number, term in enumerate(query.terms) if term and term not in answered]
    kept, names = kept[: TERMS // 2], names[: TERMS // 2]
    terms, relatives, places, required = map(np.zeros_like, query[2:6])
    for new, old in ((terms, query.terms), (relatives, query.relatives), (places, query.places)):
        new[: len(kept)] = old[kept]
    terms[TERMS - len(names) :], required[TERMS - len(names) :] = names, True
    return query._replace(terms=terms, relatives=relatives, places=places, required=required)
