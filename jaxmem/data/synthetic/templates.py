"""Turning templates into sentences and questions, keeping track of where each slot lands."""

import random
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxmem.data.synthetic.lexicon import Lexicon, fix_articles, pick, without_article
from jaxmem.data.synthetic.relations import Catalogue, Phrasings, Relation, Wording

_SLOT = re.compile(r"\{(\w+)\}")
_PLAIN_WORDS = re.compile(r"[a-z]+(?: |'s|$)")
_PRONOUNS = {
    "I": ("me", "my"),
    "we": ("us", "our"),
    "he": ("him", "his"),
    "she": ("her", "her"),
    "it": ("it", "its"),
}
_INVERTED = re.compile(r"\b(is|was|has|does|did|can|will|would|should|must) \{s\}(?= )")
_BEFORE_VERB = re.compile(
    r"(^|[,:;] |\b(?:that|where|when|what|which|who|and|so|how|if|one) )"
    r"\{s\} ((?:\w+ly |now |still |always |just |also |often |never |first )?)([a-z]+)"
)
_FIRST_PERSON = {
    "I": {"is": "am", "was": "was", "has": "have", "does": "do"},
    "we": {"is": "are", "was": "were", "has": "have", "does": "do"},
}


class Rendered(NamedTuple):
    """A text, and the span of what was put into each slot, less any article."""

    text: str
    spans: dict[str, tuple[int, int]]


def render(template: str, slots: Mapping[str, str], verbatim: bool = False) -> Rendered:
    """Fills the slots and capitalises, unless that would change a `verbatim` value or a code."""
    pieces = _SLOT.split(template[0].upper() + template[1:])
    text, spans = pieces[0], {}
    for name, following in zip(pieces[1::2], pieces[2::2], strict=True):
        phrase = slots[name]
        length = len(without_article(phrase))
        if not text or text.endswith(". "):
            may_change = name == "s" or not verbatim or length < len(phrase)
            if may_change and _PLAIN_WORDS.match(phrase):
                phrase = phrase[0].upper() + phrase[1:]
        text += phrase
        spans[name] = (len(text) - length, len(text))
        text += following
    return Rendered(text, spans)


def with_pronoun(template: str, pronoun: str) -> str | None:
    """The template with its subject as a pronoun, or None where the grammar is not clear."""
    objective, possessive = _PRONOUNS[pronoun]
    if re.search(r"\b(?:his|her|him|its)\b", template):
        return None
    if "{s}'s" in template:
        return template.replace("{s}'s", possessive)
    if found := _INVERTED.search(template):
        return template.replace(found[0], f"{_agree(found[1], pronoun)} {pronoun}")
    if found := _BEFORE_VERB.search(template):
        clause = f"{found[1]}{pronoun} {found[2]}{_agree(found[3], pronoun)}"
        return template.replace(found[0], clause)
    if re.search(r"\b(?:to|for|by|with|from|\w+ed|\w+[^s']s) \{s\}\??$", template):
        return template.replace("{s}", objective)
    return None


def _agree(verb: str, pronoun: str) -> str:
    if pronoun not in _FIRST_PERSON:
        return verb
    if verb in _FIRST_PERSON[pronoun]:
        return _FIRST_PERSON[pronoun][verb]
    return re.sub(r"(?<=ss|sh|ch|go)es$|(?<=x)es$|s$", "", re.sub(r"(?<=\w\w)ies$", "y", verb))


class WordingSampler:
    """Draws the wording of statements and questions."""

    def __init__(self, rng: random.Random, catalogue: Catalogue, lexicon: Lexicon) -> None:
        self._rng = rng
        self._asides = catalogue.asides
        self._lexicon = lexicon
        self._plain = catalogue.plain

    def embellishes(self, chance: float) -> bool:
        """Whether to add a flourish that has this chance; never in plain wording."""
        return self._rng.random() < chance and not self._plain

    def statement(self, relation: Relation, subject: str) -> str:
        return self._about(relation, subject, "statements")

    def update(self, relation: Relation, subject: str) -> str:
        """A statement of a new value, which may or may not say that it is new."""
        chance = self._rng.random()
        changes = relation.wording.changes or (relation.frames and relation.frames.changes)
        if chance < 0.1 and changes and subject not in _PRONOUNS:
            return self._choose(changes, relation)
        template = self.statement(relation, subject)
        if chance < 0.6 and not self._plain:
            return self.aside("update").replace("{x}", template)
        return template

    def joined(self, relations: Sequence[Relation], subject: str, is_person: bool) -> str | None:
        """One template for several facts, whose values are `{v0}`, `{v1}` and so on."""
        if subject in _PRONOUNS or not all(relation.wording.predicates for relation in relations):
            return None
        template = self.aside(f"join_{len(relations)}")
        template = template.replace("{who}", "who" if is_person else "which")
        pronoun = pick(self._rng, ("he", "she")) if is_person else "it"
        for index, relation in enumerate(relations):
            predicate = self._choose(relation.wording.predicates, relation).removeprefix("{s} ")
            parts = {f"{{p{index}}}": predicate}
            if f"{{next{index}}}" in template:
                follow_up = self._about(relation, pronoun, "statements")
                if "{s}" in follow_up or follow_up.startswith("{v}"):
                    follow_up = f"{pronoun} {predicate}"
                parts[f"{{next{index}}}"] = follow_up[0].upper() + follow_up[1:]
            for slot, part in parts.items():
                template = template.replace(slot, part.replace("{v}", f"{{v{index}}}"))
        return template

    def sentence(self, template: str, slots: Mapping[str, str], verbatim: bool) -> Rendered:
        """A whole statement, sometimes with a lead-in or a trailing clause."""
        if self.embellishes(0.22):
            template = f"{self.aside('lead_in')} {template}"
        if self.embellishes(0.2):
            trailer = self.aside("trailer")
            template += trailer if trailer[0] in ",;." else f" {trailer}"
        if ". " in template:
            template = re.sub(r"(?<=\w\w\. )[a-z]", lambda first: first[0].upper(), template)
        return render(template + ("!" if self.embellishes(0.02) else "."), slots, verbatim)

    def question(self, relation: Relation, subject: str) -> str:
        return self._ask(self._about(relation, subject, "questions"), {"s": subject})

    def reverse_question(self, relation: Relation, value: str, is_person: bool) -> str:
        predicate = self._choose(relation.wording.predicates, relation)
        return self._ask(
            predicate.replace("{s}", "who" if is_person else "what") + "?", {"v": value}
        )

    def reference(self, relation: Relation, subject: str) -> str:
        """The value of a relation, described instead of named."""
        template = pick(self._rng, relation.references)
        if subject in _PRONOUNS:
            template = with_pronoun(relation.references[0], subject) or template
        return template.replace("{s}", subject)

    def aside(self, name: str) -> str:
        text = pick(self._rng, pick(self._rng, self._asides[name]))
        return self._lexicon.fill(self._rng, text) if "<" in text else text

    def _ask(self, template: str, slots: Mapping[str, str]) -> str:
        if not template.endswith("?"):
            template += "?" if template.startswith(("do you", "can you")) else "."
        if self.embellishes(0.06):
            template = f"{self.aside('question_lead_in')} {template}"
        text = render(template, slots).text
        if self._plain:
            return text
        style = self._rng.random()
        if style < 0.02:
            text = text.lower()
        elif style < 0.08:
            text = text[0].lower() + text[1:]
        return text[:-1] if 0.01 < style < 0.05 or style > 0.96 else text

    def _about(self, relation: Relation, subject: str, part: str) -> str:
        for _ in range(20):
            wording: Wording = relation.wording
            if relation.frames and self._rng.random() < 0.22:
                wording = relation.frames
            template = self._choose(getattr(wording, part), relation)
            if subject not in _PRONOUNS:
                break
            if adapted := with_pronoun(template, subject):
                return adapted
        return template

    def _choose(self, phrasings: Phrasings, relation: Relation) -> str:
        template = pick(self._rng, pick(self._rng, phrasings))
        if relation.words:
            for slot, word in pick(self._rng, relation.words).items():
                template = template.replace(slot, word)
            template = fix_articles(template)
        return self._lexicon.fill(self._rng, template) if "<" in template else template
