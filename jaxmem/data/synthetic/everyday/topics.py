"""The relations: this package's, which can be conjugated, and those of the wider catalogue."""

import dataclasses
import functools

from jaxmem.data.synthetic import relations
from jaxmem.data.synthetic.everyday.phrases import options, table

_CATALOGUE_TYPES = {"event": "meeting", "thing": "object"}


@dataclasses.dataclass(frozen=True, eq=False)
class Topic:
    """A relation, as `language/relations.toml` describes it.

    Attributes:
        group: Shared by topics that could be taken for one another; a subject has one of each.
        source: The catalogue's relation, if the topic borrows its statements and questions.
    """

    name: str
    group: str
    value: str
    nouns: tuple[str, ...]
    verbs: tuple[str, ...] = ()
    say: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    moves: tuple[str, ...] = ()
    refer: tuple[str, ...] = ()
    fixed: bool = False
    many: bool = False
    source: relations.Relation | None = None

    @property
    def what(self) -> str:
        return "who" if self.value in ("person", "<person>") else "what"


def catalogue() -> relations.Catalogue:
    """Training relations and wording only, so that other benchmarks' held-out ones stay unseen."""
    return relations.load_catalogue(("train",), "train")


@functools.cache
def own_topics(kind: str) -> list[Topic]:
    lists = ("nouns", "verbs", "say", "ask", "moves", "refer")
    return [
        Topic(
            name=name,
            group=row.get("topic", name),
            value=row["value"],
            fixed=row.get("fixed", False),
            many=row.get("many", False),
            source=None,
            **{key: options(row.get(key, "")) for key in lists},
        )
        for name, row in table("relations").items()
        if kind in row["of"].split()
    ]


@functools.cache
def borrowed_topics(kind: str) -> list[Topic]:
    """Those with a noun, which is all that denying them takes. None is updated: some add up."""
    nouns = [r for r in catalogue().open_ended if r.name.startswith("noun:")]
    return [
        Topic(r.name, r.value, r.value, tuple(w["{n}"] for w in r.words), fixed=True, source=r)
        for r in catalogue().written + nouns
        if r.words and _CATALOGUE_TYPES.get(kind, kind) in r.subjects
    ]
