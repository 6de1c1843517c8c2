"""Measures retrieval (questions on a list of facts) against reconstruction (the whole list).

usage: jaxmem srrm (--memory=MEMORY | --model=MODEL) [--loads=10,20] [--trials=N] --out=DIR

Repeat --memory or --model, or list several readers, to compare them in one report.
A reader of your own, --reader=module:factory, needs neither.
"""

import functools
from typing import Any

from absl import flags

from jaxmem.cli import evaluation

_DECOY_FACTS = 200
_OPTIONS = (
    *("trials", "questions", "seed", "request", "max_tokens", "tokens_per_fact", "batch_size"),
    "overwrite",
)


def define_flags(flag_values: flags.FlagValues) -> None:
    evaluation.define_flags(flag_values, __name__)
    common: dict[str, Any] = {"flag_values": flag_values, "module_name": __name__}
    number = functools.partial(flags.DEFINE_integer, default=None, lower_bound=1, **common)
    flags.DEFINE_list("loads", None, "Facts in a list; 10,20,50,100 by default.", **common)
    number("trials", help="Lists for each load; 4 by default.")
    number("questions", help="The most to ask of one list; by default one for every fact.")
    flags.DEFINE_string("request", None, "The words that ask for the reconstruction.", **common)
    number("tokens_per_fact", help="A reconstruction's allowance for each fact; 20 by default.")
    number("batch_size", help="Reconstructions generated at once; 4 by default.")


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    evaluation.check(flag_values, arguments)

    from jaxmem.data import fact_list
    from jaxmem.evaluate import run_srrm

    options = evaluation.given(flag_values, *_OPTIONS)
    if flag_values.loads is not None:
        options["loads"] = evaluation.whole_numbers("loads", flag_values.loads)
    evaluation.evaluate_all(
        flag_values,
        lambda reader, out: run_srrm(reader, out, **options),
        lambda: [chunk.text for chunk in fact_list(_DECOY_FACTS, flag_values.seed)],
    )
