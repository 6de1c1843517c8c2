"""The one rule that says whether a reply is right, for every reader alike.

A reply is right if it is the gold answer, or says the gold answer and offers nothing else. The
words around the answer are checked against a list of those allowed, not of those forbidden, so a
list of guesses fails whatever the guesses are.
"""

import dataclasses
import re
from collections.abc import Iterable
from typing import Self

from jaxmem.data.stream import Fact
from jaxmem.evaluate.wording import FRAMING_WORDS, NEGATIONS, sentences
from jaxmem.text.words import UNKNOWN, find, stem, words

_HEDGES = NEGATIONS | {"or", "either", "maybe", "perhaps", "well", "also"}
_DETAIL = re.compile(
    r"(?<=\w) (?:(?:in|at|on|as|since|for|with|during) |to (?=[a-z]))|,? (?:who|which|because) "
)
# A reply may reword the question's verb with one of these.
_VERBS = """
    become became belong born buy bought call chose choose chosen come came cost drive drove earn
    employ find found get got give gave go goes went hold held keep kept lead led like live locate
    love made make manage marry meet met move need own paid pay pick play prefer report reside run
    ran seem sell sold serve settle speak start stay take took taken teach tell told think use want
    work write wrote written
"""
_LISTING = re.compile(r"[,;/|\n]|[.!?] |\band\b")
_REFUSAL_WORDS = frozenset(
    {UNKNOWN, "know", "don", "doesn", "isn", "say", "mention", "state", "specified", "sorry", "m"}
)


@dataclasses.dataclass(frozen=True)
class Gold:
    """A right answer, with the words that may surround it.

    Attributes:
        frame: Stems of the words of the question, and of the sentence that gave the answer.
        statements: That sentence, which is right as it stands even if it names other answers.
        alone: The answer must be the whole reply, because it could turn up in one by accident.
    """

    answer: str
    frame: frozenset[str] = frozenset()
    statements: frozenset[tuple[str, ...]] = frozenset()
    alone: bool = False

    @classmethod
    def of(cls, fact: Fact, text: str = "", rivals: Iterable[str] = ()) -> Self:
        """The rule for `fact`, as stated in `text` beside other answers, the `rivals`."""
        answer, question = words(fact.answer), words(fact.question)
        statements = {tuple(said) for said in map(words, sentences(text)) if find(answer, said)}
        stated = {word for statement in statements for word in statement}
        stated -= {word for rival in rivals for word in words(rival)} | _HEDGES
        frame = frozenset(map(stem, stated | (set(question) - {"or"})))
        alone = bool(find(answer, question)) or FRAMING_WORDS.issuperset(answer)
        return cls(fact.answer, frame, frozenset(statements), alone)

    def accepts(self, reply: str) -> bool:
        answer, said = words(self.answer), words(reply)
        if not answer:  # Nothing but punctuation.
            return reply.strip() == self.answer.strip()
        if said == answer or _listed_words(reply) == answer or tuple(said) in self.statements:
            return True
        if answer == [UNKNOWN]:
            return self._is_refusal(said)
        openings = (reply[: link.start()] for link in _DETAIL.finditer(reply) if _is_detail(link))
        cores = (opening for opening in openings if words(opening)[-len(answer) :] == answer)
        return not self.alone and any(map(self._only_frames_answer, (reply, *cores)))

    def is_mentioned(self, reply: str) -> bool:
        """The lax test that guesses do pass. It bounds what the strict one costs a reader."""
        return self.accepts(reply) or bool(find(words(self.answer), words(reply)))

    def _only_frames_answer(self, reply: str) -> bool:
        answer, said = words(self.answer), _listed_words(reply)
        inside = {start + i for start in find(answer, said) for i in range(len(answer))}
        return bool(inside) and self._frames(w for i, w in enumerate(said) if i not in inside)

    def _is_refusal(self, said: list[str]) -> bool:
        rest = set(said) - _REFUSAL_WORDS - NEGATIONS
        return not (NEGATIONS | {UNKNOWN}).isdisjoint(said) and self._frames(rest)

    def _frames(self, others: Iterable[str]) -> bool:
        allowed = self.frame | set(map(stem, _VERBS.split()))
        return all(word in FRAMING_WORDS or stem(word) in allowed for word in others)


def _listed_words(reply: str) -> list[str]:
    return words("\n".join(sentences(reply)))


def _is_detail(link: re.Match[str]) -> bool:
    """Whether all that follows is one phrase, as in "born in Tarnow *in 1987*"."""
    rest = link.string[link.end() :].strip()
    return not _LISTING.search(rest) and _HEDGES.isdisjoint(words(rest))
