"""Measures retrieval (questions on a list of facts) against reconstruction (the whole list).

usage: jaxmem srrm (--memory=MEMORY | --model=MODEL) [--loads=10,20] [--trials=N] --out=DIR
       jaxmem srrm ... (--data=FILE | --dataset=squad [--data=PATH])

Repeat --memory or --model, or list several readers, to compare them in one report.
A reader of your own, --reader=module:factory, needs neither.
"""

import functools
from typing import Any

from absl import flags

from jaxmem.cli import evaluation
from jaxmem.files import user_path

_DECOY_FACTS = 200
_PARAGRAPH_WORDS = 2000  # So that no sentence is cut.
_OPTIONS = (
    *("trials", "questions", "seed", "request", "max_tokens", "tokens_per_fact", "batch_size"),
    "overwrite",
)


def define_flags(flag_values: flags.FlagValues) -> None:
    evaluation.define_flags(flag_values, __name__)
    common: dict[str, Any] = {"flag_values": flag_values, "module_name": __name__}
    number = functools.partial(flags.DEFINE_integer, default=None, lower_bound=1, **common)
    text = functools.partial(flags.DEFINE_string, default=None, **common)
    text("data", help="Your statements, in a JSON Lines, CSV or TSV file; or a --dataset's path.")
    flags.DEFINE_enum("dataset", None, ["squad"], "Whose sentences to list.", **common)
    text("split", help="Of a --dataset: test (the default), validation or train.")
    flags.DEFINE_list("loads", None, "Facts in a list; 10,20,50,100 by default.", **common)
    number("trials", help="Lists for each load; 4 by default.")
    number("questions", help="The most to ask of one list; by default one for every fact.")
    text("request", help="The words that ask for the reconstruction.")
    number("tokens_per_fact", help="A reconstruction's allowance for each; 20, or more if long.")
    number("batch_size", help="Reconstructions generated at once; 4 by default.")


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    evaluation.check(flag_values, arguments)

    from jaxmem.data import fact_list, open_dataset, read_streams
    from jaxmem.evaluate import run_srrm

    options = evaluation.given(flag_values, *_OPTIONS)
    if flag_values.loads is not None:
        options["loads"] = evaluation.whole_numbers("loads", flag_values.loads)
    if flag_values.dataset:
        chosen = {"split": flag_values.split, "chunk_words": _PARAGRAPH_WORDS}
        options["streams"] = open_dataset(flag_values.dataset, flag_values.data, **chosen)
    else:
        evaluation.refuse(flag_values, ["split"], "has an effect only with --dataset")
        if flag_values.data not in (None, "synthetic"):
            path = user_path(flag_values.data)
            options |= {"streams": read_streams(path), "source": {"file": path.name}}
    evaluation.evaluate_all(
        flag_values,
        lambda reader, out: run_srrm(reader, out, **options),
        lambda: [chunk.text for chunk in fact_list(_DECOY_FACTS, flag_values.seed)],
    )
