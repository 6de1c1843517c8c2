"""Text as lists of words, in any script, so that case, spacing and punctuation do not count."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import regex
import Stemmer

from jaxmem.text.normalizing import composed

UNKNOWN = "unknown"
"""The right answer to a question about something that was never stated."""

FUNCTION_WORDS = frozenset(
    """a an the this that these those it its he she they him her them his their i you your we my s
    is are was were be been being am has have had do does did will would can
    of in on at to for from by with as about into and also there here now still currently
    who whom whose which what where when how
    """.split()  # noqa: SIM905
)
"""English words that only hold a sentence together."""

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED_LETTER = regex.compile(f"[{_UNSPACED}]")
_WORD = regex.compile(
    rf"""
      [{_UNSPACED}] \p{{M}}*                      # Scripts without spaces go by character.
    | (?: (?<![\w.]) [-.] )? \d+ (?: [.,:/] \d+ )*  # 3.11 is neither 3 nor 11, and -5 is not 5.
    | [[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+ (?: [+\#]+ (?!\w) )?  # C++ is not C.
    | [\p{{Sc}}\p{{So}}\p{{N}}]
    """,
    regex.VERBOSE | regex.VERSION1,
)
_UNBREAKABLE = regex.compile(
    rf"(?:[\w--[{_UNSPACED}]]|(?<=\d)[.,:](?=\d)|(?<=\w)['\u2019](?=[^\Ws]))+|(?!\s)\X",
    regex.VERSION1,
)
_ARTICLE = regex.compile(r"(?<![\w'-])(?:a|an|the)\s+(?=[\"'*(\u2018\u201c]*\w)")


def words(text: str) -> list[str]:
    """The words of `text` in lower case, without articles or punctuation."""
    folded = composed("NFKC", text).casefold().replace("\u2212", "-")
    return _WORD.findall(_ARTICLE.sub("", folded))


@functools.lru_cache(maxsize=2**14)
def stem(word: str) -> str:
    return Stemmer.Stemmer("english").stemWord(word)


def quotation(phrase: str) -> re.Pattern[str]:
    """Matches `phrase` in any case and spacing, but not as part of a longer word."""
    opening, closing = (
        "" if _UNSPACED_LETTER.match(edge) else boundary
        for edge, boundary in ((phrase[:1], r"(?<!\w)"), (phrase[-1:], r"(?!\w)"))
    )
    return re.compile(opening + r"\s+".join(map(re.escape, phrase.split())) + closing, re.I)


def find(phrase: Sequence[str], text: Sequence[str]) -> list[int]:
    """Where the words `phrase` start in the words `text`."""
    size = len(phrase)
    return [i for i in range(len(text) - size + 1) if size and text[i : i + size] == phrase]


class Word(NamedTuple):
    """A word in lower case, and where it stands in its text."""

    text: str
    start: int
    end: int


def content_words(text: str) -> list[Word]:
    """The words of `text` that are not `FUNCTION_WORDS`."""
    found = (
        Word(composed("NFKC", match[0]).casefold(), *match.span()) for match in _WORD.finditer(text)
    )
    return [word for word in found if word.text not in FUNCTION_WORDS]


def unbreakable(text: str) -> list[tuple[int, int]]:
    """The spans that a quotation takes whole or not at all: words, numbers, single signs."""
    return [match.span() for match in _UNBREAKABLE.finditer(text)]
