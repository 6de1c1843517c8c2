"""Which episodes the reader is given for a question."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.memory.episodic import speakers, times
from jaxmem.memory.episodic.contents import Contents
from jaxmem.memory.episodic.finder import NOTHING, Finder, Scope
from jaxmem.memory.episodic.index import Index
from jaxmem.memory.episodic.labels import SPEAKER
from jaxmem.memory.episodic.slots import SlotTable
from jaxmem.memory.episodic.terms import Query, redirected, word_hash
from jaxmem.text.dealings import is_reversed
from jaxmem.text.outline import is_code, leans_back, without_time
from jaxmem.text.words import content_words

_CANDIDATES, _LATEST = 24, 4
# In nats below the best episode's score: what is still read, what may overrule it, and code.
_WORTH_READING, _WORTH_OVERRULING, _WORTH_READING_CODE = 9.0, 3.0, 1.5
_SEEDS, _HOPS = 2, 3
_HOP_NEARNESS = 0.7
_LABEL_TOKENS = 1 / 3  # For a character of a speaker, roughly.


class Found(NamedTuple):
    chances: Float[Array, " N"]  # Log-probabilities, by place, if any episode has the answer.
    match: Float[Array, ""]  # The log-probability that any has.
    best: Int[Array, " candidates"]  # Places, or -1.
    latest: Int[Array, " latest"]  # The newest that match every term that the best does.
    coverage: Float[Array, ""]  # Of the best.
    similarity: Float[Array, " N"]

    def score(self, place: int) -> float:
        return float(np.exp(self.chances[place] + self.match))


class Recalled(NamedTuple):
    question: str  # As the reader is to see it.
    scope: Scope
    found: Found
    hops: list[int]


def scope_of(
    contents: Contents, question: str, allowed: Bool[np.ndarray, " N"] | bool = True
) -> Scope:
    said_by = contents.slots.labels[: np.count_nonzero(contents.slots.serial), SPEAKER]
    roles = speakers.roles(question, contents.names, said_by)
    roles = np.pad(roles, (0, len(contents.order) - len(roles)))
    return Scope(np.full(len(roles), allowed), roles, contents.order)


def search(index: Index, contents: Contents, query: Query, scope: Scope, near: int = -1) -> Found:
    """With a place to be `near`, that one is left out and its neighbours are favoured."""
    arguments = contents.on_device, query, scope, near
    return jax.device_get(_search(index.finder, index.embeddings, *arguments))


@jax.jit
def _search(
    finder: Finder,
    embeddings: Float[Array, "V D"],
    slots: SlotTable,
    query: Query,
    scope: Scope,
    near: int,
) -> Found:
    total, own, coverage, similarity, match = finder.score(embeddings, slots, query, scope)
    distance = jnp.abs(jnp.arange(len(total)) - near)
    nearby = jnp.where(distance > 0, total - _HOP_NEARNESS * jnp.log1p(distance), NOTHING)
    ranked = jnp.where(near >= 0, nearby, total)
    scores, best = jax.lax.top_k(ranked, min(_CANDIDATES, len(total)))
    first = best[0]
    rivals = (own & own[first] == own[first]) & (total > total[first] - _WORTH_OVERRULING)
    rivals &= (ranked > NOTHING / 2) & (own[first] > 0)
    orders, latest = jax.lax.top_k(jnp.where(rivals, scope.order, -1).astype(jnp.float32), _LATEST)
    is_good = (scores > NOTHING / 2) & (scores > scores[0] - _WORTH_READING)
    best, latest = jnp.where(is_good, best, -1), jnp.where(orders >= 0, latest, -1)
    chances, match = jax.nn.log_softmax(total), jax.nn.log_sigmoid(match)
    return Found(chances, match, best, latest, coverage[first], similarity)


def recall(
    index: Index, contents: Contents, question: str, allowed: Bool[np.ndarray, " N"] | bool = True
) -> Recalled:
    """Searches for the question, and again for the names that its best matches bring up."""
    query, scope = index.query(question), scope_of(contents, question, allowed)
    found, question = search(index, contents, query, scope), index.tokens(question).text
    if then := times.as_of(contents, question, _held(found.best)):
        question, scope = then.question, scope._replace(allowed=scope.allowed & then.known)
        found = search(index, contents, query, scope)
    if wrong := [x for x in _held(found.best) if is_reversed(question, contents.text(x))]:
        scope = scope._replace(allowed=scope.allowed & ~np.isin(range(len(scope.allowed)), wrong))
        found = search(index, contents, query, scope)
    seeds = list(dict.fromkeys(_held([found.latest[0], *found.best[:_SEEDS]])))[:_SEEDS]
    rounds = []
    for seed in seeds:
        text = contents.text(seed)
        words = [(word_hash(word.text), text[word.start]) for word in content_words(text)]
        names = [term for term, initial in words if initial.isupper() and term not in query.terms]
        if names:
            again = redirected(query, {term for term, _ in words}, list(dict.fromkeys(names)))
            hop = search(index, contents, again, scope, seed)
            rounds.append(_held([hop.best[0], hop.latest[0], *hop.best[1:_HOPS]]))
    hops = [each[turn] for turn in range(_HOPS + 1) for each in rounds if turn < len(each)]
    return Recalled(question, scope, found, hops)


def chosen(
    contents: Contents,
    recalled: Recalled,
    room: int,
    given: Sequence[int] = (),
    barred: Iterable[int] = (),
    with_times: bool = True,
) -> list[int]:
    """The places of the episodes to read, in order of time: about `room` tokens of them.

    Training may ask for some to be `given` first, and others to be `barred`.
    """
    taken: dict[int, int] = {}
    skipped, cost = set(barred), functools.cache(functools.partial(_cost, contents, with_times))

    def take(places: Iterable[int], limit: float, leaning: bool = True) -> None:
        for place in places:
            if is_wanted(place) and fits(place, limit):
                taken.setdefault(place, cost(place))
                for other in companions(contents, place, leaning):
                    if is_wanted(other) and fits(other, limit):
                        taken.setdefault(other, cost(other))

    def is_wanted(place: int) -> bool:
        # Code between a heading and its sentence misleads the reader, so it must match well.
        is_weak = recalled.found.chances[place] < recalled.found.chances.max() - _WORTH_READING_CODE
        is_barred = place in skipped or not recalled.scope.allowed[place]
        return not is_barred and not (is_weak and is_code(contents.text(place)))

    def fits(place: int, limit: float) -> bool:
        return place in taken or not taken or sum(taken.values()) + cost(place) <= limit

    best, latest = _held(recalled.found.best), _held(recalled.found.latest)
    taken |= {place: cost(place) for place in given}
    take([*given, *best[:1], *latest[:1], *best[1:3]], room)
    take(recalled.hops[:2], min(room, sum(taken.values()) + room / 5), leaning=False)
    take([*_held(map(contents.before, best[:1])), *latest, *best[3:5]], room, leaning=False)
    take(recalled.hops, min(room, sum(taken.values()) + room / 6), leaning=False)
    take([*_held(map(contents.before, best[1:2])), *best], room, leaning=False)
    return contents.in_order(taken)


def companions(contents: Contents, place: int, leaning: bool) -> Iterator[int]:
    """What an episode cannot be understood without."""
    if leaning and leans_back(contents.text(place)):
        yield from _held([contents.prompt(place), contents.before(place)])
    if leaning and contents.is_question(place):
        yield from _held([contents.after(place)])
    yield from contents.headings(place)


def _cost(contents: Contents, with_times: bool, place: int) -> int:
    """Its tokens on a page, where a line of its own has the speaker and perhaps the time."""
    text, (speaker, time, _) = contents.text(place), contents.labels(place)
    has_time = without_time(text, time) != text
    time_tokens = sum(map(str.isdigit, time)) + 3 * bool(time)  # Each digit may be a token.
    speaker_tokens = 0 if speaker in text else 1 + int(np.ceil(_LABEL_TOKENS * len(speaker)))
    return contents.tokens(place) + 1 + speaker_tokens + time_tokens * (with_times - has_time)


def _held(places: Iterable[int | Array | None]) -> list[int]:
    return [int(place) for place in places if place is not None and place >= 0]
