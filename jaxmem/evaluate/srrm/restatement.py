"""Scoring a recital of natural statements, which have no subject and value to pair.

A sentence of the reply counts for the one statement that it is most like. It restates that if it
has the answer, over half of the other words, and the same negation. A word weighs one over the
number of statements that have it, so the wording that a list shares earns next to nothing.
"""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxmem.data.stream import Chunk
from jaxmem.evaluate.srrm.reconstruction import Reconstruction
from jaxmem.evaluate.wording import NEGATIONS, content_stems, is_listed, without_bullets
from jaxmem.text.sentences import split_sentences
from jaxmem.text.words import find, words

_LABEL = re.compile(r"^\W*fact \d+\W+", re.IGNORECASE)


class _Sentence(NamedTuple):
    words: list[str]
    stems: frozenset[str]

    @classmethod
    def of(cls, text: str) -> "_Sentence":
        return cls(words(text), frozenset(content_stems(text)))


class _Statement(NamedTuple):
    sentence: _Sentence  # The one that answers the question.
    answer: list[str]  # Empty if it is not there word for word, as with "yes".
    others: frozenset[str]  # Its stems, less the answer's.


def score_restatement(
    chunks: Sequence[Chunk], text: str, *, truncated: bool = False
) -> Reconstruction:
    """Scores `text` against `chunks`, each of which has one fact."""
    given = list(map(_statement, chunks))
    counts = collections.Counter(stem for each in given for stem in each.sentence.stems)
    vocabulary = {stem for chunk in chunks for stem in content_stems(chunk.text)}

    def weight(stems: Iterable[str]) -> float:
        return sum(1 / counts.get(stem, 1) for stem in sorted(stems))

    def likeness(said: _Sentence, statement: _Statement) -> tuple[bool, float, float]:
        ours = statement.sentence
        overlap = weight(said.stems & ours.stems) / (weight(said.stems | ours.stems) or 1)
        return said.words == ours.words, overlap, weight(said.stems & statement.others)

    restated, confused, inventions, made = set(), set(), set(), []
    reply = list(_sentences(text))
    for number, (said, is_item) in enumerate(reply, 1):
        likenesses = [likeness(said, statement) for statement in given]
        best = given[index := max(range(len(given)), key=likenesses.__getitem__)]
        is_copy, _, shared = likenesses[index]
        is_about = is_copy or 2 * shared > weight(best.others or best.sentence.stems)
        is_about |= not best.others and bool(find(best.answer, said.words))
        same_sense = NEGATIONS.isdisjoint(said.words) == NEGATIONS.isdisjoint(best.sentence.words)
        if is_about and same_sense and (not best.answer or find(best.answer, said.words)):
            restated.add(index)
        elif is_about and _takes_an_answer(said, best, given):
            confused.add(index)
        elif (truncated and number == len(reply)) or not said.stems - vocabulary:
            continue
        elif is_item or is_about or len(said.stems & vocabulary) > 1:
            inventions.add(tuple(said.words))
        else:
            continue  # A greeting.
        made.append(tuple(said.words))
    outcomes = [
        "confused" if index in confused else "restated" if index in restated else "omitted"
        for index in range(len(given))
    ]
    return Reconstruction(outcomes, len(made), len(made) - len(set(made)), len(inventions))


def _statement(chunk: Chunk) -> _Statement:
    fact = chunk.facts[0]
    answer, asked = words(fact.answer), set(content_stems(fact.question))
    sentence = max(
        map(_Sentence.of, split_sentences(without_bullets(chunk.text)) or [chunk.text]),
        key=lambda each: (bool(find(answer, each.words)), len(each.stems & asked)),
    )
    if not find(answer, sentence.words):
        return _Statement(sentence, [], sentence.stems)
    return _Statement(sentence, answer, sentence.stems - set(content_stems(fact.answer)))


def _sentences(text: str) -> Iterator[tuple[_Sentence, bool]]:
    """Each, with whether it is an item of a list."""
    for line in text.splitlines():
        for sentence in split_sentences(_LABEL.sub("", without_bullets(line))):
            yield _Sentence.of(sentence), is_listed(line) and not sentence.endswith(":")


def _takes_an_answer(said: _Sentence, about: _Statement, given: Sequence[_Statement]) -> bool:
    """Whether it has the answer of another statement."""
    return any(
        find(other.answer, said.words) and not find(other.answer, about.sentence.words)
        for other in given
    )
