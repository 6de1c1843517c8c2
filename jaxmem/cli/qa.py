"""Scores a reader on a public question-answering data set, by task or category.

usage: jaxmem qa (--memory=MEMORY | --model=MODEL) --dataset=NAME [--data=PATH] --out=DIR

Repeat --memory or --model, or list several readers, to compare them in one report.
"""

from typing import Any

from absl import flags

from jaxmem.cli import datasets, evaluation
from jaxmem.errors import InputError

_DECOY_FACTS = 200


def define_flags(flag_values: flags.FlagValues) -> None:
    evaluation.define_flags(flag_values, __name__)
    datasets.define_flags(flag_values, __name__)
    common: dict[str, Any] = {"flag_values": flag_values, "module_name": __name__}
    flags.DEFINE_string(
        "data", None, "A file or a folder; by default the data set's own, fetched once.", **common
    )
    flags.DEFINE_string("split", None, "test (the default), validation or train.", **common)
    flags.DEFINE_integer("batch_size", None, "Questions asked at once; 32 by default.", 1, **common)


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    evaluation.check(flag_values, arguments)

    from jaxmem.data import DATASETS, fact_list
    from jaxmem.evaluate import run_qa

    if not flag_values.dataset:
        raise InputError(f"give --dataset={'|'.join(DATASETS)}")
    dataset = datasets.open_chosen(flag_values)
    options = evaluation.given(flag_values, "max_tokens", "batch_size", "overwrite")
    evaluation.evaluate_all(
        flag_values,
        lambda reader, out: run_qa(reader, dataset, out, **options),
        lambda: [chunk.text for chunk in fact_list(_DECOY_FACTS, flag_values.seed)],
    )
