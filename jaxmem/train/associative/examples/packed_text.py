"""Finds the words that a label is about among the tokens of a packed text."""

import itertools
import re
from typing import NamedTuple

from jaxmem.text.tokens import Tokens
from jaxmem.text.words import FUNCTION_WORDS, stem, words

_ARTICLE = re.compile(r"^(?:the|an?) ", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{3,}")
_NO_RELATION = FUNCTION_WORDS | frozenset(
    """according answer based called certainly context fact facts given information known
    mentioned named note notes provided question says stated states sure text above
    """.split()  # noqa: SIM905
)
"""Words that a statement and a question may share without their being what is asked about."""


class PackedText(NamedTuple):
    """A text that has been packed, and the place of its first token."""

    tokens: Tokens
    start: int

    @property
    def text(self) -> str:
        return self.tokens.text

    def places(self, start: int, end: int) -> list[int]:
        inside = (low < end and high > start for low, high in self.tokens.offsets)
        return list(itertools.compress(itertools.count(self.start), inside))

    def mention(self, subject: str, before: int = 0) -> list[int]:
        """The last mention that starts before the character `before`, or else the first."""
        name = re.escape(_ARTICLE.sub("", subject))
        found = re.finditer(rf"(?<!\w){name}(?!\w)", self.text, re.IGNORECASE) if name else ()
        spans = [match.span() for match in found]
        earlier = [span for span in spans if span[0] < before]
        return self.places(*(earlier[-1] if earlier else spans[0])) if spans else []

    def phrase_shared_with(self, other: str, besides: str, near: int = 0) -> list[int]:
        """The run of content words, of those that `other` has too, nearest the character `near`."""
        shared = _stems(other) - _stems(besides)
        runs: list[tuple[int, int]] = []
        for match in _WORD.finditer(self.text):
            if (word := match[0].lower()) not in _NO_RELATION and stem(word) in shared:
                follows = runs and runs[-1][1] + 1 == match.start()
                runs.append((runs.pop()[0] if follows else match.start(), match.end()))
        return self.places(*min(runs, key=lambda run: abs(run[0] - near))) if runs else []


def _stems(text: str) -> set[str]:
    return {stem(word) for word in words(text) if word not in _NO_RELATION}
