"""Recall, then reading: the whole way from a question to a reply."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxmem.backbone import Backbone, Completion
from jaxmem.errors import InputError
from jaxmem.memory.episodic import pages, recall, replies
from jaxmem.memory.episodic.contents import Contents, Episode
from jaxmem.memory.episodic.finder import Finder
from jaxmem.memory.episodic.network import EpisodicNetwork
from jaxmem.memory.episodic.terms import Query, Thesaurus, query_of
from jaxmem.sharding import to_host
from jaxmem.text.tokens import Tokens, tokenize
from jaxmem.text.words import UNKNOWN, unbreakable

_LENGTH_STEP = 64
_SPARE_TOKENS = (0, 12, 32, 96)
_FRAME_TOKENS = 8  # "Question:", line breaks, and some slack for the estimate of labels.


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
    found: recall.Found


@dataclasses.dataclass(frozen=True)
class Answerer:
    backbone: Backbone
    network: EpisodicNetwork

    @functools.cached_property
    def embeddings(self) -> Float[Array, "V D"]:
        """On one device, like `finder`: a state is never divided, and each process has its own."""
        return self._local(self.backbone.decoder.embeddings)

    @functools.cached_property
    def finder(self) -> Finder:
        return self._local(self.network.finder)

    @functools.cached_property
    def thesaurus(self) -> Thesaurus:
        return Thesaurus(self.backbone.tokenizer, np.asarray(self.embeddings))

    def query(self, text: str) -> Query:
        return query_of(self._tokens(text), self.thesaurus)

    def retrieve(self, contents: Contents, question: str) -> recall.Recalled:
        return recall.recall(self.finder, self.embeddings, contents, self.query(question))

    def extractor_input(
        self,
        contents: Contents,
        question: str,
        recalled: recall.Recalled,
        limit: int,
        given: Sequence[int] = (),
        barred: Sequence[int] = (),
    ) -> pages.ExtractorInput:
        tokens = self._tokens(question)
        room = limit - len(tokens.ids) - _FRAME_TOKENS
        most = self.network.reader.config.context_tokens
        for spare in _SPARE_TOKENS:  # A page that is cut short would lose its latest statement.
            places = recall.chosen(contents, recalled, room - spare, given, barred)
            shown = pages.extractor_input(
                self.backbone.tokenizer, contents, tokens.text, places, most
            )
            if shown.offsets[-1, 1] == len(shown.text):
                break
        return shown

    def consider(
        self, contents: Contents, question: str, barred: Sequence[int] = ()
    ) -> Considered | None:
        """None if the state holds nothing."""
        limit = self.network.reader.config.context_tokens
        if (length := len(self._tokens(question).ids)) > limit // 2:
            raise InputError(f"a question may have {limit // 2} tokens, not {length}")
        if (recalled := self.retrieve(contents, question)).found.best[0] < 0:
            return None
        shown = self.extractor_input(contents, question, recalled, limit, barred=barred)
        row = pages.row_of([shown.page], -(-len(shown.page.ids) // _LENGTH_STEP) * _LENGTH_STEP)
        batch = jax.tree.map(lambda array: array[None], row)
        best = jax.device_get(replies.read(self.network.reader, self.backbone.decoder, batch))
        return Considered(shown, jax.tree.map(lambda array: array[0], best), recalled.found)

    def answer(
        self, contents: Contents, question: str, max_tokens: int, barred: Sequence[int] = ()
    ) -> Answer:
        if not (considered := self.consider(contents, question, barred)):
            return Answer(UNKNOWN, 1, False, 1.0)
        calibration = self.network.calibration
        text, places, signs = replies.candidate(*considered, float(calibration.recall_weight[...]))
        confidence = float(1 / (1 + np.exp(-signs @ np.asarray(calibration.weights[...]))))
        if confidence < calibration.least_confidence[...]:
            return Answer(UNKNOWN, 1, False, 1 - confidence)
        chances = np.exp(considered.found.chances)
        episodes = tuple(contents.episode(place, float(chances[place])) for place in places)
        text, count, truncated = within(self.backbone, text, max_tokens)
        return Answer(text, count, truncated, confidence, episodes)

    def _local(self, tree: Any) -> Any:
        is_spread = self.backbone.placement.mesh is not None
        return jax.device_put(jax.tree.map(to_host, tree)) if is_spread else tree

    def _tokens(self, question: str) -> Tokens:
        if not isinstance(question, str):
            raise InputError(f"a question must be text, not {question!r:.60}")
        if not (tokens := tokenize(self.backbone.tokenizer, question)).text:
            raise InputError("the question is empty")
        return tokens


def within(backbone: Backbone, text: str, max_tokens: int) -> tuple[str, int, bool]:
    """The whole words of `text` that fit the allowance, their tokens, and whether any were cut."""
    [(ids, offsets)] = backbone.tokenizer.encode_with_offsets([text])
    if len(ids) <= max_tokens:
        return text, len(ids), False
    ends = (end for _, end in unbreakable(text) if end <= offsets[max_tokens][0])
    return text[: max(ends, default=0)], max_tokens, True
