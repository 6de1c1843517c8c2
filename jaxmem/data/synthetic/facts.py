"""Threads: the one to three passages that make up a fact of each kind."""

import dataclasses
import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxmem.data.stream import Evidence, Fact
from jaxmem.data.synthetic.cloze import Cloze
from jaxmem.data.synthetic.lexicon import Lexicon, pick
from jaxmem.data.synthetic.relations import Catalogue, Relation
from jaxmem.data.synthetic.subjects import Subject, SubjectPool
from jaxmem.data.synthetic.templates import WordingSampler
from jaxmem.text.words import UNKNOWN

_COMPOUND_SHARE = 0.16
_NAMED_VALUES = ("<person>", "<town>", "<company>")
_SHORTENED = re.compile(
    r"(?:Project|Operation|Dr\.?|Mrs?\.|Ms\.|Professor|Captain|Aunt|Uncle|Grandma) (\w+)"
    r"|([A-Z]\w+) [A-Z]\w+"
)


@dataclasses.dataclass(eq=False)
class Passage:
    """Text with its claims. `chunk` and `offset` are set when it is given a place in a stream."""

    text: str
    claims: list["Claim"] = dataclasses.field(default_factory=list)
    chunk: int = -1
    offset: int = 0


class Span(NamedTuple):
    passage: Passage
    start: int
    end: int


@dataclasses.dataclass
class Claim:
    """A fact whose evidence has no place in a stream yet."""

    question: str
    spans: tuple[Span, ...]
    kind: str
    subject: str
    asked: bool
    tags: tuple[str, ...] = ()
    relation: str = ""

    def placed(self) -> Fact:
        answer, evidence = UNKNOWN, []
        for passage, start, end in self.spans:
            answer = passage.text[start:end]
            evidence.append(Evidence(passage.chunk, passage.offset + start, passage.offset + end))
        labels = (self.kind, self.subject, self.asked, tuple(evidence), self.tags)
        return Fact(self.question, answer, *labels, relation=self.relation)


def cloze_passage(cloze: Cloze) -> Passage:
    passage = Passage(cloze.sentence)
    span = Span(passage, cloze.start, cloze.end)
    passage.claims.append(Claim(cloze.question, (span,), "cloze", "", asked=True))
    return passage


def _tags(*relations: Relation, answer_first: bool = False) -> tuple[str, ...]:
    new = any(relation.split != "train" for relation in relations)
    return ("answer_first",) * answer_first + ("new_relation",) * new


class FactSampler:
    """Invents the threads of one stream. In each, only the last passage has an asked claim."""

    def __init__(
        self, rng: random.Random, catalogue: Catalogue, lexicon: Lexicon, reversible: bool
    ) -> None:
        self._rng = rng
        self._catalogue = catalogue
        self._training = lexicon.split == "train"
        self._subjects = SubjectPool(rng, catalogue, lexicon, track_values=reversible)
        self._wording = WordingSampler(rng, catalogue, lexicon)
        self._asked_topics: list[tuple[Subject, Relation]] = []

    def filler(self) -> Passage:
        """One or more facts about a subject, none of them asked."""
        return self._about(*self._subjects.new_topic())

    def similar_filler(self) -> Passage:
        original, relation = pick(self._rng, self._asked_topics)
        return self._state(self._subjects.near_miss(original), relation)

    def once(self, max_asked: int) -> list[Passage]:
        passage = self._about(*self._asked(*self._subjects.new_topic()))
        self._rng.shuffle(passage.claims)
        for claim in passage.claims[:max_asked]:
            claim.asked = True
        passage.claims.sort(key=lambda claim: claim.spans[0].start)
        return [passage]

    def reverse(self) -> list[Passage]:
        subject, relation = self._subjects.new_topic(
            lambda relation: relation.value in _NAMED_VALUES and bool(relation.wording.predicates)
        )
        value = self._subjects.exclusive_value(relation)
        template = self._wording.statement(relation, subject.name)
        if "{s}" not in template:  # A pronoun makes no answer.
            return self.reverse()
        self._asked(subject, relation)
        text, spans = self._wording.sentence(template, {"s": subject.name, "v": value}, False)
        passage = Passage(text)
        question = self._wording.reverse_question(relation, value, subject.type == "person")
        tags = (*_tags(relation, answer_first=spans["s"] < spans["v"]), "reverse")
        span = Span(passage, *spans["s"])
        inverse = f"{relation.name} reversed"
        passage.claims.append(Claim(question, (span,), "once", value, True, tags, inverse))
        return [passage]

    def stable(self) -> list[Passage]:
        subject, relation = self._asked(*self._subjects.new_topic())
        value = self._subjects.value(relation)
        return _versions([self._state(subject, relation, value) for _ in range(3)], "stable")

    def updated(self) -> list[Passage]:
        subject, relation = self._asked(*self._subjects.new_topic(lambda option: not option.fixed))
        old = self._subjects.value(relation)
        new = self._subjects.value(relation, other_than=old)
        passages = [self._state(subject, relation, old), self._state(subject, relation, new, old)]
        return _versions(passages, "updated")

    def multi_hop(self) -> list[Passage]:
        second = None
        while second is None:
            first = pick(self._rng, self._catalogue.bridges)
            bridge = Subject(self._subjects.exclusive_value(first), first.value.strip("<>"))
            second = self._subjects.another_relation(bridge)
        subject, _ = self._asked(self._subjects.introduce(first), first)
        hops = [self._state(subject, first, bridge.name), self._state(bridge, second)]
        question = self._wording.question(second, self._wording.reference(first, subject.name))
        spans = tuple(hop.claims[0].spans[0] for hop in hops)
        self._rng.shuffle(hops)
        tags = _tags(first, second)
        hops[-1].claims.append(Claim(question, spans, "multi_hop", subject.name, True, tags))
        return hops

    def absent(self) -> list[Passage]:
        """A statement, and a question that it comes close to answering."""
        subject, relation = self._asked(*self._subjects.new_topic())
        passage = self._state(subject, relation)
        chance = self._rng.random()
        if chance < 0.35 and (other := self._subjects.another_relation(subject)):
            relation = other
        elif chance < 0.6:
            subject = self._subjects.near_miss(subject)
        else:
            if chance < 0.85:
                relation = self._catalogue.draw(self._rng) or relation
            subject = self._subjects.new_subject(pick(self._rng, relation.subjects))
        question = self._wording.question(relation, subject.name)
        passage.claims.append(Claim(question, (), "absent", subject.name, True, _tags(relation)))
        return [passage]

    def _asked(self, subject: Subject, relation: Relation) -> tuple[Subject, Relation]:
        self._asked_topics.append((subject, relation))
        return subject, relation

    def _about(self, subject: Subject, relation: Relation) -> Passage:
        """A statement of this relation, and sometimes of others in the same breath."""
        if self._wording.embellishes(_COMPOUND_SHARE):
            if passage := self._idiom(subject, relation):
                return passage
            count = 1 if self._rng.random() < 0.75 else 2
            others = [self._subjects.another_relation(subject) for _ in range(count)]
            relations = [relation, *filter(None, others)]
            is_person = subject.type == "person"
            if len(relations) > 1 and (
                template := self._wording.joined(relations, subject.name, is_person)
            ):
                slots = [f"v{index}" for index in range(len(relations))]
                return self._compound(subject, template, slots, relations)
        return self._state(subject, relation)

    def _idiom(self, subject: Subject, relation: Relation) -> Passage | None:
        """A sentence written for a certain set of relations: "X was born in Y in 1987"."""
        idioms = self._catalogue.idioms.get(relation.name)
        if not idioms or subject.name in ("I", "we") or self._rng.random() < 0.3:
            return None
        templates, relations = pick(self._rng, idioms)
        others = [other for other in relations if other is not relation]
        if any(o.topic in subject.topics or subject.type not in o.subjects for o in others):
            return None
        subject.topics.update(other.topic for other in others)
        slots = [relation.name for relation in relations]
        return self._compound(subject, pick(self._rng, templates), slots, relations)

    def _compound(
        self, subject: Subject, template: str, slots: Sequence[str], relations: Sequence[Relation]
    ) -> Passage:
        values = {slot: self._subjects.value(r) for slot, r in zip(slots, relations, strict=True)}
        return self._passage(subject, template, values, relations, verbatim=False)

    def _state(
        self, subject: Subject, relation: Relation, value: str = "", replaces: str = ""
    ) -> Passage:
        choose = self._wording.update if replaces else self._wording.statement
        values = {"v": value or self._subjects.value(relation), "old": replaces}
        template = choose(relation, subject.name)
        return self._passage(subject, template, values, [relation], verbatim=bool(value))

    def _passage(
        self,
        subject: Subject,
        template: str,
        values: dict[str, str],
        relations: Sequence[Relation],
        verbatim: bool,
    ) -> Passage:
        text, spans = self._wording.sentence(template, {"s": subject.name} | values, verbatim)
        passage = Passage(text)
        for slot, relation in zip(values, relations, strict=False):
            question = self._wording.question(relation, self._name_in_question(subject))
            tags = _tags(relation, answer_first="s" in spans and spans[slot] < spans["s"])
            span = Span(passage, *spans[slot])
            claim = Claim(question, (span,), "once", subject.name, False, tags, relation.name)
            passage.claims.append(claim)
        return passage

    def _name_in_question(self, subject: Subject) -> str:
        """People shorten names when they ask; evaluation keeps to the unambiguous full name."""
        named = subject.type in ("person", "project", "company")
        if self._training and named and self._rng.random() < 0.08:
            found = _SHORTENED.fullmatch(subject.name)
            if found and self._subjects.claim(short := found[1] or found[2]):
                return short
        return subject.name


def _versions(passages: list[Passage], kind: str) -> list[Passage]:
    for passage in passages:
        passage.claims[0].kind = kind
        passage.claims[0].question = passages[0].claims[0].question
    passages[-1].claims[0].asked = True
    return passages
