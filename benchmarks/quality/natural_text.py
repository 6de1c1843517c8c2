"""A reader's scores on questions that people wrote about natural text.

usage: python -m benchmarks.quality.natural_text --out=DIR [--memory=MEMORY | --reader=peer]

Every reader gets the same sample, and is asked once a whole stream is written. Runs are kept in
DIR/READER/MEASURE, so a stopped one goes on. Data sets come from JAXMEM_DATA.
"""

import dataclasses
import functools
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from absl import app, flags

import jaxmem
from jaxmem.data import Chunk, Dataset, Fact, Stream, open_dataset
from jaxmem.data.datasets.dataset import Entry
from jaxmem.errors import InputError, unknown_name
from jaxmem.evaluate import MemoryReader, Reader, TextStore, run_qa
from jaxmem.evaluate.runs import Json, load_run
from jaxmem.evaluate.statistics import mean_interval, share_interval
from jaxmem.files import user_path
from jaxmem.report.tables import Table, percent
from jaxmem.text.words import UNKNOWN

MEASURES = {
    "squad": "SQuAD, an article to a state",
    "squad-all": "SQuAD, all articles in one state",
    "friendsqa": "FriendsQA, ten scenes to a state",
    "qed": "QED, 40 paragraphs to a state",
    "locomo": "LoCoMo",
    "absent": "Articles never written: says unknown",
}
BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def measure(
    reader: Reader, name: str, out: Path, limit: int, split: str = "test", overwrite: bool = False
) -> list[list[str]]:
    """Runs or resumes one of `MEASURES` in `out / name`, and gives its rows of the table."""
    is_squad = name in ("squad", "squad-all", "absent")
    dataset = open_dataset("squad", split=split) if is_squad else open_dataset(name)
    # Intervals resample the texts, even where they all share one state.
    texts = {id_: n for n, entry in enumerate(dataset.entries) for id_ in entry.categories}
    if name in ("squad-all", "absent"):
        dataset = in_one_state(dataset) if name == "squad-all" else _half_unwritten(dataset)
    run_qa(reader, dataset.sample(limit), out / name, overwrite=overwrite)
    return list(_rows(name, list(load_run(out / name).items()), texts))


def in_one_state(articles: Dataset) -> Dataset:
    entry = Entry(functools.partial(_joined, articles, articles), articles.categories)
    source = {**articles.source, "measure": "squad-all"}
    return dataclasses.replace(articles, entries=[entry], source=source)


def _half_unwritten(articles: Dataset) -> Dataset:
    """The first half of the articles in one state, with the questions of the second."""
    if not (half := len(articles) // 2):
        raise InputError("the measure `absent` needs two articles or more")
    written, asked = articles[:half], articles[half:]
    build = functools.partial(_joined, written, asked, absent=True)
    entry = Entry(build, dict.fromkeys(asked.categories, "unanswerable"))
    source = {**articles.source, "measure": "absent"}
    return dataclasses.replace(articles, entries=[entry], source=source)


def _joined(written: Dataset, asked: Dataset, absent: bool = False) -> Stream:
    """The text of `written`, with the questions of `asked` on its last chunk."""
    *texts, last = (chunk.text for stream in written for chunk in stream.chunks)
    facts = tuple(
        Fact(fact.question, UNKNOWN, "absent", id=fact.id)
        if absent
        else dataclasses.replace(fact, evidence=())
        for stream in asked
        for chunk in stream.chunks
        for fact in chunk.facts
    )
    return Stream(f"{len(written)} articles", (*map(Chunk, texts), Chunk(last, facts)))


def _rows(name: str, items: Sequence[Json], texts: Mapping[str, int]) -> Iterator[list[str]]:
    def row(title: str, chosen: Sequence[Json], metric: str = "f1") -> list[str]:
        groups = [texts[item["id"]] for item in chosen]
        if name == "absent":
            scores = [item["abstained"] for item in chosen]
            interval = share_interval(scores, groups)
        else:
            scores = [item["scores"][metric] for item in chosen]
            # Resampling equal values would claim certainty.
            interval = mean_interval(scores, groups) if len(set(scores)) > 1 else None
        mean = statistics.fmean(scores) if scores else None
        return [title, percent(mean, interval), str(len(chosen))]

    items = [item for item in items if not item["out_of_range"]]
    yield row(MEASURES[name], items)
    if name == "locomo":
        yield row("... with any abstention accepted", items, "f1_any_abstention")
        answerable = [item for item in items if item["category"] != "adversarial"]
        yield row("... without adversarial questions", answerable)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    size = functools.partial(flags.DEFINE_integer, lower_bound=1, flag_values=values)
    choice = functools.partial(flags.DEFINE_enum, flag_values=values)
    text("out", None, "The folder for the runs.", required=True)
    text("memory", None, "A name or a folder; by default episodic.")
    choice("reader", None, ["peer", "text-store"], "A rival, in place of a memory.")
    flags.DEFINE_list("measures", list(MEASURES), "Which to run.", flag_values=values)
    size("limit", 500, "Questions in a measure.")
    size("state_bytes", None, "Of the memory or the text store; by default its own.")
    choice("split", "test", ["test", "validation"], "Of SQuAD. Tune on validation only.")
    choice("dtype", None, ["float32", "bfloat16"], "Of the backbone.")
    flags.DEFINE_bool("overwrite", False, "Start afresh, even over a different run.", values)


def _reader(values: flags.FlagValues) -> tuple[str, Reader]:
    """The name of its folder, and the reader."""
    size = {"state_bytes": values.state_bytes} if values.state_bytes else {}
    dtype = {"dtype": values.dtype} if values.dtype else {}
    if values.reader and values.memory:
        raise InputError("give either --memory or --reader")
    if values.reader == "peer":
        if unused := size | dtype:
            raise InputError(f"--{min(unused)} has no effect on the peer")
        from benchmarks.peers import extractive as peer

        return "peer", peer.reader()
    if values.reader == "text-store":
        return "text-store", TextStore(jaxmem.load_backbone(BACKBONE, **dtype), **size)
    name = values.memory or "episodic"
    return user_path(name).resolve().name, MemoryReader(jaxmem.Memory.load(name, **size, **dtype))


def run(values: flags.FlagValues) -> Table:
    if unknown := [name for name in values.measures if name not in MEASURES]:
        raise unknown_name("measure", unknown[0], MEASURES)
    if not values.measures:
        raise InputError(f"--measures is empty; choose among {', '.join(MEASURES)}")
    folder, reader = _reader(values)
    out, rows = user_path(values.out) / folder, []
    for name in dict.fromkeys(values.measures):
        for cells in measure(reader, name, out, values.limit, values.split, values.overwrite):
            print(*cells, file=sys.stderr)
            rows.append(cells)
    return Table(["Measure", f"{folder}: F1 or share (95% interval)", "n"], rows)


def main(arguments: Sequence[str]) -> None:
    try:
        if arguments[1:]:
            raise InputError(f"unexpected argument {arguments[1]!r}; settings are --flag=value")
        print(run(flags.FLAGS))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    define_flags(flags.FLAGS)
    app.run(main)
