"""Fits a reply's confidence, the least that is worth giving, and worth, on held-out streams."""

import collections
import logging

import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special
from flax import nnx
from tqdm import tqdm

from jaxmem.memory.episodic import replies
from jaxmem.memory.episodic.answering import Answerer
from jaxmem.memory.episodic.finder import Finder
from jaxmem.memory.episodic.network import Calibration
from jaxmem.text.words import UNKNOWN, words
from jaxmem.train.episodic.corpus import DRAWS_A_STREAM, Corpus
from jaxmem.train.episodic.reading import RowBuilder

logger = logging.getLogger(__name__)

_STATEMENT_DRAWS = 300
_WORTH_LOGITS = {0.1: 2.5, 0.5: 7.0}  # By quantile.
_FEWEST = 100
_MISPLACED_EVERY = 6
_RIGHT = 0.5  # The word F1 from which a reply counts as right.
_RECALL_WEIGHTS = (0.0, 0.15, 0.3, 0.5, 0.75)
_THRESHOLDS = np.arange(0.05, 0.51, 0.05)


def calibrated(corpus: Corpus, answerer: Answerer, questions: int) -> Calibration:
    """The calibration as it stands, if there are too few questions to fit another."""
    builder, asked = RowBuilder(corpus, answerer), []
    schedule = [each for each in corpus.schedule(questions, 0) if corpus.holds_out(each[0])]
    for source, draw in tqdm(schedule, "calibration", mininterval=1):
        if posed := builder.posed(source, draw, draw % _MISPLACED_EVERY == 0, held_out=True):
            held, question = posed
            gold = question.verdict or " ".join(text for _, text in question.spans)
            if considered := answerer.consider(held.contents, question.text):
                asked.append((source.name, gold, considered))
    calibration = nnx.clone(answerer.network.calibration)
    if len(asked) < _FEWEST:
        logger.warning("Only %d held-out questions, so confidence is not calibrated.", len(asked))
        return calibration

    count = len(calibration.weights[...])

    def tried(weight: float) -> tuple[np.ndarray, np.ndarray]:
        found = [replies.candidate(*considered, weight) for _, _, considered in asked]
        scores = [
            _overlap(each.text, gold) for each, (_, gold, _) in zip(found, asked, strict=True)
        ]
        return np.array(scores), np.stack([each.signs[:count] for each in found]).astype(float)

    trials = {weight: tried(weight) for weight in _RECALL_WEIGHTS}
    recall_weight = max(trials, key=lambda weight: trials[weight][0].sum())
    scores, signs = trials[recall_weight]
    sides = np.where(scores >= _RIGHT, 1, -1)
    weights = scipy.optimize.minimize(
        lambda w: np.logaddexp(0, -sides * (signs @ w)).sum() + w @ w / 2, np.zeros(signs.shape[1])
    ).x
    confidence = scipy.special.expit(signs @ weights)
    is_absent = [gold == UNKNOWN for _, gold, _ in asked]
    outcomes = np.where(confidence >= _THRESHOLDS[:, None], scores, is_absent)
    best = int(np.argmax(outcomes.sum(axis=1)))
    by_source = collections.defaultdict(list)
    for (name, gold, _), outcome in zip(asked, outcomes[best], strict=True):
        by_source["unanswerable" if gold == UNKNOWN else name].append(outcome)
    shown = (f"{name} {np.mean(each):.0%} of {len(each)}" for name, each in by_source.items())
    logger.info("Held-out word F1: %s.", ", ".join(shown))
    calibration.weights[...] = jnp.asarray(weights, jnp.float32)
    calibration.least_confidence[...] = jnp.float32(_THRESHOLDS[best])
    calibration.recall_weight[...] = jnp.float32(recall_weight)
    return calibration


def sharpened(corpus: Corpus, answerer: Answerer) -> Finder:
    """The finder, with its worth rescaled so that held-out statements of fact all get about 1.

    Training only ranks them above prose. Small differences among them would then outweigh age.
    """
    finder, builder = nnx.clone(answerer.network.finder), RowBuilder(corpus, answerer)
    worths = [
        held.slots.worth[held.places]
        for source in corpus.sources
        if source.name == "synthetic"
        for draw in range(0, _STATEMENT_DRAWS, DRAWS_A_STREAM)
        for held in [builder.held(source, corpus.drawn(source, draw, held_out=True)[0]).contents]
    ]
    if worths:
        logits = scipy.special.logit(np.concatenate(worths).astype(float).clip(1e-4, 1 - 1e-4))
        low, middle = np.quantile(logits, list(_WORTH_LOGITS))
        if middle - low > 0.1:  # Without a retention term, all are equal.
            finder.rescale_worth(*np.polyfit([low, middle], list(_WORTH_LOGITS.values()), 1))
    return finder


def _overlap(reply: str, gold: str) -> float:
    said, wanted = collections.Counter(words(reply)), collections.Counter(words(gold))
    return 0.0 if gold == UNKNOWN else 2 * (said & wanted).total() / max((said + wanted).total(), 1)
