"""A user's streams as a data set, which asks what is still true at the end of each."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping

from jaxmem.data import Chunk, Dataset, Fact, Stream
from jaxmem.data.datasets.dataset import Entry, LazyChunks
from jaxmem.errors import InputError
from jaxmem.evaluate.answers import Gold
from jaxmem.evaluate.probes import final_facts
from jaxmem.evaluate.qa.metrics import squad_f1
from jaxmem.evaluate.qa.scoring import Scoring


@dataclasses.dataclass(frozen=True, eq=False)
class OwnQuestions(Dataset):
    """Its categories are the facts' kinds."""

    golds: Mapping[str, Gold] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, streams: Iterable[Stream], name: str = "own streams") -> "OwnQuestions":
        """`name` is what reports call them."""
        entries: list[Entry] = []
        golds: dict[str, Gold] = {}
        for number, stream in enumerate(streams):
            if not isinstance(stream, Stream):
                raise InputError(f"expected streams, as read_streams returns; got {stream!r:.60}")
            final = {f"{number}:{each.position}.{each.index}": each for each in final_facts(stream)}
            golds |= {id_: stated.gold for id_, stated in final.items()}
            kinds = {id_: stated.fact.kind for id_, stated in final.items()}
            if kinds:
                entries.append(Entry(functools.partial(_numbered, stream, number), kinds))
        if not entries:
            raise InputError(f"there is no question to ask in {name}")
        return cls("own", entries, {}, {"dataset": name}, golds)

    @property
    def scoring(self) -> Scoring:
        def accuracy(fact: Fact, output: str) -> float:
            return float(self.golds[fact.id].accepts(output))

        def f1(fact: Fact, output: str) -> float:
            return squad_f1(output, (fact.answer, *fact.other_answers))

        remark = "Accuracy is by STRATA's rule, against each question's last answer; f1 is SQuAD's."
        return Scoring({"accuracy": accuracy, "f1": f1}, remark)


def _numbered(stream: Stream, number: int) -> Stream:
    def numbered(position: int, chunk: Chunk) -> Chunk:
        facts = (
            dataclasses.replace(fact, id=f"{number}:{position}.{index}")
            for index, fact in enumerate(chunk.facts)
        )
        return Chunk(chunk.text, tuple(facts))

    return Stream(
        stream.name, LazyChunks(lambda: itertools.starmap(numbered, enumerate(stream.chunks)))
    )
