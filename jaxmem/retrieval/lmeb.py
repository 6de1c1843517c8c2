"""One LMEB evaluation, from the user's path to the output folder."""

import collections
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jaxmem.data.formats.records import read_record
from jaxmem.errors import InputError, unknown_name
from jaxmem.evaluate.runs import Json, Run, open_run
from jaxmem.files import hash_files
from jaxmem.retrieval.catalog import LMEB_DATASETS, Layout
from jaxmem.retrieval.collection import Collection, CollectionFiles
from jaxmem.retrieval.convert import original_source
from jaxmem.retrieval.folders import QUERIES, folder_sources
from jaxmem.retrieval.metrics import CUTOFFS, METRICS
from jaxmem.retrieval.retrievers import Dense, Encoder, Query, Retriever
from jaxmem.retrieval.summary import summarise

_log = logging.getLogger(__name__)


def run_lmeb(
    retriever: Retriever | Encoder,
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    instructions: str | os.PathLike[str] | None = None,
    datasets: Sequence[str] = (),
    in_order: Sequence[str] = (),
    overwrite: bool = False,
) -> Run:
    """Scores a retriever, and writes results.json and items.jsonl. An interrupted run resumes.

    Args:
        retriever: A `Retriever`, or any object with `encode`, which is ranked by cosine.
        data: LMEB's download or any part of it, a folder in that layout, or the original file of
            LoCoMo or LongMemEval.
        instructions: A file like LMEB's `task_instructions.json`.
        datasets: The data sets to score, if not all that `data` holds.
        in_order: The data sets whose corpus files list their documents oldest first.
        overwrite: Replace a different run in `out`.
    """
    ranker = retriever if isinstance(retriever, Retriever) else Dense(retriever)
    sources = find_sources(Path(data))
    names = {source.dataset for source in sources}
    for name in {*datasets, *in_order} - names:
        raise unknown_name("data set", name, names)
    sources = [source for source in sources if source.dataset in (datasets or names)]

    @functools.lru_cache(maxsize=1)
    def load(number: int) -> Collection:
        return sources[number].load(sources[number].dataset in in_order)

    # Read everything first, so that a broken line stops the run now and not hours in.
    oddities: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    tasks = []
    for number, source in enumerate(sources):
        oddities[source.dataset] += load(number).oddities
        tasks.append([(source.dataset, query.subset, query.id) for query in load(number).queries])
        if not tasks[-1]:
            raise InputError(f"{source.files[0]} has no question with evidence to score")
    subsets = sorted({task[:2] for queries in tasks for task in queries})
    prompts = _read_instructions(Path(instructions), subsets) if instructions else {}
    settings = {
        "retriever": ranker.describe(),
        "data": os.fspath(data),
        "data_sha256": hash_files(file for source in sources for file in source.files),
        "tasks": ["/".join(task) for task in subsets],
        "in_order": sorted(in_order),
        "instructions": {"/".join(task): text for task, text in prompts.items()} or None,
    }
    with open_run(Path(out), "lmeb", settings, overwrite=overwrite) as folder:
        done = {(item["dataset"], item["subset"], item["query"]) for item in folder.items()}
        for number, source in enumerate(sources):
            if not done.issuperset(tasks[number]):
                _log.info("[%d/%d] %s", number + 1, len(sources), source.files[0])
                items = _score(ranker, source.dataset, load(number), prompts)
                folder.add(
                    i for i, task in zip(items, tasks[number], strict=True) if task not in done
                )
        about = {
            source.dataset: {
                "memory_type": source.memory_type,
                "origin": source.origin,
                "oddities": dict(oddities[source.dataset]),
            }
            for source in sources
        }
        return Run(folder.path, folder.finish(summarise(folder.items(), about)))


def find_sources(path: Path) -> list[CollectionFiles]:
    """The collections at a path, unread."""
    path = Path(os.path.abspath(path))  # noqa: PTH100  (A link's own name may be a data set's.)
    if not path.exists():
        raise InputError(
            f"{path} does not exist; download LMEB from huggingface.co/datasets/KaLM-Embedding/LMEB"
        )
    if not path.is_dir():
        if path.suffix in (".jsonl", ".tsv"):
            raise InputError(f"{path} is one file of a task; name its folder instead")
        return [original_source(path)]
    if sources := folder_sources(path):
        return sources
    originals = sorted([*path.glob("locomo*.json*"), *path.glob("longmemeval*.json*")])
    if len(originals) == 1:
        return [original_source(originals[0])]
    if originals:
        raise InputError(f"name one file of {path}: {', '.join(file.name for file in originals)}")
    raise InputError(f"there is no {QUERIES} in or below {path}, nor a LoCoMo or LongMemEval file")


def _read_instructions(
    path: Path, subsets: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], str]:
    table = read_record(path)
    return {
        (dataset, subset): table.child(dataset).text(_instruction_key(dataset, subset))
        for dataset, subset in subsets
    }


def _instruction_key(dataset: str, subset: str) -> str:
    if dataset == "MemGovern":
        return dataset
    is_grouped = dataset in LMEB_DATASETS and LMEB_DATASETS[dataset].layout is Layout.GROUP
    return subset.rpartition("/")[2] if is_grouped else subset


def _score(
    retriever: Retriever,
    dataset: str,
    collection: Collection,
    instructions: Mapping[tuple[str, str], str],
) -> Iterator[Json]:
    queries = [
        Query(query.text, query.candidates, instructions.get((dataset, query.subset), ""))
        for query in collection.queries
    ]
    rankings = retriever.search(collection.texts, queries, max(CUTOFFS))
    for query, ranking in zip(collection.queries, rankings, strict=True):
        ranked = [collection.ids[position] for position in ranking.positions]
        yield {
            "dataset": dataset,
            "subset": query.subset,
            "query": query.id,
            "text": query.text,
            "age": query.age,
            "relevance": query.relevance,
            "top": dict(zip(ranked[:10], map(float, ranking.scores), strict=False)),
            **{name: metric(ranked, query.relevance) for name, metric in METRICS.items()},
        }
