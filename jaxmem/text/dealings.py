"""Who does what to whom, for verbs whose two sides cannot be swapped, as those of "meet" can."""

import re
from collections.abc import Iterator

_VERBS = (
    *("owes?|owed", "lends?|lent", "loans?|loaned", "pays?|paid", "gives?|gave|given"),
    *("sends?|sent", "sells?|sold", "buys?|bought", "brings?|brought", "teach|teaches|taught"),
    *("charges?|charged", "offers?|offered", "promises?|promised", "invites?|invited"),
    *("hires?|hired", "manages?|managed", "supervises?|supervised", "reports? to|reported to"),
)
_PARTY = r"(?i:me|we|us)|[A-Z][\w-]*(?: [A-Z][\w-]*){0,3}"
_BETWEEN = r"(?:'ve|'ll)?(?: (?:has|have|had|will|still|also|just|now|already)){0,2}"
_DEALING = re.compile(rf"\b({_PARTY}){_BETWEEN} (?:({')|('.join(_VERBS)})) (?:to )?({_PARTY})\b")
_YES_OR_NO = re.compile(r"(?:do|does|did|has|have|had|will)\b", re.IGNORECASE)


def is_reversed(question: str, sentence: str) -> bool:
    """Whether it is only the other way round, as "Bo owes me 5" is for "What do I owe Bo?"."""
    if _YES_OR_NO.match(question) or not (asked := set(_dealings(question))):
        return False
    said = set(_dealings(sentence))
    return not asked & said and any((to, verb, by) in asked for by, verb, to in said)


def _dealings(text: str) -> Iterator[tuple[str, int, str]]:
    """For each word of the two names."""
    for found in _DEALING.finditer(text):
        by, *verbs, to = found.groups()
        verb = next(number for number, each in enumerate(verbs) if each)
        yield from ((one, verb, other) for one in _names(by) for other in _names(to))


def _names(party: str) -> list[str]:
    return ["I" if word.lower() in ("me", "we", "us") else word for word in party.split()]
