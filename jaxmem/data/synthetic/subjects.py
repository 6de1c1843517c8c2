"""The subjects of one stream, and the bookkeeping that keeps its questions unambiguous."""

import dataclasses
import random
from collections.abc import Callable

from jaxmem.data.synthetic.lexicon import Lexicon, language_file, pick, without_article
from jaxmem.data.synthetic.relations import Catalogue, Relation

_RETURNING_SHARE = 0.55
_MAX_FACTS_A_SUBJECT = 4
_MAX_RETURNING_SUBJECTS = 256


@dataclasses.dataclass
class Subject:
    """`topics` are those already stated of it, or promised never to be."""

    name: str
    type: str
    topics: set[str] = dataclasses.field(default_factory=set)


class SubjectPool:
    """Hands out subjects, relations and values, never the same topic twice for one subject."""

    def __init__(
        self, rng: random.Random, catalogue: Catalogue, lexicon: Lexicon, track_values: bool
    ) -> None:
        self._rng = rng
        self._catalogue = catalogue
        self._lexicon = lexicon
        self._patterns = language_file("values")["subjects"]
        self._names: set[str] = set()
        self._returning: list[Subject] = []
        self._track_values = track_values
        self._values: set[tuple[str, str]] = set()
        self._reserved_values: set[tuple[str, str]] = set()

    def claim(self, name: str) -> bool:
        """Takes a name for good, if it is still free."""
        key = without_article(name).casefold()
        free = key not in self._names
        self._names.add(key)
        return free

    def new_subject(self, subject_type: str, pattern: str = "") -> Subject:
        return Subject(self._new_name(pattern or self._patterns[subject_type]), subject_type)

    def near_miss(self, subject: Subject) -> Subject:
        """A new subject whose name differs from this one's in one word or a few characters."""
        words = subject.name.split()
        for attempt in range(40):
            other = self._lexicon.draw(self._rng, self._patterns[subject.type]).split()
            if len(words) == 1:
                name = words[0][: max(3, len(words[0]) - 2)] + other[-1][-3:].lower()
            else:
                at = pick(self._rng, range(words[0].islower() - len(words), 0))
                if len(other) != len(words) and attempt < 20:
                    continue
                changed = words.copy()
                changed[at] = other[max(at, -len(other))]
                name = " ".join(changed)
            if self._lexicon.owns(name) and self.claim(name):
                return Subject(name, subject.type)
        return self.new_subject(subject.type)

    def new_topic(
        self, suits: Callable[[Relation], bool] = lambda _: True
    ) -> tuple[Subject, Relation]:
        """A subject, new or seen before, and a relation that has not been stated of it."""
        rng, returning = self._rng, self._returning
        if returning and rng.random() < _RETURNING_SHARE:
            at = pick(rng, range(len(returning))[-3 if rng.random() < 0.5 else 0 :])
            subject = returning[at]
            relation = self.another_relation(subject, suits)
            if relation is None or len(subject.topics) >= _MAX_FACTS_A_SUBJECT:
                del returning[at]
            if relation is not None:
                return subject, relation
        while (relation := self._catalogue.draw(rng)) is None or not suits(relation):
            pass
        return self.introduce(relation), relation

    def introduce(self, relation: Relation) -> Subject:
        """A new subject for a relation, which may return later with others."""
        subject = self.new_subject(pick(self._rng, relation.subjects))
        subject.topics.add(relation.topic)
        if len(self._returning) >= _MAX_RETURNING_SUBJECTS:
            del self._returning[pick(self._rng, range(len(self._returning)))]
        self._returning.append(subject)
        return subject

    def another_relation(
        self, subject: Subject, suits: Callable[[Relation], bool] = lambda _: True
    ) -> Relation | None:
        for _ in range(12):
            relation = self._catalogue.draw(self._rng, subject.type)
            if relation and relation.topic not in subject.topics and suits(relation):
                subject.topics.add(relation.topic)
                return relation
        return None

    def value(self, relation: Relation, other_than: str = "") -> str:
        while True:
            # A person is never reused: "A married B" would answer a question about B.
            is_person = relation.value == "<person>"
            value = (
                self._new_name(relation.value)
                if is_person
                else self._lexicon.draw(self._rng, relation.value)
            )
            key = (relation.topic, value.casefold())
            if value.casefold() != other_than.casefold() and key not in self._reserved_values:
                if self._track_values:
                    self._values.add(key)
                return value

    def exclusive_value(self, relation: Relation) -> str:
        """A named value that no other fact of this topic has had or will have."""
        while True:
            value = self._new_name(relation.value)
            key = (relation.topic, value.casefold())
            if key not in self._values:
                self._reserved_values.add(key)
                return value

    def _new_name(self, pattern: str) -> str:
        for _ in range(30):
            if self.claim(name := self._lexicon.draw(self._rng, pattern)):
                return name
        return self._new_name("<coined> <coined>")  # The pattern has run out of names.
