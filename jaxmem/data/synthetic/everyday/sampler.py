"""Draws one stream's names, values and wording, and keeps its scenes from contradicting others."""

import random
import re
from collections.abc import Sequence
from typing import TypeVar

from jaxmem.data.synthetic.everyday import grammar
from jaxmem.data.synthetic.everyday.grammar import NounPhrase
from jaxmem.data.synthetic.everyday.phrases import expand, options, table
from jaxmem.data.synthetic.everyday.scene import Sentence, marked, unmarked
from jaxmem.data.synthetic.everyday.topics import Topic, borrowed_topics, catalogue, own_topics
from jaxmem.data.synthetic.lexicon import Lexicon, pick, without_article
from jaxmem.data.synthetic.templates import WordingSampler

_T = TypeVar("_T")
_TRIES = 30
_SLOT = re.compile(r"\{(\w+)\}")
_WORD = re.compile(r"[^\s#']{2,}|\d")
_QUESTION = re.compile(r"(?:wh|how|in wh|at wh|on wh|by wh|after how|do you|can you|any idea)")
MODIFIERS = ("unit", "lock", "account", "paper")
"""Types of subject that stand before a noun as they are: "the garage code"."""
THINGS = (
    *("company", "team", "project", "server", "order", "issue", "file"),
    *("event", "room", "building", "flight", "thing", "pet"),
)


class ExhaustedError(Exception):
    """The stream has used up what a scene needs, so the scene is left out."""


class SceneSampler:
    """The draws of one stream."""

    def __init__(self, rng: random.Random, lexicon: Lexicon) -> None:
        self.rng = rng
        self._lexicon = lexicon
        self._wording = WordingSampler(rng, catalogue(), lexicon)
        self._shared = set(table("names")["shared"].split())
        self._words: set[str] = set()
        self._phrases: set[str] = set()
        self._groups: dict[str, set[str]] = {}

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, choices: Sequence[_T]) -> _T:
        return pick(self.rng, choices)

    def shuffled(self, items: Sequence[_T]) -> list[_T]:
        return sorted(items, key=lambda _: self.rng.random())

    def fill(self, pattern: str, **slots: str) -> str:
        """Slots are filled last, so that what they hold is never read as a pattern."""
        text = expand(self.rng, self._lexicon, pattern)
        return _SLOT.sub(lambda slot: slots.get(slot[1], slot[0]), text)

    def say(self, frame: str, **slots: str) -> str:
        return self.fill(self.pick(options(table("wording")[frame])), **slots)

    def claim(self, *phrases: str) -> bool:
        """Takes phrases for one scene's use, unless another has any of them."""
        keys = {without_article(phrase).lower() for phrase in phrases}
        words = {word for key in keys for word in _WORD.findall(key)}
        if len(keys) < len(phrases) or keys & self._phrases:
            return False
        self._phrases |= keys
        self._words |= words
        return True

    def unique(self, patterns: str, strictly: bool = False) -> str:
        """A phrase that the stream has not had; `strictly`, not even one of its words."""
        for _ in range(_TRIES):
            phrase = self.fill(self.pick(options(patterns)))
            words = set(_WORD.findall(phrase.lower())) - self._shared
            if not (strictly and words & self._words) and self.claim(phrase):
                return phrase
        raise ExhaustedError

    def phrase(self, frame: str) -> str:
        return self.unique(table("wording")[frame])

    def subject(self, kind: str) -> NounPhrase:
        text = self.unique(table("names")["subjects"][kind], strictly=True)
        return NounPhrase(text, text, text) if kind in MODIFIERS else grammar.named(text)

    def anyone(self) -> tuple[str, NounPhrase]:
        """A type of subject, and a subject of it."""
        kind = self.pick(("person",) * 7 + THINGS + MODIFIERS)
        if kind == "person" and self.chance(0.25):
            return kind, grammar.I if self.chance(0.5) else self.subject("relative")
        return kind, self.subject(kind)

    def topics(
        self,
        kind: str,
        subject: NounPhrase,
        count: int = 1,
        *,
        many: bool = False,
        changing: bool = False,
        own: bool = False,
    ) -> list[Topic]:
        """Up to `count` topics that nothing has been said of for this subject."""
        may_borrow = not (own or many or changing or subject == grammar.I)
        pool = (may_borrow and self.chance(0.3) and borrowed_topics(kind)) or own_topics(kind)
        taken = self._groups.setdefault(subject.text, set())
        found: list[Topic] = []
        for topic in self.shuffled(pool):
            suits = topic.many == many and not (changing and topic.fixed)
            if suits and topic.group not in taken and len(found) < count:
                taken.add(topic.group)
                found.append(topic)
        if not found:
            raise ExhaustedError
        return found

    def value(self, topic: Topic) -> str:
        if topic.value in table("names")["subjects"]:
            return self.subject(topic.value).text
        return self.unique(topic.value)

    def attribute(self, topic: Topic, subject: NounPhrase) -> str:
        """Such as "Ann's rent" or "the port of db-2"."""
        noun = self.pick(topic.nouns)
        is_thing = subject.text != subject.possessive and not subject.is_pronoun
        if is_thing and topic not in own_topics("person"):
            return self.say("noun_subject", n=noun, **grammar.slots(subject))
        return f"{subject.possessive} {noun}"

    def parts(self, topic: Topic, subject: NounPhrase, value: str) -> tuple[NounPhrase, str]:
        """A grammatical subject and a predicate that together state the value."""
        if topic.verbs and (topic.many or self.chance(0.75)):
            return subject, self.fill(self.pick(topic.verbs), v=value)
        return grammar.named(self.attribute(topic, subject)), f"is {value}"

    def clause(self, topic: Topic, subject: NounPhrase, value: str) -> str:
        value = marked(value)
        if topic.source and not subject.is_pronoun and self.chance(0.5):
            template = self._wording.statement(topic.source, subject.text)
            return template.replace("{s}", subject.text).replace("{v}", value)
        if topic.say and self.chance(0.6 if topic.what == "who" and topic.many else 0.25):
            return self.fill(self.pick(topic.say), v=value, **grammar.slots(subject))
        return grammar.affirmed(*self.parts(topic, subject, value))

    def sentence(self, text: str) -> Sentence:
        text = grammar.contracted(text) if self.chance(0.5) else text
        return Sentence(grammar.capitalised(text if text[-1] in ".?!" else f"{text}."))

    def statement(
        self, topic: Topic, subject: NounPhrase, value: str = "", frame: str = "plain"
    ) -> Sentence:
        clause = self.clause(topic, subject, value or self.value(topic))
        return self.sentence(self.say(frame, x=clause))

    def denial(
        self, topic: Topic, subject: NounPhrase, value: str, later: bool = False
    ) -> Sentence:
        """`later` takes back what has been said."""
        parts = self.parts(topic, subject, marked(value))
        if not later and self.chance(0.12):
            return self.sentence(self.say("untrue", x=grammar.affirmed(*parts)))
        adverb = "never" if topic.fixed else "no longer"
        is_adverb = self.chance(0.5 if later else 0.25) and (not topic.fixed or "was " in parts[1])
        clause = grammar.denied(*parts, adverb if is_adverb else "not")
        return self.sentence(self.say("retracted" if later else "denied", x=clause))

    def update(self, topic: Topic, subject: NounPhrase, old: str, new: str) -> Sentence:
        if self.chance(0.6):
            return self.statement(topic, subject, new, "update")
        if topic.moves and self.chance(0.75):
            slots = grammar.slots(subject)
            return self.sentence(self.fill(self.pick(topic.moves), v=marked(new), old=old, **slots))
        attribute = self.attribute(topic, subject)
        return self.sentence(self.say("changed", s=attribute, v=marked(new), old=old))

    def wh(self, topic: Topic, subject: NounPhrase, past: bool = False) -> str:
        """A whole question, without its capital and its question mark."""
        slots = grammar.slots(subject, past)
        asks = [ask for ask in topic.ask if not past or "{do}" in ask or "{be}" in ask]
        if asks and self.chance(0.75):
            return self.fill(self.pick(asks), **slots)
        if topic.many:
            noun = self.pick(topic.nouns)
            return self.say("plural_question", what=topic.what, n=noun, **slots)
        return f"{topic.what} {slots['is']} {self.attribute(topic, subject)}"

    def question(self, topic: Topic, subject: NounPhrase) -> str:
        """Also as a request, or as one would type it into a search box."""
        if topic.source and self.chance(0.5):
            return self._wording.question(topic.source, subject.text)
        if self.chance(0.05) and not subject.is_pronoun:
            bare = grammar.slots(subject) | {"s": without_article(subject.text)}
            return self.say("fragment", n=self.pick(topic.nouns), **bare).lower()
        if not topic.many and self.chance(0.15):
            attribute = self.attribute(topic, subject)
            text = self.say("noun_question", what=topic.what, s=attribute, **{"is": "is"})
        else:
            text = self.wh(topic, subject)
        return self.styled(text, "?" if _QUESTION.match(text) else ".")

    def whether(self, topic: Topic, subject: NounPhrase, value: str) -> str:
        return self.styled(grammar.inverted(*self.parts(topic, subject, value)))

    def styled(self, question: str, stop: str = "?") -> str:
        text = unmarked(question)
        if self.chance(0.15):
            text = re.sub(r"^(what|who|where|when) is ", r"\1's ", text)
        if stop == "?" and self.chance(0.04):
            text = self.say("asking", q=text)
        style = self.rng.random()
        text = text.lower() if style < 0.13 else grammar.capitalised(text)
        return text if 0.05 < style < 0.17 else text + stop
