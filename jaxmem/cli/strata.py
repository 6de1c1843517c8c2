"""Measures recall by a fact's age, on generated streams, a file of your own or a data set.

usage: jaxmem strata (--memory=MEMORY | --model=MODEL) [--data=FILE] [--ages=0,1,2] --out=DIR
       jaxmem strata (--memory=MEMORY | --model=MODEL) --dataset=NAME [--data=PATH] --out=DIR

Repeat --memory or --model, or list several readers, to compare them in one report.
A reader of your own, --reader=module:factory, needs neither.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.cli import datasets, evaluation
from jaxmem.cli.arguments import Definer
from jaxmem.errors import InputError
from jaxmem.files import user_path

_STREAMS, _FACTS = 6, 16
_SEEDS_APART = 1_000_000  # So that two values of --seed share no stream.
_SPEC_FLAGS = (
    *("facts", "tail", "lead", "kinds", "facts_per_chunk", "filler", "prose_words"),
    *("relations", "phrasings", "reverse", "plain"),
)
_GENERATOR_FLAGS = (*_SPEC_FLAGS, "streams", "prose")


def define_flags(define: Definer) -> None:
    evaluation.define_flags(define)
    datasets.define_flags(define)
    text, count = define.text, define.count
    filler = functools.partial(count, lower_bound=0)
    text("data", help="synthetic (the default); a JSON Lines, CSV or TSV file; a --dataset's path.")
    define.list("ages", help="By default 0,1,2,4,...,512,1000. 0 is always asked.")
    count("batch_size", help="Probes asked at once; 32 by default.")
    count("streams", help=f"Streams to generate; {_STREAMS} by default.")
    count("facts", help=f"Facts asked in each stream; {_FACTS} by default.")
    filler("lead", help="Filler chunks before the first fact; none by default.")
    filler("tail", help="Filler chunks after the last fact; by default the highest age.")
    define.list("kinds", help="Of stable,updated,multi_hop,once (the default), cloze and absent.")
    count("facts_per_chunk", help="Statements in a chunk; 1 by default.")
    text("filler", help="What fills the stream: facts (the default), similar (names) or prose.")
    text("prose", help="A text file or a folder of them, for filler, padding and cloze facts.")
    filler("prose_words", help="Words of prose that lengthen every chunk; none by default.")
    text("split", help="Of names and values, or a --dataset: test (default), validation or train.")
    text("relations", help="known from training (the default), new or all.")
    text("phrasings", help="The split whose wording is used; by default that of --split.")
    define.number("reverse", help="The share of once facts asked value first.")
    define.switch("plain", help="Two phrasings for each relation, and no asides.")


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    evaluation.check(flag_values, arguments)

    from jaxmem import data
    from jaxmem.evaluate.strata.run import AGES, run_strata

    ages = AGES if flag_values.ages is None else evaluation.whole_numbers("ages", flag_values.ages)
    chosen = evaluation.given(flag_values, *_SPEC_FLAGS, "split")
    if flag_values.dataset is None:
        evaluation.refuse(flag_values, datasets.FLAGS, "has an effect only with --dataset")
    spec = data.StreamSpec(**{"facts": _FACTS, "tail": max(ages), **chosen})
    first_seed = flag_values.seed * _SEEDS_APART
    prose = []
    streams: Sequence[data.Stream]
    source: dict[str, Any] = {}
    if flag_values.dataset is not None:
        evaluation.refuse(flag_values, _GENERATOR_FLAGS, "shapes generated streams, not a data set")
        if flag_values.dataset == "babilong":
            raise InputError(
                "BABILong's files do not say where their facts are, so they serve only `qa`; "
                "--dataset=babi --lengths=4k builds such streams with the places known"
            )
        streams = datasets.open_chosen(flag_values)
    elif flag_values.data in (None, "synthetic"):
        if flag_values.prose:
            if not (spec.prose_words or spec.filler == "prose" or "cloze" in spec.kinds):
                raise InputError("--prose needs --filler=prose, --prose_words or --kinds=cloze")
            prose = data.read_prose(user_path(flag_values.prose))
        count = flag_values.streams or _STREAMS
        streams = [data.generate_stream(spec, first_seed + i, prose) for i in range(count)]
        source = {"spec": dataclasses.asdict(spec), "streams": count, "seed": flag_values.seed}
        source["prose"] = flag_values.prose and user_path(flag_values.prose).name
    else:
        why = "shapes generated streams, and has no effect on a file"
        evaluation.refuse(flag_values, (*_GENERATOR_FLAGS, "split"), why)
        streams = data.read_streams(user_path(flag_values.data))
        source = {"file": user_path(flag_values.data).name}

    def decoy() -> list[str]:
        other = data.generate_stream(spec, first_seed + _SEEDS_APART - 1, prose)
        return [chunk.text for chunk in other.chunks]

    options = evaluation.given(flag_values, "max_tokens", "batch_size", "overwrite")
    evaluation.evaluate_all(
        flag_values,
        lambda reader, out: run_strata(reader, streams, out, ages=ages, source=source, **options),
        decoy,
    )
