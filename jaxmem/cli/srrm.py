"""Measures retrieval (questions on a list of facts) against reconstruction (the whole list).

usage: jaxmem srrm (--memory=MEMORY | --model=MODEL) [--loads=10,20] [--trials=N] --out=DIR
       jaxmem srrm ... (--data=FILE | --dataset=squad [--data=PATH])

Repeat --memory or --model, or list several readers, to compare them in one report.
A reader of your own, --reader=module:factory, needs neither.
"""

from absl import flags

from jaxmem.cli import evaluation
from jaxmem.cli.arguments import Definer
from jaxmem.files import user_path

_PARAGRAPH_WORDS = 2000  # So that no sentence is cut.
_OPTIONS = (
    *("trials", "questions", "seed", "request", "max_tokens", "tokens_per_fact", "batch_size"),
    "overwrite",
)


def define_flags(define: Definer) -> None:
    evaluation.define_flags(define)
    define.text("data", help="A JSON Lines, CSV or TSV file of statements; or a --dataset's path.")
    define.choice("dataset", enum_values=["squad"], help="Whose sentences to list.")
    define.text("split", help="Of a --dataset: test (the default), validation or train.")
    define.list("loads", help="Facts in a list; 10,20,50,100 by default.")
    define.count("trials", help="Lists for each load; 4 by default.")
    define.count("questions", help="The most to ask of one list; by default one for every fact.")
    define.text("request", help="The words that ask for the reconstruction.")
    define.count(
        "tokens_per_fact", help="A reconstruction's allowance; 20, or more for long facts."
    )
    define.count("batch_size", help="Reconstructions generated at once; 4 by default.")


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    evaluation.check(flag_values, arguments)

    from jaxmem.data import open_dataset, read_streams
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
    evaluation.evaluate_all(flag_values, lambda reader, out: run_srrm(reader, out, **options))
