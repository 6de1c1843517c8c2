"""Which episodes the reader is given for a question."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmem.memory.episodic.contents import Contents
from jaxmem.memory.episodic.finder import NOTHING, Finder
from jaxmem.memory.episodic.slots import SlotTable
from jaxmem.memory.episodic.terms import Query, redirected, word_hash
from jaxmem.text.outline import is_code, leans_back
from jaxmem.text.words import content_words

_CANDIDATES, _LATEST = 24, 4
# In nats below the best episode's score: what is still read, and what may overrule it.
_WORTH_READING, _WORTH_OVERRULING = 9.0, 3.0
_SEEDS, _HOPS = 2, 3
_HOP_NEARNESS = 0.7
_LABEL_TOKENS = 1 / 3  # For a character of a speaker or a time, roughly.


class Found(NamedTuple):
    chances: Float[Array, " N"]  # Log-probabilities, by place.
    best: Int[Array, " candidates"]  # Places, or -1.
    latest: Int[Array, " latest"]  # The newest that match every term that the best does.
    coverage: Float[Array, ""]  # Of the best.


@jax.jit
def search(
    finder: Finder, embeddings: Float[Array, "V D"], slots: SlotTable, query: Query, near: int = -1
) -> Found:
    """With a place to be `near`, that one is left out and its neighbours are favoured."""
    total, own, coverage = finder.score(embeddings, slots, query)
    places = jnp.arange(len(total))
    distance = jnp.abs(places - near)
    nearby = jnp.where(distance > 0, total - _HOP_NEARNESS * jnp.log1p(distance), NOTHING)
    ranked = jnp.where(near >= 0, nearby, total)
    scores, best = jax.lax.top_k(ranked, min(_CANDIDATES, len(total)))
    first = best[0]
    rivals = (own & own[first] == own[first]) & (total > total[first] - _WORTH_OVERRULING)
    rivals &= (ranked > NOTHING / 2) & (own[first] > 0)
    latest = jax.lax.top_k(jnp.where(rivals, places, -1).astype(jnp.float32), _LATEST)[0]
    is_good = (scores > NOTHING / 2) & (scores > scores[0] - _WORTH_READING)
    best = jnp.where(is_good, best, -1)
    return Found(jax.nn.log_softmax(total), best, latest.astype(int), coverage[first])


class Recalled(NamedTuple):
    found: Found
    hops: list[int]


def recall(
    finder: Finder, embeddings: Float[Array, "V D"], contents: Contents, query: Query
) -> Recalled:
    """Searches for the question, and again for the names that its best matches bring up."""
    found = jax.device_get(search(finder, embeddings, contents.on_device, query))
    seeds = list(dict.fromkeys(_held([found.latest[0], *found.best[:_SEEDS]])))[:_SEEDS]
    rounds = []
    for seed in seeds:
        text = contents.text(seed)
        words = [(word_hash(word.text), text[word.start]) for word in content_words(text)]
        names = [term for term, initial in words if initial.isupper() and term not in query.terms]
        if names:
            again = redirected(query, {term for term, _ in words}, list(dict.fromkeys(names)))
            hop = jax.device_get(search(finder, embeddings, contents.on_device, again, seed))
            rounds.append(_held([hop.best[0], hop.latest[0], *hop.best[1:_HOPS]]))
    hops = [each[turn] for turn in range(_HOPS + 1) for each in rounds if turn < len(each)]
    return Recalled(found, hops)


def chosen(
    contents: Contents,
    recalled: Recalled,
    room: int,
    given: Sequence[int] = (),
    barred: Iterable[int] = (),
) -> list[int]:
    """The places of the episodes to read, in written order: about `room` tokens of them.

    Training may ask for some to be `given` first, and others to be `barred`.
    """
    taken: dict[int, int] = {}
    skipped = set(barred)

    def take(places: Iterable[int], limit: float, leaning: bool = True) -> None:
        for place in places:
            if is_wanted(place) and fits(place, limit):
                taken.setdefault(place, _cost(contents, place))
                for other in _companions(contents, place, leaning):
                    if is_wanted(other) and fits(other, limit):
                        taken.setdefault(other, _cost(contents, other))

    def is_wanted(place: int) -> bool:
        # Code between a heading and its sentence misleads the reader, so it must match well.
        is_weak = recalled.found.chances[place] < recalled.found.chances.max() - _WORTH_OVERRULING
        return place not in skipped and not (is_weak and is_code(contents.text(place)))

    def fits(place: int, limit: float) -> bool:
        return place in taken or not taken or sum(taken.values()) + _cost(contents, place) <= limit

    best, latest = _held(recalled.found.best), _held(recalled.found.latest)
    taken |= {place: _cost(contents, place) for place in given}
    take([*given, *best[:1], *latest[:1], *best[1:3]], room)
    take(recalled.hops[:2], min(room, sum(taken.values()) + room / 5), leaning=False)
    take([*_held(map(contents.before, best[:1])), *latest, *best[3:5]], room, leaning=False)
    take(recalled.hops, min(room, sum(taken.values()) + room / 6), leaning=False)
    take([*_held(map(contents.before, best[1:2])), *best], room, leaning=False)
    return sorted(taken)


def _companions(contents: Contents, place: int, leaning: bool) -> Iterator[int]:
    """What an episode cannot be understood without."""
    if leaning and leans_back(contents.text(place)):
        yield from _held([contents.before(place)])
    yield from contents.headings(place)


def _cost(contents: Contents, place: int) -> int:
    speaker, time, _ = contents.labels(place)
    return contents.tokens(place) + 1 + int(np.ceil(_LABEL_TOKENS * (len(speaker) + len(time))))


def _held(places: Iterable[int | Array | None]) -> list[int]:
    return [int(place) for place in places if place is not None and place >= 0]
