"""One spelling for texts that look the same."""

import re
import unicodedata
from typing import Literal

import regex

TERMINAL_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_INVISIBLE = re.compile(
    r"[\x00\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]|" + TERMINAL_COLOURS.pattern
)
_MARK = r"[[\p{M}\uff9e\uff9f]--\u034f]"
_MANY_MARKS = regex.compile(rf"{_MARK}{{30}}(?={_MARK})", regex.VERSION1)


def composed(form: Literal["NFC", "NFKC"], text: str) -> str:
    """`unicodedata.normalize` in linear time: it sorts each run of marks, so long ones are broken.

    That is done with an invisible joiner, as in Unicode's stream-safe format (UAX 15).
    """
    return (
        text
        if text.isascii()
        else unicodedata.normalize(form, _MANY_MARKS.sub("\\g<0>\u034f", text))
    )


def normalize(text: str) -> str:
    """`text` with its accents composed, plain spaces, and no invisible marks or outer space."""
    return composed("NFC", _INVISIBLE.sub("", text).replace("\xa0", " ")).strip()


def one_line(text: str) -> str:
    """`text` normalised, with its words one space apart."""
    return " ".join(normalize(text).split())


def span_in_one_line(text: str, start: int, end: int) -> tuple[int, int]:
    """Where `text[start:end]` is in `one_line(text)`."""
    # A letter stands in for the span, or the space before it would be stripped.
    return len(one_line(text[:start] + "x")) - 1, len(one_line(text[:end]))
