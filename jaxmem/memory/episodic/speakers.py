"""Whose words a question is about. "I" is the user, and not whoever else has said "I"."""

import collections
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from jaxmem.text.words import content_words

USER, ASSISTANT = "user", "assistant"
"""The speakers of a chat's turns, in any case."""

ROLES = 4
UNRELATED, ASKED_ABOUT, SOMEBODY_ELSE, BY_ASSISTANT = range(ROLES)

# Not "tell me", "I/O" or "World War I".
_FIRST_PERSON = re.compile(
    r"(?<!war )\bi\b(?![./]\w)|\b(?:my|mine|myself|the user"
    r"|(?<!tell )(?<!remind )(?<!show )(?<!you give )(?<!^give )me)\b",
    re.IGNORECASE,
)
_WE = re.compile(r"\b(?:[Ww]e|[Oo]urs?|us)\b")
_TITLES = frozenset(("dr", "mr", "mrs", "ms", "prof"))


def roles(
    question: str, names: Sequence[str], speakers: Int[np.ndarray, " N"]
) -> Int[np.ndarray, " N"]:
    """What each of `speakers`, a number among `names`, is to the question."""
    numbers, counts = np.unique(speakers, return_counts=True)
    spoken = collections.Counter[str]()
    for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
        spoken[names[number].casefold()] += count
    asked = {word.text for word in content_words(question)}
    named = {x: len((asked - _TITLES) & {w.text for w in content_words(x)}) for x in spoken}
    most, user = max(named.values(), default=0), _user(spoken)
    subjects = {name for name, count in named.items() if count == most > 0}
    if _FIRST_PERSON.search(question) or (_WE.search(question) and user & spoken.keys()):
        subjects |= user

    def role(name: str) -> int:
        if name == ASSISTANT and name not in subjects:
            return BY_ASSISTANT
        return ASKED_ABOUT if name in subjects else SOMEBODY_ELSE * bool(name and subjects)

    table = np.zeros(len(names), np.int8)
    table[numbers] = [role(names[number].casefold()) for number in numbers]
    return table[speakers]


def _user(spoken: collections.Counter[str]) -> set[str]:
    """Text with no speaker is the user's own. In a chat, so is that of the assistant's partner."""
    own = {"", USER, "me"}
    if ASSISTANT in spoken and USER not in spoken:
        own.update([name for name, _ in spoken.most_common() if name not in ("", ASSISTANT)][:1])
    return own
