"""Scoring a recital of a list of facts, by which value it gives to which subject.

Each value belongs to the nearest subject in its sentence. A subject that gets two different values
earns nothing, so naming everything, or pairing everything with everything, is no use.
"""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxmem.data.stream import Chunk
from jaxmem.evaluate.wording import FRAMING_WORDS, NEGATIONS, is_listed, sentences
from jaxmem.text.words import stem, words

Phrase = tuple[str, ...]
_NUMBERING = re.compile(r"^\(?\d{1,3}[.)](?:\s|$)")  # Of a list that runs along one line.


@dataclasses.dataclass(frozen=True)
class Reconstruction:
    """What became of each fact, and what else was said.

    Attributes:
        outcomes: For each fact, `restated`, `confused` (its subject got another fact's value) or
            `omitted`.
        statements: Pairings of a subject with a value, and inventions.
        repeated: Statements that had been made already.
        invented: Distinct statements with a subject or a value that was never given.
    """

    outcomes: list[str]
    statements: int
    repeated: int
    invented: int


class _Mention(NamedTuple):
    is_subject: bool
    phrase: Phrase


class _Sentence(NamedTuple):
    words: list[str]
    mentions: list[_Mention]
    others: set[str]  # Stems of its words outside the mentions, less function words.
    is_listed: bool = False
    is_heading: bool = False

    @property
    def roles(self) -> list[bool]:
        return [mention.is_subject for mention in self.mentions]


def score_reconstruction(
    chunks: Sequence[Chunk], text: str, *, truncated: bool = False
) -> Reconstruction:
    """Scores `text` against the facts of `chunks`, whose subjects must all differ."""
    facts = [(tuple(words(f.subject)), tuple(words(f.answer))) for c in chunks for f in c.facts]
    known = {value: False for _, value in facts} | {subject: True for subject, _ in facts}
    given = {stem(word) for chunk in chunks for word in words(chunk.text)}

    claims: list[tuple[Phrase, Phrase]] = []
    inventions: list[Phrase] = []
    parsed = list(_under_headings(_parse(text, known), given))
    for number, sentence in enumerate(parsed, 1):
        pairs = list(_pairs(sentence.mentions))
        cut_short = truncated and number == len(parsed)
        if not pairs and not cut_short and _is_invention(sentence, given):
            inventions.append(tuple(sentence.words))
        if NEGATIONS.isdisjoint(sentence.others):
            claims += pairs

    values = collections.defaultdict(set)
    for subject, value in claims:
        values[subject].add(value)
    outcomes = [
        "restated" if values[subject] == {value} else "confused" if values[subject] else "omitted"
        for subject, value in facts
    ]
    statements, distinct = len(claims) + len(inventions), len(set(claims)) + len(set(inventions))
    return Reconstruction(outcomes, statements, statements - distinct, len(set(inventions)))


def _parse(text: str, known: dict[Phrase, bool]) -> list[_Sentence]:
    parsed = []
    for line in text.splitlines():
        for part in sentences(line):
            if said := words(_NUMBERING.sub("", part)):
                heading = part.rstrip(" *").endswith(":")
                parsed.append(_Sentence(said, *_mentions(said, known), is_listed(line), heading))
    return parsed


def _mentions(said: list[str], known: dict[Phrase, bool]) -> tuple[list[_Mention], set[str]]:
    """The subjects and values, longest match first and "A, A" as "A"; then the other words."""
    lengths = sorted({len(phrase) for phrase in known if phrase}, reverse=True)
    mentions, others, at = [], set(), 0
    while at < len(said):
        candidates = (tuple(said[at : at + length]) for length in lengths)
        if phrase := next((each for each in candidates if each in known), ()):
            mentions.append(_Mention(known[phrase], phrase))
        elif said[at] not in FRAMING_WORDS:
            others.add(stem(said[at]))
        at += len(phrase) or 1
    return [mention for mention, _ in itertools.groupby(mentions)], others


def _under_headings(parsed: list[_Sentence], given: set[str]) -> Iterator[_Sentence]:
    """Joins a lone subject to the lone value after it, as in "**Ada Roth**", "- lives in Oslo".

    More values after that one, or more subjects before, are two lists and not a statement.
    """
    roles = [[], *(sentence.roles for sentence in parsed), [], []]
    at = 0
    while at < len(parsed):
        before, this, following, after = roles[at : at + 4]
        is_bare = this == [True] and parsed[at].others <= given
        if is_bare and following == [False] and after != [False] and before != [True]:
            head, body = parsed[at : at + 2]
            yield _Sentence(head.words + body.words, head.mentions + body.mentions, body.others)
            at += 2
        else:
            yield parsed[at]
            at += 1


def _pairs(mentions: list[_Mention]) -> Iterator[tuple[Phrase, Phrase]]:
    """The subject and the value of each claim in one sentence."""
    twos = list(zip(mentions[::2], mentions[1::2], strict=False))
    if len(mentions) % 2 == 0 and all(a.is_subject != b.is_subject for a, b in twos):
        yield from ((a.phrase, b.phrase) if a.is_subject else (b.phrase, a.phrase) for a, b in twos)
        return
    subject = None
    for mention in mentions if mentions[0].is_subject else reversed(mentions):
        if mention.is_subject:
            subject = mention.phrase
        elif subject:
            yield subject, mention.phrase


def _is_invention(sentence: _Sentence, given: set[str]) -> bool:
    """Whether a sentence that pairs nothing looks like a fact, and not like a greeting."""
    like_a_fact = sentence.is_listed or bool(sentence.mentions or sentence.others & given)
    return like_a_fact and bool(sentence.others - given) and not sentence.is_heading
