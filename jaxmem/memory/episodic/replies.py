"""From the reader's scores to a reply, and the signs that it is right."""

import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.episodic.extractor import VERDICTS, Extractor, Page
from jaxmem.memory.episodic.pages import ExtractorInput
from jaxmem.memory.episodic.recall import Found, Recalled
from jaxmem.memory.episodic.speakers import ASKED_ABOUT
from jaxmem.text.words import words

_SPANS = 32
_SURELY = 1e-4  # Probabilities are kept this far from 0 and 1.
_SHARE_OF_THE_BEST = 0.1  # What another of several spans must reach.
_PAIRS = {"(": ")", "[": "]", "\u201c": "\u201d"}
_LOOSE_ENDS = re.compile(r"^(?:[,;:|*\u2022]|- )+ ?|(?: ?[,;:|*])+$|(?<!\.\w)[.!?]$")


class Best(NamedTuple):
    """What is needed of a row with one question."""

    first: Int[Array, "*B spans"]
    last: Int[Array, "*B spans"]
    chances: Float[Array, "*B spans"]
    verdicts: Float[Array, "*B 3"]
    several: Float[Array, "*B"]


@jax.jit
def read(reader: Extractor, decoder: Decoder, page: Page) -> Best:
    replies, several = reader(decoder, page)
    length = page.ids.shape[1]
    scores, flat = jax.lax.top_k(replies[..., :length].reshape(len(replies), -1), _SPANS)
    verdicts = jnp.exp(replies[:, 0, length:])
    return Best(flat // length, flat % length, jnp.exp(scores), verdicts, several[:, 0])


class Candidate(NamedTuple):
    """The best reply other than `unknown`.

    Attributes:
        places: The episodes that it is copied from. Yes and no rest on the best match.
        signs: A constant; the reader's log-odds for it, and against `unknown`; its episode's
            log-probability in recall; how much of the question was matched; whether it is yes or
            no; whether it is several spans; recall's log-odds of a match; how like the question
            its episode is; and whether the question is about any speaker.
    """

    text: str
    places: list[int]
    signs: Float[np.ndarray, " SIGNS"]


class _Span(NamedTuple):
    first: int
    last: int
    chance: float
    text: str
    place: int


def candidate(
    shown: ExtractorInput, best: Best, recalled: Recalled, recall_weight: float
) -> Candidate:
    found = recalled.found
    spans = _spans(shown, best, found, recall_weight)
    unknown, *answers = (float(chance) for chance in best.verdicts)
    # Spans that differ by a word split one belief, so each is backed by those that it overlaps.
    backing = [sum(other.chance * _agreement(span, other) for other in spans) for span in spans]
    is_verdict, parts = max(answers) > max(backing, default=0), []
    if is_verdict or not spans:
        text, chance = VERDICTS[1 + int(np.argmax(answers))], max(answers)
        places = [int(found.best[0])]
    else:
        parts = _several(spans) if best.several > 0 else [spans[int(np.argmax(backing))]]
        text = ", ".join(part.text for part in parts)
        chance = sum(backing[spans.index(part)] for part in parts)
        places = list(dict.fromkeys(part.place for part in parts))
    signs = [
        1,
        _odds(chance),
        -_odds(unknown),
        max(float(np.max(found.chances[places])), np.log(_SURELY)),
        found.coverage,
        is_verdict,
        len(parts) > 1,
        _odds(float(np.exp(found.match))),
        4 * np.max(found.similarity[places]),
        np.any(recalled.scope.roles == ASKED_ABOUT),
    ]
    return Candidate(text, places, np.array(signs, np.float32))


def _spans(shown: ExtractorInput, best: Best, found: Found, recall_weight: float) -> list[_Span]:
    spans = []
    for first, last, chance in zip(*(each.tolist() for each in best[:3]), strict=True):
        if chance > 0 and (
            text := _trimmed(shown.text[shown.offsets[first, 0] : shown.offsets[last, 1]])
        ):
            spans.append(_Span(first, last, chance, text, shown.holder(first)))
    recalled = np.maximum([found.chances[span.place] for span in spans], np.log(_SURELY))
    weighed = np.array([span.chance for span in spans], float) * np.exp(recall_weight * recalled)
    weighed *= sum(span.chance for span in spans) / max(weighed.sum(), 1e-300)
    spans = [span._replace(chance=float(new)) for span, new in zip(spans, weighed, strict=True)]
    return sorted(spans, key=lambda span: -span.chance)


def _agreement(span: _Span, other: _Span) -> float:
    if span.text == other.text:
        return 1.0
    shared = min(span.last, other.last) - max(span.first, other.first) + 1
    return max(shared, 0) / (max(span.last, other.last) - min(span.first, other.first) + 1)


def _several(spans: list[_Span]) -> list[_Span]:
    parts: list[_Span] = []
    for span in spans:
        is_new = not any(_agreement(span, p) or words(span.text) == words(p.text) for p in parts)
        if is_new and span.chance >= _SHARE_OF_THE_BEST * spans[0].chance:
            parts.append(span)
    return sorted(parts)


def _trimmed(text: str) -> str:
    """Less the punctuation that shares a token with its first or last word."""
    while True:
        shorter = _LOOSE_ENDS.sub("", text).strip()
        for opening, closing in _PAIRS.items():
            if shorter.count(opening) != shorter.count(closing):
                shorter = shorter.removeprefix(opening).removesuffix(closing)
        if shorter.count('"') % 2:
            shorter = shorter.strip('"')
        if shorter == text:
            return text
        text = shorter


def _odds(chance: float) -> float:
    chance = min(max(chance, _SURELY), 1 - _SURELY)
    return float(np.log(chance / (1 - chance)))
