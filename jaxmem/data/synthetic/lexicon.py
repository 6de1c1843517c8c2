"""Names and values, drawn from a small grammar and split three ways by a stable hash."""

import functools
import importlib.resources
import random
import re
import tomllib
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

SPLITS = ("train", "validation", "test")

_T = TypeVar("_T")
_Draw = Callable[[random.Random], str]
CHOICE = re.compile(r"\[([^\[\]]*)\]")
SYMBOL = re.compile(r"<([^<>]+)>")
_ARTICLE = re.compile(r"(?:an?|[Tt]he) ")
_NEEDS_AN = re.compile(r"\b([Aa]) (?=[aeioAEIO]|u(?!ni|ku|s[eu]))")
_COINED_NAMES = 40_000
_FILTERS: dict[str, Callable[[str], str]] = {
    "lower": lambda text: text.lower().replace(" ", "-"),
    "title": str.title,
}


def pick(rng: random.Random, options: Sequence[_T]) -> _T:
    """`rng.choice`, but faster, and using only the draws that Python promises to keep stable."""
    return options[int(rng.random() * len(options))]


def split_of(text: str) -> str:
    """The one split that may use `text`: an eighth each for test and validation."""
    eighth = (zlib.crc32(text.casefold().encode()) * 2654435761 >> 20) % 8
    return "test" if eighth == 0 else "validation" if eighth == 1 else "train"


def without_article(phrase: str) -> str:
    """Answers keep their units and drop their leading article."""
    article = _ARTICLE.match(phrase)
    return phrase[article.end() :] if article else phrase


def fix_articles(text: str) -> str:
    return _NEEDS_AN.sub(r"\1n ", text) if "a " in text else text


def variants(pattern: str) -> list[str]:
    """Every reading of a pattern with `[this|that]` choices, in order."""
    choice = CHOICE.search(pattern)
    if choice is None:
        return [pattern]
    before, after = pattern[: choice.start()], pattern[choice.end() :]
    return [text for option in choice[1].split("|") for text in variants(before + option + after)]


def entries(text: str) -> list[str]:
    """The items of a comma-separated list."""
    return [" ".join(item.split()) for item in text.split(",") if item.strip()]


@functools.cache
def language_file(name: str, package: str = "jaxmem.data.synthetic") -> dict[str, Any]:
    file = importlib.resources.files(package) / "language" / f"{name}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8"))


@functools.cache
def _name_parts() -> dict[str, dict[str, list[str]]]:
    """The real and the syllable-made parts of names, by split and then by list."""
    names = language_file("names")
    lists = {symbol: entries(text) for symbol, text in names["lists"].items()}
    first, middle, last = (names["syllables"][part].split() for part in ("first", "middle", "last"))
    rng = random.Random(0)
    lists["coined"] = [
        pick(rng, first) + (pick(rng, middle) if rng.random() < 0.6 else "") + pick(rng, last)
        for _ in range(_COINED_NAMES)
    ]
    parts: dict[str, dict[str, list[str]]] = {split: {} for split in SPLITS}
    for symbol, words in lists.items():
        for word in dict.fromkeys(words):
            parts[split_of(word)].setdefault(symbol, []).append(word)
    return parts


class Lexicon:
    """The names and values of one split. `language/values.toml` explains the patterns."""

    def __init__(self, split: str) -> None:
        self.split = split
        words = {symbol: entries(text) for symbol, text in language_file("words").items()}
        self._lists = words | _name_parts()[split]
        self._patterns = language_file("values")["patterns"]
        self._compiled: dict[str, _Draw] = {}

    def owns(self, phrase: str) -> bool:
        return split_of(without_article(phrase)) == self.split

    def draw(self, rng: random.Random, pattern: str) -> str:
        """A name or value that no other split can draw."""
        expand = self._compile(pattern)
        for _ in range(10_000):
            phrase = expand(rng)
            if self.owns(phrase):
                return fix_articles(phrase)
        raise LookupError(f"the pattern {pattern!r} has no value in the {self.split} split")

    def fill(self, rng: random.Random, text: str) -> str:
        """Replaces each `<symbol>` in `text` with a word, or a name or value of this split."""

        def replacement(symbol: re.Match[str]) -> str:
            words = self._lists.get(symbol[1])
            return pick(rng, words) if words else self.draw(rng, symbol[0])

        return fix_articles(SYMBOL.sub(replacement, text))

    def _compile(self, pattern: str) -> _Draw:
        if pattern not in self._compiled:
            options = [self._sequence(text) for text in variants(pattern)]
            self._compiled[pattern] = _one_of(options)
        return self._compiled[pattern]

    def _sequence(self, text: str) -> _Draw:
        pieces = SYMBOL.split(text)
        symbols = [self._symbol(name) for name in pieces[1::2]]
        if pieces[::2] == ["", ""]:
            return symbols[0]
        form = "%s".join(piece.replace("%", "%%") for piece in pieces[::2])
        return lambda rng: form % tuple([symbol(rng) for symbol in symbols])

    def _symbol(self, name: str) -> _Draw:
        if ":" in name:
            name, filter_name = name.split(":")
            inner, change = self._symbol(name), _FILTERS[filter_name]
            return lambda rng: change(inner(rng))
        if name[0].isdigit():
            low, high = name.split("-")
            numbers = range(int(low), int(high) + 1)
            return lambda rng: str(pick(rng, numbers)).zfill(len(low))
        if name in self._lists:
            words = self._lists[name]
            return lambda rng: words[int(rng.random() * len(words))]
        return _one_of([self._compile(pattern) for pattern in self._patterns[name]])


def _one_of(options: Sequence[_Draw]) -> _Draw:
    if len(options) == 1:
        return options[0]
    return lambda rng: options[int(rng.random() * len(options))](rng)


@functools.cache
def load_lexicon(split: str) -> Lexicon:
    return Lexicon(split)
