"""Just enough English to conjugate, deny and invert a predicate."""

import re
from typing import NamedTuple

_AUXILIARIES = ("is", "was", "can", "will", "must")
_AGREEMENT = {
    "I": {"is": "am", "was": "was", "has": "have"},
    "you": {"is": "are", "was": "were", "has": "have"},
}
_CONTRACTIONS = {"cannot": "can't", "will not": "won't", "I am": "I'm", "you are": "you're"}
_PLAIN_START = re.compile(r"(\W{0,3})([a-z])(?=[a-z]*(?:[ ,:'!?]|\.?$|\x03[ ,]))")


class NounPhrase(NamedTuple):
    """Someone or something, in the three forms that a sentence may need."""

    text: str
    object: str
    possessive: str

    @property
    def is_pronoun(self) -> bool:
        return not self.possessive.startswith(self.text) or self.text in ("it", "you")


I = NounPhrase("I", "me", "my")  # noqa: E741
YOU = NounPhrase("you", "you", "your")
HE = NounPhrase("he", "him", "his")
SHE = NounPhrase("she", "her", "her")
IT = NounPhrase("it", "it", "its")


def named(text: str) -> NounPhrase:
    return NounPhrase(text, text, f"{text}'s")


def slots(subject: NounPhrase, past: bool = False) -> dict[str, str]:
    """What a template's slots hold for this subject."""
    was = _agree("was", subject)
    return {
        "s": subject.text,
        "o": subject.object,
        "p": subject.possessive,
        "do": "did" if past else _agree("does", subject),
        "be": was if past else _agree("is", subject),
        "is": "was" if past else "is",
        "was": was,
        "have": _agree("has", subject),
    }


def affirmed(subject: NounPhrase, predicate: str) -> str:
    verb, rest = predicate.split(" ", 1)
    return f"{subject.text} {verb.split('/')[0] if '/' in verb else _agree(verb, subject)} {rest}"


def denied(subject: NounPhrase, predicate: str, negation: str = "not") -> str:
    """With `not`, or with `no longer` or `never` where the tense allows it."""
    verb = predicate.split(" ", 1)[0]
    auxiliary, rest = _split(subject, predicate)
    if negation != "not" and verb not in ("was", "can", "will", "must") and "/" not in verb:
        if verb == "is":
            return f"{subject.text} {auxiliary} no longer {rest}"
        return affirmed(subject, predicate).replace(subject.text, f"{subject.text} {negation}", 1)
    if negation == "never" and verb == "was":
        return f"{subject.text} {auxiliary} never {rest}"
    return f"{subject.text} {auxiliary} not {rest}".replace(" can not ", " cannot ")


def inverted(subject: NounPhrase, predicate: str) -> str:
    auxiliary, rest = _split(subject, predicate)
    return f"{auxiliary} {subject.text} {rest}"


def infinitive(predicate: str) -> str:
    verb, rest = predicate.split(" ", 1)
    if verb in _AUXILIARIES:
        return f"be {rest}" if verb in ("is", "was") else rest
    return f"{verb.split('/')[1] if '/' in verb else _agree(verb, I)} {rest}"


def contracted(text: str) -> str:
    for long, short in _CONTRACTIONS.items():
        text = text.replace(f"{long} ", f"{short} ")
    return re.sub(r"\b(is|was|were|does|do|did) not\b", r"\1n't", text)


def capitalised(text: str) -> str:
    """Leaves a code, an address or a file name at the start as it is."""
    start = _PLAIN_START.match(text)
    return start[1] + start[2].upper() + text[start.end() :] if start else text


def _split(subject: NounPhrase, predicate: str) -> tuple[str, str]:
    verb, rest = predicate.split(" ", 1)
    if verb in _AUXILIARIES:
        return _agree(verb, subject), rest
    return "did" if "/" in verb else _agree("does", subject), infinitive(predicate)


def _agree(verb: str, subject: NounPhrase) -> str:
    if subject.text not in _AGREEMENT:
        return verb
    base = re.sub(r"(?<=ss|sh|ch|go|do)es$|s$", "", re.sub(r"(?<=\w\w)ies$", "y", verb))
    return _AGREEMENT[subject.text].get(verb, base)
