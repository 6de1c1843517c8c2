"""BABILong's names for lengths in tokens: `0k`, `4k`, `1M`."""

import re

from jaxmem.errors import InputError

_LENGTH = re.compile(r"(\d{1,9})([km]?)", re.IGNORECASE)
_UNITS = {"": 1, "k": 1000, "m": 1_000_000}


def parse_length(length: int | str) -> int:
    if not (found := _LENGTH.fullmatch(str(length).strip())):
        raise InputError(f"a length is a number of tokens such as 500, 4k or 1M, not {length!r}")
    return int(found[1]) * _UNITS[found[2].lower()]


def length_name(tokens: int) -> str:
    if tokens % 1000:
        return str(tokens)
    return f"{tokens // 1000}k" if tokens % 1_000_000 or not tokens else f"{tokens // 1_000_000}M"
