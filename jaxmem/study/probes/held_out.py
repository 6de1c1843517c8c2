"""The exam that suits a run: its kind of memory, on streams like its own that it never saw."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.data import Stream, StreamSpec, generate_stream
from jaxmem.study.probes.associative import AssociativeProbes
from jaxmem.study.probes.episodic import EpisodicProbes
from jaxmem.train.config import EpisodicTrainingConfig, PhaseConfig, TrainingConfig
from jaxmem.train.inputs.sources import Sources

AnyExam = AssociativeProbes | EpisodicProbes


def held_out_exam(
    config: TrainingConfig,
    backbone: Backbone,
    spec: StreamSpec,
    numbers: Iterable[int],
    *,
    rows: int,
) -> AnyExam:
    """Streams of `spec.facts` chunks, in `spec.split`. Each number stands for another.

    They are generated, or with `data.interleave`, SQuAD's with generated chunks among them.
    """
    is_episodic = isinstance(config, EpisodicTrainingConfig)
    squad = tuple(source for source in config.data.sources if source.name == "squad")[:1]
    if config.data.interleave and squad:
        data = dataclasses.replace(config.data, sources=squad)
        sources = Sources.open(dataclasses.replace(config, data=data), spec.split)
        if is_episodic:
            texts = sources.datasets[squad[0]]
        else:
            texts = sources.streams(squad[0], PhaseConfig(rows=rows, chunks=spec.facts), backbone)
        order = np.random.default_rng(config.data.seed).permutation(len(texts)).tolist()

        def mixed(number: int) -> Stream:
            generated = generate_stream(sources.with_prose(spec), number, sources.prose)
            return sources.interleaved(texts[order[number % len(order)]], generated, (number,))

        streams = {number: mixed(number) for number in numbers}
    else:
        streams = {number: generate_stream(spec, number) for number in numbers}
    if is_episodic:
        return EpisodicProbes(streams, backbone, chunks=spec.facts)
    return AssociativeProbes(streams, config, backbone, rows=rows, chunks=spec.facts)
