"""Streams like those that a study's runs train on, which none of them has seen."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxmem.data import Stream, StreamSpec, generate_stream
from jaxmem.study.config import Study
from jaxmem.train.config import SourceConfig
from jaxmem.train.inputs.sources import Sources

_KINDS = ("once", "updated", "multi_hop")  # A restatement would refresh a fact as it ages.


def held_out_streams(
    study: Study, split: str, seed: int, texts: Callable[[Sources, SourceConfig], Sequence[Stream]]
) -> dict[int, Stream]:
    """By number: generated, or with `data.interleave`, SQuAD's `texts` with generated chunks."""
    design, data = study.design, study.base.data
    kinds = tuple(kind for kind in data.kinds if kind in _KINDS) or _KINDS
    phrasings = "train" if design.plain else None
    spec = StreamSpec(split, design.chunks, kinds=kinds, phrasings=phrasings, plain=design.plain)
    numbers = range(seed * design.streams, (seed + 1) * design.streams)
    squad = tuple(source for source in data.sources if source.name == "squad")[:1]
    if not (data.interleave and squad):
        return {number: generate_stream(spec, number) for number in numbers}

    sources = Sources.open(study.base.replace(data={"sources": squad}), split)
    natural = texts(sources, squad[0])
    order = np.random.default_rng(data.seed).permutation(len(natural)).tolist()

    def mixed(number: int) -> Stream:
        generated = generate_stream(sources.with_prose(spec), number, sources.prose)
        return sources.interleaved(natural[order[number % len(order)]], generated, (number,))

    return {number: mixed(number) for number in numbers}
