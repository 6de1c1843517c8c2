"""The peer on natural text: BM25 and MiniLM find sentences, and DistilBERT-SQuAD marks a span.

usage: jaxmem qa --reader=benchmarks.peers.extractive:reader --dataset=squad --out=DIR

It needs the `peers` extra. It keeps all the text, and says `unknown` when its best span scores
under a threshold.
"""

import dataclasses
import functools
import logging
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import bm25s
import numpy as np
import Stemmer

from jaxmem.backbone.sentence_encoder import load_encoder
from jaxmem.errors import InputError
from jaxmem.evaluate import Reader
from jaxmem.text.sentences import split_sentences
from jaxmem.text.words import UNKNOWN

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = 8
CHUNK_WEIGHT, MEANING_WEIGHT = 0.6, 20.0  # The second is of a cosine, against BM25's score.
_WINDOW, _OVERLAP, _LONGEST_QUESTION, _LONGEST_ANSWER = 512, 128, 128, 30  # In tokens.
# Names have capitals or are a single word, so a clause that ends in a colon is no heading.
_HEADING = re.compile(r"(?:\([^()]{1,40}\) )?[^\s:]{1,40}(?: and| [A-Z#\d][^\s:]*){0,8}: ")


Embed = Callable[[Sequence[str]], np.ndarray]


def _terms(texts: Sequence[str]) -> list[list[str]]:
    # The default pattern drops single digits, and the default stop words keep "what" and "did".
    return bm25s.tokenize(
        list(texts),
        token_pattern=r"\w+",
        stopwords="en_plus",
        stemmer=Stemmer.Stemmer("english"),
        return_ids=False,
        show_progress=False,
    )


def _bm25(texts: Sequence[str]) -> Callable[[list[str]], np.ndarray]:
    """Gives the score of every text for a query's terms."""
    index, corpus = bm25s.BM25(), _terms(texts)
    if indexed := any(corpus):
        index.index(corpus, show_progress=False)
    return lambda terms: index.get_scores(terms) if indexed and terms else np.zeros(len(texts))


class Index:
    """Finds the sentences of some chunks, each under its chunk's date and speaker."""

    def __init__(self, chunks: Sequence[str], embed: Embed) -> None:
        self._sentences: list[str] = []
        self._owners: list[int] = []
        for number, chunk in enumerate(chunks):
            heading = found[0] if (found := _HEADING.match(chunk)) else ""
            for sentence in split_sentences(chunk[len(heading) :]):
                self._sentences.append(heading + sentence)
                self._owners.append(number)
        self._by_sentence, self._by_chunk = _bm25(self._sentences), _bm25(chunks)
        self._embed, self._vectors = embed, embed(self._sentences)

    def search(self, question: str) -> list[str]:
        """The best sentences, in their written order. Ties go to the newer."""
        (terms,) = _terms([question])
        scores = self._by_sentence(terms) + CHUNK_WEIGHT * self._by_chunk(terms)[self._owners]
        scores = scores + MEANING_WEIGHT * self._vectors @ self._embed([question])[0]
        best = np.argsort(scores, kind="stable")[-SENTENCES:]
        return [self._sentences[number] for number in sorted(best) if scores[number] > 0]


@dataclasses.dataclass(frozen=True)
class Store:
    """A state. Its index is built when it is first asked, and not at every write."""

    embed: Embed
    chunks: tuple[str, ...] = ()

    @functools.cached_property
    def index(self) -> Index:
        return Index(self.chunks, self.embed)


class Extractor:
    """Gives the span of a context that best answers a question, after the sum of its logits."""

    def __init__(self) -> None:
        try:
            import torch
        except ImportError:
            raise InputError("the peer needs PyTorch; install jaxmem[peers]") from None
        import transformers

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # It announces every index.
        self._torch = torch
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        self._model = transformers.AutoModelForQuestionAnswering.from_pretrained(MODEL).eval()

    def __call__(self, question: str, context: str) -> tuple[float, str]:
        # It was trained on whole questions, and a search query has no capital or question mark.
        question = question[:1].upper() + question[1:].rstrip(" ?") + "?"
        backend = self._tokenizer.backend_tokenizer
        asked, text = (backend.encode(t, add_special_tokens=False) for t in (question, context))
        cls, sep = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        opening = [cls, *asked.ids[:_LONGEST_QUESTION], sep]
        ids, room = text.ids, _WINDOW - len(opening) - 1
        if not ids:
            return -math.inf, UNKNOWN
        spans = []
        for at in range(0, max(len(ids) - _OVERLAP, 1), room - _OVERLAP):
            score, first, last = self._best([*opening, *ids[at : at + room], sep], len(opening))
            spans.append((score, at + first, at + last))
        score, first, last = max(spans)
        start = text.word_to_chars(text.token_to_word(first))[0]
        return score, context[start : text.word_to_chars(text.token_to_word(last))[1]]

    def _best(self, ids: list[int], skip: int) -> tuple[float, int, int]:
        """The best span's score, first token and last, counting from after the question."""
        with self._torch.inference_mode():
            output = self._model(input_ids=self._torch.tensor([ids]))
        starts, ends = (
            output.start_logits[0, skip:-1].numpy(),
            output.end_logits[0, skip:-1].numpy(),
        )
        lengths = np.arange(len(ends)) - np.arange(len(starts))[:, None]
        allowed = (lengths >= 0) & (lengths < _LONGEST_ANSWER)
        scores = np.where(allowed, starts[:, None] + ends, -np.inf)
        return float(scores.max()), *divmod(int(scores.argmax()), len(ends))


class Peer(Reader[Store]):
    """`extract` takes a question and a context. No token is generated, so none is counted."""

    name = "BM25, MiniLM and DistilBERT"

    def __init__(
        self,
        extract: Callable[[str, str], tuple[float, str]],
        embed: Embed,
        threshold: float | None = None,
    ) -> None:
        self._extract, self._embed, self._threshold = extract, embed, threshold

    def empty(self) -> Store:
        return Store(self._embed)

    def write(self, state: Store, chunks: Sequence[str]) -> Store:
        return Store(self._embed, (*state.chunks, *chunks))

    def copy_state(self, state: Store) -> Store:
        return state

    def answer(
        self, states: Sequence[Store], questions: Sequence[str], max_tokens: int
    ) -> list[str]:
        replies = []
        for state, question in zip(states, questions, strict=True):
            context = " ".join(state.index.search(question))
            score, span = self._extract(question, context) if context else (-math.inf, UNKNOWN)
            replies.append(span if self._threshold is None or score >= self._threshold else UNKNOWN)
        return replies

    def describe(self) -> dict[str, Any]:
        search = {"sentences": SENTENCES, "weights": [CHUNK_WEIGHT, MEANING_WEIGHT]}
        return {"model": MODEL, "encoder": ENCODER, "threshold": self._threshold, **search}


def reader(threshold: float | None = None) -> Peer:
    return Peer(Extractor(), load_encoder(ENCODER).encode, threshold)
