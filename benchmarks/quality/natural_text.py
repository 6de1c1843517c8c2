"""A reader's scores on questions that people wrote about natural text.

usage: python -m benchmarks.quality.natural_text --out=DIR [--memory=MEMORY | --peer]

Every reader gets the same sample, and is asked once a whole stream is written. Writes
DIR/natural_text.json. A stopped run goes on. Data sets come from JAXMEM_DATA.
"""

import dataclasses
import functools
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from benchmarks import command, record
from benchmarks.peers import extractive
from jaxmem import InputError, Memory
from jaxmem.backbone.sentence_encoder import load_encoder
from jaxmem.data import Chunk, Dataset, Fact, Stream, open_dataset
from jaxmem.data.datasets.dataset import Entry
from jaxmem.evaluate import MemoryReader, Reader, run_qa
from jaxmem.evaluate.runs import Json, load_run
from jaxmem.evaluate.statistics import mean_interval, share_interval
from jaxmem.memory.episodic.index import remembering
from jaxmem.text.words import UNKNOWN

MEASURES = {
    "squad": "SQuAD, an article to a state",
    "squad-all": "SQuAD, all articles in one state",
    "friendsqa": "FriendsQA, ten scenes to a state",
    "qed": "QED, 40 paragraphs to a state",
    "locomo": "LoCoMo",
    "absent": "Articles never written: says unknown",
}
WITH_THRESHOLD = "Peer with a threshold"
THRESHOLDS = range(-2, 19)
# One question in six has no answer, as when the episodic memory's threshold is chosen.
VALIDATION = {"squad-all": 250, "absent": 50}


def measure(
    reader: Reader, name: str, out: Path, limit: int, split: str = "test"
) -> dict[str, Any]:
    """Runs or resumes one of `MEASURES` in `out / name`, and gives its rows of the table."""
    is_squad = name in ("squad", "squad-all", "absent")
    dataset = _squad(split) if is_squad else open_dataset(name)
    # Intervals resample the texts, even where they all share one state.
    texts = {id_: n for n, entry in enumerate(dataset.entries) for id_ in entry.categories}
    if name in ("squad-all", "absent"):
        dataset = _in_one_state(dataset) if name == "squad-all" else _half_unwritten(dataset)
    run_qa(reader, dataset.sample(limit), out / name)
    return _rows(name, list(load_run(out / name).items()), texts)


@functools.cache
def _squad(split: str) -> Dataset:
    return open_dataset("squad", split=split)


def _in_one_state(articles: Dataset) -> Dataset:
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


def _rows(name: str, items: Sequence[Json], texts: Mapping[str, int]) -> dict[str, Any]:
    def row(metric: str) -> dict[str, record.Figure]:
        groups = [texts[item["id"]] for item in items]
        if name == "absent":
            scores = [item["abstained"] for item in items]
            interval = share_interval(scores, groups)
        else:
            scores = [item["scores"][metric] for item in items]
            # Resampling equal values would claim certainty.
            interval = mean_interval(scores, groups) if len(set(scores)) > 1 else None
        return {"Score": [statistics.fmean(scores), *(interval or ())], "Questions": len(items)}

    rows = {MEASURES[name]: row("f1")}
    if name == "locomo":
        rows["LoCoMo, with any abstention accepted"] = row("f1_any_abstention")
    return rows


def score(reader: Reader, names: Sequence[str], out: Path, limit: int, split: str) -> Json:
    measured = (measure(reader, name, out, limit, split) for name in names)
    return {title: row for rows in measured for title, row in rows.items()}


def score_peer(names: Sequence[str], out: Path, limit: int, split: str) -> Json:
    """The peer as it is, and with the threshold that scores best on validation questions."""
    embed = remembering(load_encoder(extractive.ENCODER).encode)
    peer_with = functools.partial(extractive.Peer, functools.cache(extractive.Extractor()), embed)

    def on_validation(threshold: int) -> float:
        peer, folder = peer_with(threshold), out / "validation" / str(threshold)
        return sum(
            count * measure(peer, name, folder, count, "validation")[MEASURES[name]]["Score"][0]
            for name, count in VALIDATION.items()
        )

    threshold = max(THRESHOLDS, key=on_validation)
    figures = score(peer_with(None), names, out / "plain", limit, split)
    wary = score(peer_with(threshold), names, out / "threshold", limit, split)
    for title, row in wary.items():
        figures[title][WITH_THRESHOLD] = row["Score"]
    return {"figures": figures, "threshold": threshold}


def define_flags() -> None:
    flags.DEFINE_string("memory", "episodic", "A name or a folder.")
    flags.DEFINE_bool("peer", False, "Score the peer, in place of a memory.")
    flags.DEFINE_list("measures", list(MEASURES), "Which to run.")
    flags.DEFINE_integer("limit", 500, "Questions in a measure.", lower_bound=1)
    flags.DEFINE_integer("state_bytes", None, "By default the memory's own.", lower_bound=1)
    flags.DEFINE_enum("split", "test", ["test", "validation"], "Of SQuAD. Tune on validation only.")
    command.define_dtype()


def run(given: flags.FlagValues, out: Path) -> None:
    work = command.chosen(given.measures, MEASURES, "measure"), out, given.limit, given.split
    if given.peer:
        if unused := [x for x in ("memory", "state_bytes", "dtype") if given[x].present]:
            raise InputError(f"--{unused[0]} has no effect on the peer")
        found = score_peer(*work)
    else:
        memory = Memory.load(given.memory, state_bytes=given.state_bytes, dtype=given.dtype)
        found = {"figures": score(MemoryReader(memory), *work)}
    record.save(out / "natural_text.json", **found)
    print(record.table(found["figures"], dict.fromkeys(("Score", WITH_THRESHOLD), ".1%")))


if __name__ == "__main__":
    command.main(define_flags, run)
