"""Finds where a text gives an answer, for facts that do not say."""

import dataclasses
import re
from collections.abc import Iterable, Sequence

from jaxmem.data.stream import Chunk, Evidence, Fact, Stream
from jaxmem.text.words import UNKNOWN, quotation

_WORD = re.compile(r"\w+")
_CORE = re.compile(r"\w(?:.*\w)?")  # An answer without its outer punctuation.
_CHUNKS_BACK = 64


def with_evidence(stream: Stream) -> Stream:
    """`stream` with each answer found in its own chunk, or else in one shortly before."""
    texts = [chunk.text for chunk in stream.chunks]

    def placed(fact: Fact, number: int) -> Fact:
        # The answer as typed comes first, or "C++" and "-5" would be taught as "C" and "5".
        whole = fact.answer.rstrip(".!,;") or fact.answer
        for numbers in ([number], range(number - 1, max(number - _CHUNKS_BACK, 0) - 1, -1)):
            extents = [Evidence(each, 0, len(texts[each])) for each in numbers]
            span = _best_mention(whole, fact, texts, extents) or find_answer(fact, texts, extents)
            if span:
                return dataclasses.replace(fact, evidence=(span,))
            if whole.lower() == UNKNOWN:
                return dataclasses.replace(fact, kind="absent")
            if whole.lower() in ("yes", "no"):  # Another statement's "no" is not this answer.
                break
        return fact

    chunks = (
        Chunk(chunk.text, tuple(placed(fact, number) for fact in chunk.facts))
        for number, chunk in enumerate(stream.chunks)
    )
    return Stream(stream.name, tuple(chunks))


def find_answer(fact: Fact, texts: Sequence[str], extents: Iterable[Evidence]) -> Evidence | None:
    """The answer, less its outer punctuation, within `extents` of `texts`."""
    if fact.kind == "absent" or not (core := _CORE.search(" ".join(fact.answer.split()))):
        return None
    return _best_mention(core[0], fact, texts, extents)


def _best_mention(
    phrase: str, fact: Fact, texts: Sequence[str], extents: Iterable[Evidence]
) -> Evidence | None:
    """Of several mentions, the one whose chunk shares the most words with the question."""
    pattern = quotation(phrase)
    spans = [
        Evidence(chunk, *found.span())
        for chunk, start, end in extents
        if (found := pattern.search(texts[chunk], start, end))
    ]
    asked = set(_WORD.findall(fact.question.lower()))
    return max(
        spans,
        key=lambda span: len(asked.intersection(_WORD.findall(texts[span.chunk].lower()))),
        default=None,
    )
