"""The words and marks that a scorer looks past in a reply."""

import regex

from jaxmem.text.words import FUNCTION_WORDS, stem, words

_BULLET = regex.compile(r"^[ \t]*(?:[-*+\u2022\u2013]|\(?\d{1,3}[.)])[ \t]+", regex.MULTILINE)
_SENTENCE_END = regex.compile(
    r"""
      (?<= [.!?;] ["')*]* ) (?<! \s\p{L}\. | \b(?:dr|mrs?|ms|mx|prof|st|mt|capt)\. ) \s+
    | (?<= [\u3002\uff01\uff1f] )
    | \n
    """,
    regex.IGNORECASE | regex.VERBOSE,
)

NEGATIONS = frozenset("no not never neither nor t cannot".split())  # noqa: SIM905
FRAMING_WORDS = FUNCTION_WORDS | frozenset(
    """answer question based according given provided above stated states mentioned says
    fact facts text context information note notes named called known sure certainly
    """.split()  # noqa: SIM905
)
"""English words that can frame an answer without being one."""


def sentences(text: str) -> list[str]:
    """Its sentences and lines, without bullets or numbering."""
    return [part for part in _SENTENCE_END.split(without_bullets(text)) if part.strip()]


def without_bullets(text: str) -> str:
    return _BULLET.sub("", text)


def is_listed(line: str) -> bool:
    return _BULLET.match(line) is not None


def content_stems(text: str) -> list[str]:
    return [stem(word) for word in words(text) if word not in FRAMING_WORDS]
