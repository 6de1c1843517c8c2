"""The warm-up: the finder learns which episode a question is about, and which are worth keeping.

A stream is `_OVERFLOW` times the size of its state. Eviction is made soft, so that a fact's score,
the log-probability that its episodes are still held and are recalled, has a gradient for worth.
Axes: N slots, F facts, E pieces of evidence.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.episodic import slots, speakers, writing
from jaxmem.memory.episodic.finder import NOTHING, Finder, Scope, Scores
from jaxmem.memory.episodic.index import Index
from jaxmem.memory.episodic.labels import SPEAKER
from jaxmem.memory.episodic.slots import AnyArray, SlotTable
from jaxmem.memory.episodic.terms import Query
from jaxmem.text.words import UNKNOWN
from jaxmem.train.config import LossConfig, SourceConfig
from jaxmem.train.episodic.corpus import Corpus
from jaxmem.train.episodic.questions import Question
from jaxmem.train.inputs.feeding import stacked
from jaxmem.train.retention import Anchors, Metrics, Pool, retention_term
from jaxmem.train.step import Objective

_OVERFLOW = 6
_SOFTNESS = 0.1  # Of eviction, in units of worth.
_EVIDENCE = 4
_ABSENT_EVERY = 5  # Questions that have an answer, for one of each kind that has none.
_SHORT_EVERY = 4  # With an encoder, one stream in so many is short, as a new user's state is.
_PIECES = 16  # The most streams that are joined into one.
_WITH_PROSE = 0.6
_TERMS = ("absorption", "teaching", "retention")


class Example(NamedTuple):
    slots: SlotTable
    queries: Query
    roles: Int[AnyArray, "F N"]
    evidence: Int[AnyArray, "F E"]  # Places, the deciding one first; -1 is padding.
    is_chain: Bool[AnyArray, " F"]  # Any of its episodes will do, since a second hop follows.
    is_absent: Bool[AnyArray, " F"]  # No episode has the answer.


def make_example(
    corpus: Corpus, index: Index, blank: SlotTable, facts: int, source: SourceConfig, draw: int
) -> Example:
    """A stretch of a long stream, or short ones end to end; often amid prose."""
    rng, size = np.random.default_rng(draw), len(blank.serial)
    with_prose, stored, used, asked, absent = rng.random() < _WITH_PROSE, [], 0, [], []
    with_prose &= source.name not in ("fairytaleqa", "chats")  # A reply must follow its question.
    if index.config.encoder and draw % _SHORT_EVERY == 0:
        size = int(rng.integers(size // 32, size // 4))
    draws = [corpus.any_draw(source, rng) for _ in range(_PIECES)]
    for number in dict.fromkeys(corpus.drawn(source, each)[0] for each in draws):
        entries, questions, _ = corpus.annotated(source, number)
        start = rng.integers(max(len(entries) - size // 3, 1)) * (len(entries) > size // 2)
        places = {}
        for at in range(start, len(entries)):
            entry = entries[at]
            is_break = with_prose and entry.opens
            added = [*corpus.prose(rng, int(rng.integers(5))), entry] if is_break else [entry]
            if (used := used + sum(each.size for each in added)) > size:
                break
            stored += added
            places[at] = used - entry.size
        for question in questions:
            is_stated = question.verdict != UNKNOWN or question.kind == "ended"
            if is_stated and places.keys() >= set(question.evidence):
                asked.append((question, [places[x] for x in question.evidence[::-1][:_EVIDENCE]]))
            elif places.keys().isdisjoint(question.evidence):  # A near miss is for the reader.
                absent.append(question)
        if used > size:
            break
    if index.config.encoder:
        some = min(len(asked), facts) // _ABSENT_EVERY + 1
        absent = absent[-some:] + _unrelated(corpus, source, rng)[:some]
    unmatched = [(question, list[int]()) for question in absent if index.config.encoder]
    asked = [asked[i] for i in rng.permutation(len(asked))[: facts - len(unmatched)]] + unmatched
    evidence, (is_chain, is_absent) = (
        np.full((facts, _EVIDENCE), -1, np.int32),
        np.zeros((2, facts), bool),
    )
    for row, (question, rows) in enumerate(asked):
        evidence[row, : len(rows)], is_absent[row] = rows, not rows
        is_chain[row] = question.kind in ("multi_hop", "qa2", "qa3", "several", "earlier")
    texts = [question.text for question, _ in asked] + ["?"] * (facts - len(asked))
    table = writing.to_slots(list(writing.linked(stored)), blank)
    if index.config.encoder and (filled := np.flatnonzero(table.serial)).size:
        table.key[filled] = index.meanings(table, filled)
    said_by = [entry.labels[SPEAKER] for entry in stored for _ in range(entry.size)]
    names, numbers = np.unique(
        said_by + [""] * (len(table.serial) - len(said_by)), return_inverse=True
    )
    roles = np.stack([speakers.roles(text, names.tolist(), numbers) for text in texts])
    return Example(table, stacked(index.queries(texts)), roles, evidence, is_chain, is_absent)


def _unrelated(corpus: Corpus, source: SourceConfig, rng: np.random.Generator) -> list[Question]:
    """Questions from another source."""
    if not (others := [each for each in corpus.sources if each != source]):
        return []
    weights = np.array([each.weight for each in others])
    other = others[rng.choice(len(others), p=weights / weights.sum())]
    return corpus.annotated(other, corpus.drawn(other, corpus.any_draw(other, rng))[0]).questions


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FinderObjective(Objective):
    def totals(
        self, learned: Finder, frozen: Decoder, batch: Example, keys: PRNGKeyArray
    ) -> Metrics:
        each = jax.vmap(functools.partial(_totals, self.loss, learned, frozen.embeddings))
        return jax.tree.map(jnp.sum, each(batch, keys))


def _totals(
    weights: LossConfig,
    finder: Finder,
    embeddings: Float[Array, "V D"],
    stream: Example,
    key: PRNGKeyArray,
) -> Metrics:
    keys, worth = finder.describe(embeddings, stream.slots)
    held, size = stream.slots._replace(key=keys), len(worth)

    def search(query: Query, roles: Int[Array, " N"]) -> Scores:
        scope = Scope(jnp.ones(size, bool), roles, jnp.arange(size))
        return finder.score(embeddings, held, query, scope)

    logits, *_, match = jax.vmap(search)(stream.queries, stream.roles)
    is_real, born = stream.evidence[:, 0] >= 0, stream.evidence.max(axis=1)
    marked = stream.evidence[:, :, None] == jnp.arange(size)
    bearing = marked.any(axis=1)
    sought = jnp.where(stream.is_chain[:, None], bearing, marked[:, 0])

    def recalled(facts: Int[Array, " F"], presence: Float[Array, "F N"]) -> Float[Array, " F"]:
        right = jax.nn.logsumexp(jnp.where(sought[facts], logits[facts], NOTHING), axis=1)
        wrong = jnp.where(bearing[facts], NOTHING, logits[facts] + presence)
        return jnp.where(is_real[facts], -jax.nn.softplus(jax.nn.logsumexp(wrong, 1) - right), 0)

    presence_at = jax.vmap(functools.partial(_presence, worth, held.length > 0))

    def score(facts: Int[Array, " F"], times: Int[Array, " F"]) -> Float[Array, " F"]:
        presence = presence_at(times)
        kept = jnp.where(bearing[facts], presence, 0).sum(1) / bearing[facts].sum(1).clip(1)
        return kept + recalled(facts, presence)

    def distilled(facts: Int[Array, " F"], times: Int[Array, " F"]) -> Float[Array, " F"]:
        """The teacher is the same finder on a state that has evicted nothing."""
        presence = presence_at(times)
        full = jnp.where(jnp.arange(size) <= times[:, None], logits[facts], NOTHING)
        student = presence + jax.nn.log_softmax(full + presence)
        return jnp.sum(jax.lax.stop_gradient(jax.nn.softmax(full)) * student.clip(-50), axis=1)

    everyone, count, born = jnp.arange(len(born)), is_real.sum(), born.clip(0)
    at_birth, whole = score(everyone, born), recalled(everyone, jnp.zeros_like(logits))
    pool_key, time_key, mask_key = jax.random.split(key, 3)
    facts = jax.random.randint(pool_key, (weights.pool_size,), 0, count.clip(1))
    times = jax.random.randint(time_key, facts.shape, born[facts], size)
    means = retention_term(
        weights,
        distilled if weights.needs_teacher else score,
        Anchors(at_birth, at_birth > np.log(0.5), born),
        Pool(facts, times, jax.random.uniform(mask_key, facts.shape)),
    )
    sums = {name: count * mean for name, mean in means.items()}
    sums |= {"absorption": -at_birth.sum(), "teaching": -whole.sum()}
    if not finder.learns_keys:
        misjudged = jax.nn.softplus(jnp.where(is_real, -match, match))
        sums["matching"] = jnp.sum(misjudged, where=is_real | stream.is_absent)
        sums["teaching"] += sums["matching"]
    return sums | {
        "loss": jnp.stack([getattr(weights, name) * sums[name] for name in _TERMS]).sum(),
        "recalled_first": jnp.take_along_axis(sought, logits.argmax(1)[:, None], axis=1).sum(),
        "count": count,
        "tokens": held.length.astype(int).sum(),
        "updates": jnp.sum(held.length > 0),
    }


def _presence(
    worth: Float[Array, " N"], is_real: Bool[Array, " N"], time: Int[Array, ""]
) -> Float[Array, " N"]:
    """The log-probability that each slot is held once slot `time` has been written."""
    age, capacity = time - jnp.arange(len(worth)), len(worth) // _OVERFLOW
    is_written = is_real & (age >= 0)
    standing = jnp.where(is_written, slots.standing(worth, age, capacity), -3.0)
    threshold = jax.lax.top_k(standing, capacity + 1)[0][-2:].mean()
    return jnp.where(is_written, jax.nn.log_sigmoid((standing - threshold) / _SOFTNESS), NOTHING)
