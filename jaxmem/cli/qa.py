"""Scores a reader on the questions of a public data set or a file of your own, by category.

usage: jaxmem qa (--memory=MEMORY | --model=MODEL) --dataset=NAME [--data=PATH] --out=DIR
       jaxmem qa (--memory=MEMORY | --model=MODEL) --data=FILE --out=DIR

Repeat --memory or --model, or list several readers, to compare them in one report.
A reader of your own, --reader=module:factory, needs neither.
"""

from absl import flags

from jaxmem.cli import datasets, evaluation
from jaxmem.cli.arguments import Definer
from jaxmem.errors import InputError
from jaxmem.files import user_path


def define_flags(define: Definer) -> None:
    evaluation.define_flags(define)
    datasets.define_flags(define)
    define.text(
        "data", help="A JSON Lines, CSV or TSV file; or a --dataset's path, if not its own."
    )
    define.text("split", help="test (the default), validation or train.")
    define.count("batch_size", help="Questions asked at once; 32 by default.")


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    evaluation.check(flag_values, arguments)

    from jaxmem.data import read_streams
    from jaxmem.data.datasets.catalog import DATASETS
    from jaxmem.evaluate import run_qa
    from jaxmem.evaluate.qa.own_questions import OwnQuestions

    if flag_values.dataset:
        dataset = datasets.open_chosen(flag_values)
    elif flag_values.data:
        only = (*datasets.OPTIONS, "split")
        evaluation.refuse(flag_values, only, "has an effect only with --dataset")
        path = user_path(flag_values.data)
        if path.is_dir():
            raise InputError(f"{path} is a folder; give --dataset={'|'.join(DATASETS)}")
        dataset = datasets.sampled(OwnQuestions.of(read_streams(path), path.name), flag_values)
    else:
        raise InputError(f"give --dataset={'|'.join(DATASETS)}, or --data=FILE of your own")
    options = evaluation.given(flag_values, "max_tokens", "batch_size", "overwrite")
    evaluation.evaluate_all(flag_values, lambda each, out: run_qa(each, dataset, out, **options))
