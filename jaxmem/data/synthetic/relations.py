"""The relations that facts are about, and each split's ways of stating and asking them."""

import dataclasses
import functools
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxmem.data.synthetic.lexicon import entries, language_file, pick, split_of, variants

Phrasings = list[list[str]]
"""For each line of a language file, the templates that its choices spell out."""

_RELATION_FILES = ("people", "things")
_OPEN_ENDED_SHARE = 0.42
_PREDICATE = re.compile(r"\{s\} (?!and |\{n\})[a-z{][^,:;=.]*")


@dataclasses.dataclass(frozen=True)
class Wording:
    """One split's templates. `changes` name the old value too."""

    statements: Phrasings
    questions: Phrasings
    changes: Phrasings

    @functools.cached_property
    def predicates(self) -> Phrasings:
        """The statements that are just a subject and a verb phrase, which can be joined up."""
        lines = ([t for t in line if _PREDICATE.fullmatch(t)] for line in self.statements)
        return [line for line in lines if line]


@dataclasses.dataclass(frozen=True, eq=False)
class Relation:
    """Something that can be said of a subject.

    Attributes:
        topic: Shared by relations that mean nearly the same; a subject has one fact a topic.
        split: `train`, or the split that it is held out for.
        subjects: The types of subject that it suits.
        value: The pattern of its values.
        words: For each synonym, what to put into the slots of generic frames, such as `{n}`.
        references: Ways to refer to the value without naming it, for two-hop questions.
        frames: Generic wording that it can use besides its own.
        fixed: Whether the value cannot change, like a birthplace.
    """

    name: str
    topic: str
    split: str
    subjects: tuple[str, ...]
    value: str
    wording: Wording
    words: tuple[Mapping[str, str], ...] = ()
    references: tuple[str, ...] = ()
    frames: Wording | None = None
    fixed: bool = False


def lines_of(text: str) -> Phrasings:
    return [variants(line) for line in text.strip().splitlines()]


def share(lines: Phrasings, split: str) -> Phrasings:
    """The last tenth of the lines (one at least) is for test, the tenth before for validation."""
    held = max(1, len(lines) // 10)
    if split == "train":
        return lines[: -2 * held]
    return lines[-held:] if split == "test" else lines[-2 * held : -held]


def answer_first(template: str) -> bool:
    return template.index("{v}") < template.index("{s}")


def _paraphrases(name: str, part: str, split: str) -> Phrasings:
    """Further lines, which only training has."""
    table = language_file("paraphrases").get(name, {}) if split == "train" else {}
    return lines_of(table.get(part, ""))


def _wording(table: Mapping[str, Any], name: str, split: str) -> Wording:
    statements = lines_of(table["say"])
    return Wording(
        statements=share([line for line in statements if not answer_first(line[0])], split)
        + share([line for line in statements if answer_first(line[0])], split)
        + _paraphrases(name, "say", split),
        questions=share(lines_of(table["ask"]), split) + _paraphrases(name, "ask", split),
        changes=share(lines_of(table.get("change", "")), split),
    )


def _verb_forms(phrase: str) -> dict[str, str]:
    verb, space, rest = phrase.partition(" ")
    stem = re.sub(r"(?<=[^aeiou])y$", "ie", verb)
    regular = stem.removesuffix("e") + "ed"
    irregular = language_file("attributes")["irregular"].get(verb, regular).split()
    present = stem + ("es" if re.search(r"(s|sh|ch|x|z|o)$", stem) else "s")
    present = "has" if verb == "have" else present
    forms = {"{do}": verb, "{does}": present, "{did}": irregular[0], "{done}": irregular[-1]}
    return {slot: form + space + rest for slot, form in forms.items()}


def _slots(synonyms: Iterable[str], value: str, verbs: bool) -> tuple[dict[str, str], ...]:
    what = {"{what}": "who" if value == "<person>" else "what"}
    return tuple((_verb_forms(word) if verbs else {"{n}": word}) | what for word in synonyms)


def _written_relations(phrasings: str) -> Iterator[Relation]:
    noun_frames = _wording(language_file("frames")["noun"], "frame_noun", phrasings)
    for file in _RELATION_FILES:
        for name, table in language_file(file).items():
            nouns = entries(table.get("nouns", ""))
            references = [text for noun in nouns for text in _noun_references(noun)]
            yield Relation(
                name=name,
                topic=table.get("topic", name),
                split=table.get("split", "train"),
                subjects=tuple(table["of"].split()),
                value=table["value"],
                wording=_wording(table, name, phrasings),
                words=_slots(nouns, table["value"], verbs=False),
                references=(*references, *(variants(table["refer"]) if "refer" in table else ())),
                frames=noun_frames if nouns else None,
                fixed=table.get("fixed", False),
            )


def _noun_references(noun: str) -> tuple[str, str]:
    return f"{{s}}'s {noun}", f"the {noun} of {{s}}"


def _open_ended_relations(phrasings: str) -> Iterator[Relation]:
    frames = language_file("frames")
    for family, groups in language_file("attributes")["families"].items():
        wording = _wording(frames[family], f"frame_{family}", phrasings)
        verbs = frames[family].get("verbs", False)
        for subjects, value, words in groups:
            for entry in entries(words):
                synonyms = entry.split("/")
                # A verb is held out with all its objects and in all its frames.
                key = synonyms[0].split()[0] if verbs else synonyms[0]
                yield Relation(
                    name=f"{family}:{synonyms[0]}",
                    topic=f"{family}:{synonyms[0]}",
                    split=split_of(key),
                    subjects=tuple(subjects.split()),
                    value=value,
                    wording=wording,
                    words=_slots(synonyms, value, verbs),
                    references=_noun_references(synonyms[0]) if family == "noun" else (),
                )


def _idioms(
    relations: list[Relation], phrasings: str
) -> dict[str, list[tuple[list[str], list[Relation]]]]:
    """For each relation, the templates that state it with others, and all that they state."""
    by_name = {relation.name: relation for relation in relations}
    idioms: dict[str, list[tuple[list[str], list[Relation]]]] = {}
    for line in share(lines_of(language_file("frames")["idioms"]), phrasings):
        names = re.findall(r"\{(\w\w+)\}", line[0])
        if all(name in by_name for name in names):
            for name in names:
                idioms.setdefault(name, []).append((line, [by_name[other] for other in names]))
    return idioms


def _plainest(relation: Relation) -> Relation:
    """With only its first two ways to be stated, and to be asked."""
    wording = Wording(relation.wording.statements[:2], relation.wording.questions[:2], [])
    return dataclasses.replace(relation, wording=wording, frames=None)


class Catalogue:
    """The relations of some splits, in the wording of one."""

    def __init__(self, splits: tuple[str, ...], phrasings: str, plain: bool) -> None:
        self.plain = plain
        self.written, self.open_ended = (
            [_plainest(r) if plain else r for r in relations(phrasings) if r.split in splits]
            for relations in (_written_relations, _open_ended_relations)
        )
        self.idioms = _idioms(self.written, phrasings)
        self._by_subject = {
            subject_type: tuple(
                [relation for relation in group if subject_type in relation.subjects]
                for group in (self.written, self.open_ended)
            )
            for subject_type in language_file("values")["subjects"]
        }
        self.bridges = [
            relation
            for relation in self.written * 3 + self.open_ended
            if relation.references and any(self._by_subject.get(relation.value.strip("<>"), ()))
        ]
        self.asides = {
            name: share(lines_of(text), phrasings) + _paraphrases("asides", name, phrasings)
            for name, text in language_file("asides").items()
        }

    def draw(self, rng: random.Random, subject_type: str = "") -> Relation | None:
        """Any relation, or one that suits a type of subject if there is one."""
        written, open_ended = self._by_subject.get(subject_type, (self.written, self.open_ended))
        if open_ended and (not written or rng.random() < _OPEN_ENDED_SHARE):
            return pick(rng, open_ended)
        return pick(rng, written) if written else None


@functools.cache
def load_catalogue(splits: tuple[str, ...], phrasings: str, plain: bool = False) -> Catalogue:
    return Catalogue(splits, phrasings, plain)
