"""One spelling for texts that look the same."""

import re
import unicodedata

TERMINAL_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_INVISIBLE = re.compile(r"[\x00\u200b\u2060\ufeff]|" + TERMINAL_COLOURS.pattern)


def normalize(text: str) -> str:
    """`text` with its accents composed, plain spaces, and no invisible marks or outer space."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text).replace("\xa0", " ")).strip()


def one_line(text: str) -> str:
    """`text` normalised, with its words one space apart."""
    return " ".join(normalize(text).split())


def span_in_one_line(text: str, start: int, end: int) -> tuple[int, int]:
    """Where `text[start:end]` is in `one_line(text)`."""
    # A letter stands in for the span, or the space before it would be stripped.
    return len(one_line(text[:start] + "x")) - 1, len(one_line(text[:end]))
