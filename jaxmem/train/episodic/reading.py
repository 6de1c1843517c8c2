"""The main phase: the reader learns to answer from what the finder recalls."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxmem.backbone.batching import bucket
from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.episodic import pages, recall, slots, writing
from jaxmem.memory.episodic.answering import Answerer
from jaxmem.memory.episodic.contents import Contents
from jaxmem.memory.episodic.extractor import RULED_OUT, SPAN_TOKENS, VERDICTS, Extractor, Page
from jaxmem.memory.episodic.slots import AnyArray
from jaxmem.text.words import UNKNOWN, quotation
from jaxmem.train.config import SourceConfig
from jaxmem.train.episodic.corpus import DRAWS_A_STREAM, Corpus
from jaxmem.train.episodic.questions import Question
from jaxmem.train.inputs.sources import GENERATED
from jaxmem.train.retention import Metrics
from jaxmem.train.step import Objective

_TARGETS, _MENTIONS = 24, 3
# The questions tried for a row, and the least and most of it that a short page takes.
_NATURAL_PAGES, _GENERATED_PAGES, _CHAT_PAGES = (4, 0.25, 0.5), (6, 0.15, 0.45), (5, 0.2, 0.45)
_SHORTEST = 20  # Tokens left in a row, below which no further question is tried.
# Questions made unanswerable: by asking them of another stream, or by withholding their episode.
_MISPLACED, _WITHHELD = 0.07, 0.06


class Row(NamedTuple):
    """Axes: G targets, M mentions, of which any will do."""

    page: Page
    targets: Int[AnyArray, "*B G M 2"]  # Indices into `SpanScores.replies`, or -1.
    shares: Float[AnyArray, "*B G"]  # A question's add up to 1.
    several: Float[AnyArray, "*B T"]  # At a question's first token 1 or -1, and elsewhere 0.


class Held(NamedTuple):
    """A stream in a state. An episode that was later repeated has no place."""

    contents: Contents
    places: dict[int, int]


class RowBuilder:
    def __init__(self, corpus: Corpus, answerer: Answerer) -> None:
        self._corpus, self._config, self._index = corpus, answerer.config, answerer.index
        self.held = functools.lru_cache(maxsize=1024)(self._held)

    def posed(
        self, source: SourceConfig, draw: int, misplaced: bool, held_out: bool = False
    ) -> tuple[Held, Question] | None:
        number, visit = self._corpus.drawn(source, draw, held_out)
        if not (questions := self._corpus.annotated(source, number).questions):
            return None
        question = questions[visit % len(questions)]
        # Elsewhere, another stream may well answer the same question.
        if misplaced and source.name in ("squad", "synthetic"):
            other, _ = self._corpus.drawn(source, draw + 101, held_out)
            if other != number:
                return self.held(source, other), Question(question.text, UNKNOWN, (), (), "absent")
        held = self.held(source, number)
        needed = [*(at for at, _ in question.spans), *question.evidence[-1:]]
        return (held, question) if held.places.keys() >= set(needed) else None

    def row(self, source: SourceConfig, number: int, progress: float) -> Row:
        """Short pages teach more for their cost, so full ones are rare until late in the run."""
        rng, length = np.random.default_rng(number), self._config.context_tokens
        targets = np.full((_TARGETS, _MENTIONS, 2), -1, np.int32)
        shares, several = np.zeros(_TARGETS, np.float32), np.zeros(length, np.float32)
        is_full = rng.random() < (0.5 if progress > 0.8 or source.name == "babi" else 0.1)
        taken, used, filled = [], 0, 0
        usual = _GENERATED_PAGES if source.name in GENERATED else _NATURAL_PAGES
        draws, least, most = _CHAT_PAGES if source.name == "chats" else usual
        for draw in range(number * draws, (number + 1) * draws):
            limit = length if is_full else int(length * rng.uniform(least, most))
            limit = limit if length - used - limit > _SHORTEST else length - used
            if limit < _SHORTEST or not (example := self._example(source, draw, limit, rng)):
                continue
            page, parts = example
            if used + len(page.ids) > length or filled + len(parts) > _TARGETS:
                continue
            for group, mentions in enumerate(parts, filled):
                for slot, (first, last) in enumerate(mentions[:_MENTIONS]):
                    column = used + last if last >= 0 else length + len(VERDICTS) + last
                    targets[group, slot] = used + first, column
                shares[group] = 1 / len(parts)
            several[used] = 1 if len(parts) > 1 else -1
            taken.append(page)
            used, filled = used + len(page.ids), filled + len(parts)
        return Row(pages.row_of(taken, length), targets, shares, several)

    def _example(
        self, source: SourceConfig, draw: int, limit: int, rng: np.random.Generator
    ) -> tuple[Page, list[list[tuple[int, int]]]] | None:
        """A page, and for each part of the answer the spans that give it; a verdict is negative."""
        if not (posed := self.posed(source, draw, rng.random() < _MISPLACED)):
            return None
        (contents, places), question = posed
        given, barred = [places[at] for at in question.evidence if at in places], []
        if (
            rng.random() < _WITHHELD
            and len(question.spans) == len(given) == 1
            and source.name != "babi"
        ):
            given, barred = [], given
        recalled, most = (
            recall.recall(self._index, contents, question.text),
            self._config.context_tokens,
        )
        shown = pages.fitted(self._index.tokenizer, contents, recalled, limit, most, given, barred)
        if not {extent.place for extent in shown.extents} >= set(given[-1:]):
            return None
        if not shown.extents or (barred and quotation(question.spans[0][1]).search(shown.text)):
            return None
        if verdict := UNKNOWN if barred else question.verdict:
            return shown.page, [[(0, VERDICTS.index(verdict) - len(VERDICTS))]]
        targets = [_mentions(shown, places[at], text) for at, text in question.spans]
        return (shown.page, targets) if all(targets) else None

    def _held(self, source: SourceConfig, number: int) -> Held:
        (entries, questions, _), index = self._corpus.annotated(source, number), self._index
        index.queries([each.text for each in questions[:DRAWS_A_STREAM]])  # In one batch.
        serials = list(itertools.accumulate((entry.size for entry in entries), initial=1))
        size = bucket(serials[-1], 128)
        state = slots.blank_state(size, self._config.key_dim, len(index.embeddings))
        state, _ = writing.write(index, state, entries)
        contents = Contents(state, index.tokenizer)
        by_serial = {int(contents.slots.serial[place]): place for place in contents.places}
        places = {at: by_serial[serial] for at, serial in enumerate(serials) if serial in by_serial}
        return Held(contents, places)


def _mentions(shown: pages.ExtractorInput, place: int, answer: str) -> list[tuple[int, int]]:
    """The first and last token of `answer` in an episode, or in what opens its line."""
    extent = next(extent for extent in shown.extents if extent.place == place)
    starts, ends = np.flatnonzero(shown.page.may_start), np.flatnonzero(shown.page.may_end)
    found = []
    for reach in ((extent.start, extent.end), extent.prefix):
        for match in quotation(answer).finditer(shown.text, *reach):
            first = starts[shown.offsets[starts, 0] <= match.start()][-1:]
            last = ends[shown.offsets[ends, 1] >= match.end()][:1]
            if len(first) and len(last) and last[0] - first[0] < SPAN_TOKENS:
                found.append((int(first[0]), int(last[0])))
    return [span for span in dict.fromkeys(found) if len(set(shown.page.lines[list(span)])) == 1]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ReaderObjective(Objective):
    def totals(self, learned: Extractor, frozen: Decoder, batch: Row, keys: object) -> Metrics:
        replies, several = learned(frozen, batch.page)
        first, last = batch.targets[..., 0], batch.targets[..., 1]
        scores = replies[jnp.arange(len(replies))[:, None, None], first, last]
        scores = jax.nn.logsumexp(jnp.where(first >= 0, scores, RULED_OUT), axis=-1)
        is_unknown = last[..., 0] == batch.page.ids.shape[1] + VERDICTS.index(UNKNOWN)
        shares = batch.shares * jnp.where(is_unknown, self.loss.unknown, 1)
        answering = -jnp.sum(jnp.where(batch.shares > 0, shares * scores, 0))
        counting = jnp.sum(jnp.abs(batch.several) * jax.nn.softplus(-batch.several * several))
        return {
            "loss": answering + counting,
            "answering": answering,
            "likely_right": jnp.sum(batch.shares * (jnp.exp(scores) > batch.shares / 2)),
            "count": batch.shares.sum(),
            "tokens": jnp.sum(batch.page.segments > 0),
            "updates": jnp.zeros(()),
        }
