"""TensorFlow Datasets builders for every source of streams. They need no TensorFlow.

Install the `tfds` extra. Importing this module registers the builders, and nothing else in jaxmem
imports it.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from jaxmem.data.datasets.catalog import DATASETS, open_dataset
from jaxmem.data.datasets.longmemeval import VARIANTS
from jaxmem.data.stream import Chunk, Evidence, Fact, Stream
from jaxmem.data.synthetic.generate import StreamSpec, generate_stream
from jaxmem.data.synthetic.lexicon import SPLITS

__all__ = ["Config", "to_stream"]

_TEXT_FIELDS = ("question", "answer", "kind", "subject", "id", "relation")
_LIST_FIELDS = ("tags", "other_answers")


@dataclasses.dataclass(eq=False)
class Config(tfds.core.BuilderConfig):
    """TFDS finds prepared data by `name`, so other options need another name.

    Attributes:
        options: Arguments of `open_dataset`. For synthetic streams, fields of `StreamSpec`, with
            `streams` for their number in each split and `prose` as for `generate_stream`.
    """

    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def to_example(stream: Stream) -> dict[str, Any]:
    """A stream as flat tables, whose `chunk` and `fact` columns are row numbers."""
    example: dict[str, Any] = {key: [] for key in ("chunks", "facts", "evidence", *_LIST_FIELDS)}
    for position, chunk in enumerate(stream.chunks):
        example["chunks"].append(chunk.text)
        for number, fact in enumerate(chunk.facts, len(example["facts"])):
            texts = {field: getattr(fact, field) for field in _TEXT_FIELDS}
            example["facts"].append({"chunk": position, "asked": fact.asked, **texts})
            example["evidence"] += ({"fact": number, **span._asdict()} for span in fact.evidence)
            for field in _LIST_FIELDS:
                example[field] += ({"fact": number, "text": text} for text in getattr(fact, field))
    return {"name": stream.name, **example}


def to_stream(example: Mapping[str, Any]) -> Stream:
    """The stream in an example of a builder's `as_data_source`."""
    lists: dict[tuple[str, int], list[Any]] = collections.defaultdict(list)
    for row in _rows(example["evidence"]):
        lists["evidence", row.pop("fact")].append(Evidence(**row))
    for field in _LIST_FIELDS:
        for row in _rows(example[field]):
            lists[field, row["fact"]].append(row["text"])
    facts = collections.defaultdict(list)
    for number, row in enumerate(_rows(example["facts"])):
        row |= {field: tuple(lists[field, number]) for field in ("evidence", *_LIST_FIELDS)}
        position = row.pop("chunk")
        facts[position].append(Fact(**row))
    chunks = (Chunk(_plain(text), tuple(facts[i])) for i, text in enumerate(example["chunks"]))
    return Stream(_plain(example["name"]), tuple(chunks))


def _rows(columns: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, map(_plain, values), strict=True))


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode() if isinstance(value, bytes) else value


class _StreamBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [Config(name="default")]
    SOURCE: ClassVar[str]
    SPLITS: ClassVar[Sequence[str]] = ("test",)

    def __init__(self, *, file_format: str = "array_record", **arguments: Any) -> None:
        super().__init__(file_format=file_format, **arguments)  # The default needs TensorFlow.

    def _info(self) -> tfds.core.DatasetInfo:
        text, table = tfds.features.Text, tfds.features.Sequence
        facts = {"chunk": np.int32, "asked": np.bool_, **{key: text() for key in _TEXT_FIELDS}}
        features = {
            "name": text(),
            "chunks": table(text()),
            "facts": table(facts),
            "evidence": table(dict.fromkeys(("fact", *Evidence._fields), np.int32)),
            **{field: table({"fact": np.int32, "text": text()}) for field in _LIST_FIELDS},
        }
        credit = DATASETS[self.SOURCE].CREDIT if self.SOURCE in DATASETS else self.SOURCE
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"jaxmem streams: {credit}.",
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        options = dict(self.builder_config.options)
        splits = [options.pop("split")] if "split" in options else self.SPLITS
        return {split: self._generate_examples(self._streams(split, **options)) for split in splits}

    def _generate_examples(self, streams: Iterable[Stream]) -> Iterator[tuple[int, dict[str, Any]]]:
        yield from enumerate(map(to_example, streams))

    def _streams(self, split: str, **options: Any) -> Iterable[Stream]:
        return open_dataset(self.SOURCE, split=split, **options)


def _by_length(*lengths: str) -> list[Config]:
    return [Config(name=length, options={"lengths": [length]}) for length in lengths]


class JaxmemBabi(_StreamBuilder):
    SOURCE, SPLITS = "babi", SPLITS
    BUILDER_CONFIGS: ClassVar = _by_length("0k", "1k", "4k")


class JaxmemBabilong(_StreamBuilder):
    SOURCE = "babilong"
    BUILDER_CONFIGS: ClassVar = _by_length("0k", *(f"{2**n}k" for n in range(10)), "1M", "10M")


class JaxmemFairytaleqa(_StreamBuilder):
    SOURCE, SPLITS = "fairytaleqa", SPLITS


class JaxmemFriendsqa(_StreamBuilder):
    SOURCE = "friendsqa"


class JaxmemLocomo(_StreamBuilder):
    SOURCE = "locomo"


class JaxmemLongmemeval(_StreamBuilder):
    SOURCE = "longmemeval"
    BUILDER_CONFIGS: ClassVar = [Config(name=v, options={"variant": v}) for v in VARIANTS]


class JaxmemMolweni(_StreamBuilder):
    SOURCE, SPLITS = "molweni", ("train", "test")
    VERSION = tfds.core.Version("2.0.0")  # 1.0.0 has the train split under the name `test`.


class JaxmemQed(_StreamBuilder):
    SOURCE = "qed"


class JaxmemSquad(_StreamBuilder):
    SOURCE, SPLITS = "squad", SPLITS


class JaxmemSynthetic(_StreamBuilder):
    SOURCE, SPLITS = "synthetic", SPLITS

    def _streams(
        self, split: str, streams: int = 1000, prose: Sequence[str] = (), **options: Any
    ) -> Iterable[Stream]:
        spec = StreamSpec(split=split, **options)
        return (generate_stream(spec, seed, prose) for seed in range(streams))
