"""A question and its recalled episodes, set out for the reader."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.memory.episodic import recall, speakers
from jaxmem.memory.episodic.contents import Contents
from jaxmem.memory.episodic.extractor import MARKS, Page
from jaxmem.memory.episodic.terms import word_hash
from jaxmem.text.dates import asks_time
from jaxmem.text.outline import names_speaker, without_time
from jaxmem.text.words import content_words, unbreakable

_OPENING = "Question: "
_ASKS, _SHARED, _UNMET, _UNMET_NAME, _COVERAGE, _LAST_OF_THE_BEST, _RECALL = range(7)
_SPARE_TOKENS = (0, 12, 32, 96)
_FRAME_TOKENS = 8  # "Question:", line breaks, and some slack for the estimate of labels.


class Extent(NamedTuple):
    """Where an episode is in a rendered text, and the "(time) speaker:" that opens its line."""

    place: int
    start: int
    end: int
    prefix: tuple[int, int]


class ExtractorInput(NamedTuple):
    """A page, with the text that it spells."""

    text: str
    offsets: np.ndarray  # The characters of each token, less any space.
    extents: list[Extent]
    page: Page

    def holder(self, token: int) -> int:
        """The place of the episode that a token belongs to, or introduces."""
        start = self.offsets[token, 0]
        return next(extent.place for extent in self.extents if start < extent.end)


def fitted(
    tokenizer: Tokenizer,
    contents: Contents,
    recalled: recall.Recalled,
    size: int,
    limit: int,
    given: Sequence[int] = (),
    barred: Sequence[int] = (),
) -> ExtractorInput:
    """A page of about `size` tokens, and at most `limit`. See `recall.chosen` for the rest."""
    # Dates take much room, and the page's order stands for them unless they are asked about.
    asked = {word.text for word in content_words(recalled.question)}
    times = " ".join(contents.labels(place)[1] for place in recalled.found.best if place >= 0)
    with_times = asks_time(recalled.question) or any(x.text in asked for x in content_words(times))
    room = size - tokenizer.count(recalled.question) - _FRAME_TOKENS
    for spare in _SPARE_TOKENS:  # A page that is cut short would lose its latest statement.
        places = recall.chosen(contents, recalled, room - spare, given, barred, with_times)
        shown = extractor_input(tokenizer, contents, recalled, places, limit, with_times)
        if shown.offsets[-1, 1] == len(shown.text):
            break
    return shown


def extractor_input(
    tokenizer: Tokenizer,
    contents: Contents,
    recalled: recall.Recalled,
    places: Sequence[int],
    limit: int,
    with_times: bool = True,
) -> ExtractorInput:
    """At most `limit` tokens. An estimate chose `places`, so the last may be cut short."""
    opening = f"{_OPENING}{recalled.question}\n"
    text, extents = render(contents, places, opening, "\n\n", with_times)
    [(ids, spans)] = tokenizer.encode_with_offsets([text])
    ids, spans = ids[:limit], spans[:limit]
    starts = np.array([end - len(text[start:end].lstrip()) for start, end in spans])
    ends = starts + [len(text[start:end].strip()) for start, end in spans]
    offsets = np.stack([starts, ends], axis=1)
    line_starts = sorted({extent.prefix[0] for extent in extents})
    lines = np.searchsorted(line_starts, starts, side="right")
    inside = np.zeros(len(text) + 1, bool)
    for start, end in unbreakable(text):
        inside[start + 1 : end] = True
    # The bytes of one character may be several tokens, which then all have its offsets.
    is_cut = np.append(starts[1:] < ends[:-1], False)
    is_text = (lines > 0) & (starts < ends)
    page = Page(
        ids=np.array(ids, np.int32),
        segments=np.ones(len(ids), np.int32),
        marks=_marks(text, len(opening) - 1, extents, recalled)[starts],
        lines=lines.astype(np.int32),
        may_start=is_text & ~inside[starts] & ~np.roll(is_cut, 1),
        may_end=is_text & ~inside[ends] & ~is_cut,
    )
    return ExtractorInput(text, offsets, extents, page)


def row_of(pages: Sequence[Page], length: int) -> Page:
    """`pages` end to end, padded to `length` tokens."""
    whole, real = np.zeros(0, np.int32), np.zeros(0, bool)
    nothing = Page(whole, whole, np.zeros((0, MARKS), np.float32), whole, real, real)
    numbered = [page._replace(segments=n * page.segments) for n, page in enumerate(pages, 1)]

    def joined(*parts: np.ndarray) -> np.ndarray:
        whole = np.concatenate(parts)
        return np.pad(whole, [(0, length - len(whole)), *[(0, 0)] * (whole.ndim - 1)])

    return jax.tree.map(joined, nothing, *numbered)


def render(
    contents: Contents,
    places: Sequence[int],
    opening: str = "",
    gap: str = "\n",
    with_times: bool = True,
) -> tuple[str, list[Extent]]:
    """Episodes as lines of "(time) speaker: text". Sentences that ran on when written do so here.

    Args:
        gap: What stands between episodes that were not written one after the other.
    """
    text = opening
    extents: list[Extent] = []
    for place in places:
        speaker, time, _ = contents.labels(place)
        said = without_time(contents.text(place), time)
        follows = bool(extents) and contents.before(place) == extents[-1].place
        if follows and not contents.slots.opens[place]:
            text, prefix = text + " ", extents[-1].prefix
        else:
            if text:
                text += "\n" if follows or not extents else gap
            start, is_named = len(text), bool(speaker) and names_speaker(said, speaker)
            text += f"({time}) " if with_times and time and time not in said else ""
            text += f"{speaker}: " if speaker and not is_named else ""
            prefix = (start, len(text) + (said.index(": ") if is_named else 0))
        extents.append(Extent(place, len(text), len(text) + len(said), prefix))
        text += said
    return text, extents


def _marks(
    text: str, asked: int, extents: Sequence[Extent], recalled: recall.Recalled
) -> np.ndarray:
    by_character = np.zeros((len(text) + 1, MARKS), np.float32)
    by_character[:asked, _ASKS] = 1
    words = [(word_hash(w.text), w.start, w.end) for w in content_words(text) if w.start > 0]
    wanted = {term for term, start, _ in words if start < asked}
    shared = [word for word in words if word[1] >= asked and word[0] in wanted]
    met = {term for term, _, _ in shared}
    for term, start, end in words:
        if term in met:
            by_character[start:end, _SHARED] = 1
        elif start < asked:
            by_character[start:end, _UNMET] = 1
            by_character[start:end, _UNMET_NAME] = not text[start].islower()
    counts = [
        len({term for term, at, _ in shared if start <= at < end or prefix[0] <= at < prefix[1]})
        for _, start, end, prefix in extents
    ]
    for extent, count in zip(extents, counts, strict=True):
        by_character[extent.start : extent.end, _COVERAGE] = count / max(len(wanted), 1)
    if any(counts):
        last = extents[len(counts) - 1 - int(np.argmax(counts[::-1]))]
        by_character[last.start : last.end, _LAST_OF_THE_BEST] = 1
    for place, start, end, _ in extents:
        role, found = recalled.scope.roles[place], recalled.found
        by_character[start:end, _RECALL:] = (
            role == speakers.ASKED_ABOUT,
            role >= speakers.SOMEBODY_ELSE,
            2 * float(found.similarity[place]),
            max(1 + float(found.chances[place]) / 6, 0),
        )
    return by_character
