"""Reading the language files, and expanding their patterns."""

import functools
import importlib.resources
import random
import re
import tomllib
from typing import Any

from jaxmem.data.synthetic.lexicon import Lexicon, fix_articles, pick

_CHOICE = re.compile(r"\[([^\[\]]*)\]")
_SYMBOL = re.compile(r"<([^<>]+)>")
_RANGE = re.compile(r"(\d+)-(\d+)")


@functools.cache
def table(name: str) -> dict[str, Any]:
    file = importlib.resources.files(__package__) / "language" / f"{name}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


@functools.cache
def options(text: str) -> tuple[str, ...]:
    """The items of a list that is separated by semicolons or line breaks."""
    return tuple(item.strip() for item in re.split(r"[;\n]", text) if item.strip())


def expand(rng: random.Random, lexicon: Lexicon, pattern: str) -> str:
    """Makes every `[this|that]` choice and draws every `<symbol>`."""

    def draw(symbol: re.Match[str]) -> str:
        if bounds := _RANGE.fullmatch(symbol[1]):
            low, high = bounds.groups()
            return str(pick(rng, range(int(low), int(high) + 1))).zfill(len(low))
        if own := table("names")["symbols"].get(symbol[1]):
            return expand(rng, lexicon, pick(rng, options(own)))
        return lexicon.fill(rng, symbol[0])

    while _CHOICE.search(pattern):
        pattern = _CHOICE.sub(lambda choice: pick(rng, choice[1].split("|")), pattern)
    return fix_articles(_SYMBOL.sub(draw, pattern))
