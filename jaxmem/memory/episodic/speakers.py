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

# Not "tell me", nor "World War I".
_FIRST_PERSON = re.compile(
    r"(?<!War )\b[Ii]\b(?!\.\w)|\b(?:us|(?i:my|mine|myself|we|ours?|the user"
    r"|(?<!tell )(?<!remind )(?<!show )(?<!^give )me))\b"
)


def roles(
    question: str, names: Sequence[str], speakers: Int[np.ndarray, " N"]
) -> Int[np.ndarray, " N"]:
    """What each of `speakers`, a number among `names`, is to the question."""
    numbers, counts = np.unique(speakers, return_counts=True)
    spoken = collections.Counter[str]()
    for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
        spoken[names[number].casefold()] += count
    asked = {word.text for word in content_words(question)}
    subjects = {x for x in spoken if any(w.text in asked for w in content_words(x)[:1])}
    if _FIRST_PERSON.search(question):
        subjects |= _user(spoken)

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
