"""Finds the words that a lesson is about among the tokens of a packed text."""

import itertools
import re
from typing import NamedTuple

from jaxmem.evaluate.words import FUNCTION_WORDS, content_stems, stem

_ARTICLE = re.compile(r"^(?:the|an?) ", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{3,}")


class Placed(NamedTuple):
    """A text that has been packed: the place of its first token, and each token's characters."""

    text: str
    start: int
    offsets: list[tuple[int, int]]

    def places(self, start: int, end: int) -> list[int]:
        # The offsets count the space that was put before the text.
        inside = (low <= end and high > start + 1 for low, high in self.offsets)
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
        shared = set(content_stems(other)) - set(content_stems(besides))
        runs: list[tuple[int, int]] = []
        for match in _WORD.finditer(self.text):
            if (word := match[0].lower()) not in FUNCTION_WORDS and stem(word) in shared:
                follows = runs and runs[-1][1] + 1 == match.start()
                runs.append((runs.pop()[0] if follows else match.start(), match.end()))
        return self.places(*min(runs, key=lambda run: abs(run[0] - near))) if runs else []
