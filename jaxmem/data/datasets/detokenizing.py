"""Takes out the spaces that a Treebank tokenizer put around punctuation and clitics."""

import re

_QUOTED = re.compile(r'" ([^"]*?) "')
_ADDED_SPACE = re.compile(
    r"""
      [ ] (?= [,.!?;:%)\]}]+ (?!\w) | (?: ['\u2019](?:s|m|d|re|ve|ll) | n['\u2019]t ) \b )
    | (?<= [(\[{$] ) [ ]
    | (?<= \bgon | \bwan ) [ ] (?= na\b )
    | (?<= \bgot ) [ ] (?= ta\b )
    """,
    re.VERBOSE | re.IGNORECASE,
)


def detokenize(text: str) -> str:
    """Only spaces are removed. Those around a hyphen stay, since it may have been a dash."""
    return _ADDED_SPACE.sub("", _QUOTED.sub(r'"\1"', text))


def span_after_detokenizing(text: str, start: int, end: int) -> tuple[int, int]:
    """Where `text[start:end]`, which has no outer space, is in `detokenize(text)`."""
    kept = [at for at, character in enumerate(detokenize(text)) if character != " "]
    first, stop = (at - text.count(" ", 0, at) for at in (start, end))
    return kept[first], kept[stop - 1] + 1
