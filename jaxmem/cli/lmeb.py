"""Scores a retriever on LMEB's memory retrieval, overall and by the age of the evidence.

usage: jaxmem lmeb --model=MODEL|bm25 --data=PATH --out=DIR
"""

from typing import TYPE_CHECKING

from absl import flags

from jaxmem.cli.arguments import Definer, refuse_arguments
from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.importing import import_object

if TYPE_CHECKING:
    from jaxmem.retrieval.retrievers import Retriever

_OBJECT_SCHEME = "python:"
_CHECKPOINT_FLAGS = ("pooling", "max_tokens")
_ENCODER_FLAGS = ("fuse", "query_prefix", "document_prefix", "instructions", "cache")


def define_flags(define: Definer) -> None:
    required = {
        "model": "bm25, a Hugging Face name, a folder, an episodic memory, or python:MODULE:NAME "
        "for your own object.",
        "data": "LMEB's folder or a part of it, locomo10.json, or a LongMemEval file.",
        "out": "The folder for the results. A run that was cut short resumes.",
    }
    for name, text in required.items():
        define.text(name, required=True, help=text)
    define.switch("fuse", default=False, help="Add BM25's scores to the model's.")
    define.text("instructions", help="LMEB's task_instructions.json.")
    define.list("datasets", default=[], help="Score only these data sets.")
    define.list("in_order", default=[], help="Data sets whose corpus lists the oldest first.")
    for name, text in {
        "pooling": "mean, cls, max or last",
        "query_prefix": "Text before each query",
        "document_prefix": "Text before each document",
    }.items():
        define.text(name, help=f"{text}; by default the model's own.")
    define.count("max_tokens", lower_bound=None, help="Cut texts here, not at the model's length.")
    define.switch("cache", default=True, help="Keep embeddings on disk.")
    define.switch("overwrite", default=False, help="Replace a different run in --out.")


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    for name in ("data", "out"):
        if not flag_values[name].value:
            raise InputError(f"--{name} is empty")

    from jaxmem.report import format_results, write_report
    from jaxmem.retrieval.lmeb import find_sources, run_lmeb

    data = user_path(flag_values.data)
    find_sources(data)  # A wrong path should not wait for a model's download.
    finished = run_lmeb(
        _retriever(flag_values),
        data,
        user_path(flag_values.out),
        instructions=flag_values.instructions and user_path(flag_values.instructions),
        datasets=flag_values.datasets,
        in_order=flag_values.in_order,
        overwrite=flag_values.overwrite,
    )
    write_report(finished.path)
    print(format_results(finished.path))


def _retriever(flag_values: flags.FlagValues) -> "Retriever":
    from jaxmem.memory import EpisodicMemory
    from jaxmem.retrieval import BM25, Recall, load_encoder
    from jaxmem.retrieval.retrievers import Dense, Fusion, Retriever

    def refuse(*names: str) -> None:
        for name in names:
            if flag_values[name].value != flag_values[name].default:
                raise InputError(f"--{name} has no effect with --model={flag_values.model}")

    if flag_values.model.lower() == "bm25":
        refuse(*_CHECKPOINT_FLAGS, *_ENCODER_FLAGS)
        return BM25()
    if flag_values.model.startswith(_OBJECT_SCHEME):
        refuse(*_CHECKPOINT_FLAGS)
        model = import_object(flag_values.model.removeprefix(_OBJECT_SCHEME))
        model = model() if isinstance(model, type) else model
    elif _is_memory(flag_values.model):
        refuse(*_CHECKPOINT_FLAGS, "instructions")
        model = Recall(EpisodicMemory.load(flag_values.model))
    else:
        options = {name: flag_values[name].value for name in _CHECKPOINT_FLAGS}
        model = load_encoder(flag_values.model, **options)
    if isinstance(model, Retriever):
        refuse("query_prefix", "document_prefix", "cache")
    else:
        model = Dense(
            model, flag_values.query_prefix, flag_values.document_prefix, flag_values.cache
        )
    return Fusion(BM25(), model) if flag_values.fuse else model


def _is_memory(name: str) -> bool:
    from jaxmem.memory import weights

    try:
        weights.find(name)
    except InputError:
        return False
    return True
