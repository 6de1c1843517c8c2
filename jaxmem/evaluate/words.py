"""Text as lists of words, in any script, so that case, spacing and punctuation do not count."""

import functools
import unicodedata
from collections.abc import Sequence

import regex
import Stemmer

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"""
      [{_UNSPACED}] \p{{M}}*                      # Scripts without spaces go by character.
    | (?: (?<![\w.]) [-.] )? \d+ (?: [.,:/] \d+ )*  # 3.11 is neither 3 nor 11, and -5 is not 5.
    | [[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+ (?: [+\#]+ (?!\w) )?  # C++ is not C.
    | [\p{{Sc}}\p{{So}}\p{{N}}]
    """,
    regex.VERBOSE | regex.VERSION1,
)
_ARTICLE = regex.compile(r"(?<![\w'-])(?:a|an|the)\s+(?=[\"'*(\u2018\u201c]*\w)")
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
FUNCTION_WORDS = frozenset(
    """a an the this that these those it its he she they him her them his their i you your we my s
    is are was were be been being am has have had do does did will would can
    of in on at to for from by with as about into and also there here now still currently
    who whom whose which what where when how
    answer question based according given provided above stated states mentioned says
    fact facts text context information note notes named called known sure certainly
    """.split()  # noqa: SIM905
)
"""English words that can frame an answer without being one."""


def words(text: str) -> list[str]:
    """The words of `text` in lower case, without articles or punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    return _WORD.findall(_ARTICLE.sub("", folded))


def sentences(text: str) -> list[str]:
    """Its sentences and lines, without bullets or numbering."""
    return [part for part in _SENTENCE_END.split(_BULLET.sub("", text)) if part.strip()]


def is_listed(line: str) -> bool:
    return _BULLET.match(line) is not None


@functools.lru_cache(maxsize=2**14)
def stem(word: str) -> str:
    return Stemmer.Stemmer("english").stemWord(word)


def content_stems(text: str) -> list[str]:
    return [stem(word) for word in words(text) if word not in FUNCTION_WORDS]


def find(phrase: Sequence[str], text: Sequence[str]) -> list[int]:
    """Where the words `phrase` start in the words `text`."""
    size = len(phrase)
    return [i for i in range(len(text) - size + 1) if size and text[i : i + size] == phrase]
