"""Recall, then reading: the whole way from a question to a reply."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from jaxmem.backbone import Backbone, Completion
from jaxmem.errors import InputError
from jaxmem.memory.episodic import pages, recall, replies
from jaxmem.memory.episodic.config import EpisodicConfig
from jaxmem.memory.episodic.contents import Contents, Episode
from jaxmem.memory.episodic.index import Embed, Index, embedder
from jaxmem.memory.episodic.network import EpisodicNetwork
from jaxmem.sharding import to_host
from jaxmem.text import dates
from jaxmem.text.words import UNKNOWN, unbreakable

_LENGTH_STEP = 64


@dataclasses.dataclass(frozen=True)
class Answer(Completion):
    """A reply from an episodic memory.

    Attributes:
        confidence: The chance that it is right. For `unknown`, that the best guess was wrong.
        episodes: Those that it was taken from; none for `unknown`.
    """

    confidence: float
    episodes: tuple[Episode, ...] = ()


class Considered(NamedTuple):
    """The arguments of `replies.candidate` that cost anything."""

    shown: pages.ExtractorInput
    best: replies.Best
    recalled: recall.Recalled


@dataclasses.dataclass(frozen=True)
class Answerer:
    """`embed` stands in for the config's encoder."""

    config: EpisodicConfig
    backbone: Backbone
    network: EpisodicNetwork
    embed: Embed | None = None

    @functools.cached_property
    def index(self) -> Index:
        arrays = self.network.finder, self.backbone.decoder.embeddings
        if self.backbone.placement.mesh is not None:
            arrays = jax.device_put(jax.tree.map(to_host, arrays))
        embed = self.embed or embedder(self.config)
        return Index(self.config, self.backbone.tokenizer, *arrays, embed)

    def consider(
        self, contents: Contents, question: str, allowed: Bool[np.ndarray, " N"] | bool = True
    ) -> Considered | None:
        """None if the state holds nothing that may be read."""
        limit = self.config.context_tokens
        if (length := len(self.index.tokens(question).ids)) > limit // 2:
            raise InputError(f"a question may have {limit // 2} tokens, not {length}")
        if (recalled := recall.recall(self.index, contents, question, allowed)).found.best[0] < 0:
            return None
        shown = pages.fitted(self.backbone.tokenizer, contents, recalled, limit, limit)
        row = pages.row_of([shown.page], -(-len(shown.page.ids) // _LENGTH_STEP) * _LENGTH_STEP)
        batch = jax.tree.map(lambda array: array[None], row)
        best = jax.device_get(replies.read(self.network.reader, self.backbone.decoder, batch))
        return Considered(shown, jax.tree.map(lambda array: array[0], best), recalled)

    def answer(
        self,
        contents: Contents,
        question: str,
        max_tokens: int,
        allowed: Bool[np.ndarray, " N"] | bool = True,
    ) -> Answer:
        if not (considered := self.consider(contents, question, allowed)):
            return Answer(UNKNOWN, 1, False, 1.0)
        calibration = self.network.calibration
        text, places, signs = replies.candidate(*considered, float(calibration.recall_weight[...]))
        weights = np.asarray(calibration.weights[...])
        confidence = float(1 / (1 + np.exp(-signs[: len(weights)] @ weights)))
        if confidence < calibration.least_confidence[...]:
            return Answer(UNKNOWN, 1, False, 1 - confidence)
        if dates.asks_time(question) and (day := contents.date(places[0])):
            text = dates.as_date(text, day)
        score = considered.recalled.found.score
        episodes = tuple(contents.episode(place, score(place)) for place in places)
        text, count, truncated = within(self.backbone, text, max_tokens)
        return Answer(text, count, truncated, confidence, episodes)


def within(backbone: Backbone, text: str, max_tokens: int) -> tuple[str, int, bool]:
    """The whole words of `text` that fit the allowance, their tokens, and whether any were cut."""
    [(ids, offsets)] = backbone.tokenizer.encode_with_offsets([text])
    if len(ids) <= max_tokens:
        return text, len(ids), False
    ends = (end for _, end in unbreakable(text) if end <= offsets[max_tokens][0])
    return text[: max(ends, default=0)], max_tokens, True
