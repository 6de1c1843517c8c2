"""Reading the language files, and expanding their patterns."""

import functools
import random
import re

from jaxmem.data.synthetic.lexicon import CHOICE, SYMBOL, Lexicon, fix_articles, language_file, pick

_RANGE = re.compile(r"(\d+)-(\d+)")

table = functools.partial(language_file, package=__package__)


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

    while CHOICE.search(pattern):
        pattern = CHOICE.sub(lambda choice: pick(rng, choice[1].split("|")), pattern)
    return fix_articles(SYMBOL.sub(draw, pattern))
