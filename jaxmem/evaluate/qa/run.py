"""Question answering: write each history once, then ask all its questions of the final state."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from jaxmem.data import Fact, Stream
from jaxmem.data.datasets.dataset import Dataset
from jaxmem.errors import InputError
from jaxmem.evaluate.probes import joint_digest, survey
from jaxmem.evaluate.qa.metrics import abstains
from jaxmem.evaluate.qa.own_questions import OwnQuestions
from jaxmem.evaluate.qa.scoring import Scoring, scoring_of
from jaxmem.evaluate.qa.summary import summarise_qa
from jaxmem.evaluate.readers.reader import (
    LONGEST_WRITE,
    Reader,
    Reply,
    checked_replies,
    checked_write,
    identity,
)
from jaxmem.evaluate.runs import HYPOTHESES, Json, open_run
from jaxmem.files import write_atomically

# A batch does not wait to be full after this many chunks, so an interruption loses little work.
_CHUNKS_AT_STAKE = 2048


class _Ready(NamedTuple):
    """A question with the state to put it to."""

    fact: Fact
    stream: str
    state: Any


def run_qa(
    reader: Reader,
    dataset: Dataset | Iterable[Stream],
    out: str | Path,
    *,
    max_tokens: int | None = None,
    batch_size: int = 32,
    overwrite: bool = False,
) -> Json:
    """Runs or resumes a data set's questions in the folder `out`, and returns its results.json.

    Args:
        dataset: From `jaxmem.data.open_dataset`, or a `sample` of that. Or any streams, such as
            `read_streams` returns: each question is asked once, and its last answer is right.
        max_tokens: The allowance for one answer; by default 20 for BABILong, as upstream, else 32.
        batch_size: Questions in one call of the reader, and so the most states alive at once.
        overwrite: Start afresh, even if `out` holds a different run.
    """
    described = identity(reader)
    dataset = dataset if isinstance(dataset, Dataset) else OwnQuestions.of(dataset)
    scoring = dataset.scoring if isinstance(dataset, OwnQuestions) else scoring_of(dataset.name)
    max_tokens = scoring.max_tokens if max_tokens is None else max_tokens
    if min(max_tokens, batch_size) < 1:
        raise InputError(f"max_tokens and batch_size must be positive: {max_tokens}, {batch_size}")
    surveys = [survey(stream, reader) for stream in tqdm(dataset, "Checking", delay=5)]
    settings = {
        "reader": described,
        "data": {**dataset.source, "digest": joint_digest(surveys)},
        "max_tokens": max_tokens,
    }
    with open_run(out, "qa", settings, overwrite=overwrite) as folder:
        done = {item["id"] for item in folder.items()}
        # `map` lets go of a batch's states before the next are written.
        ask = functools.partial(_ask, reader, max_tokens, dataset, scoring)
        batches = map(ask, _batches(reader, dataset, done, batch_size))
        folder.collect(batches, len(dataset.categories), len(done))
        items = list(folder.items())
        if dataset.name == "longmemeval":
            _write_hypotheses(folder.path / HYPOTHESES, items)
        return folder.finish(
            {
                **summarise_qa(items, scoring, list(dict.fromkeys(dataset.categories.values()))),
                "state_bytes": reader.state_bytes,
                "streams": len(dataset),
                "chunks": sum(found.chunks for found in surveys),
                "split_chunks": sum(found.split_chunks for found in surveys),
                "data_notes": dict(dataset.notes),
            }
        )


def _batches(reader: Reader, dataset: Dataset, done: Set[str], size: int) -> Iterator[list[_Ready]]:
    waiting: list[_Ready] = []
    at_stake = 0
    for entry in dataset.entries:
        if not (wanted := entry.categories.keys() - done):
            continue
        stream = entry.build()
        state, facts, chunks = _read(reader, stream, wanted)
        waiting += (_Ready(fact, stream.name, state) for fact in facts)
        at_stake += chunks
        overdue = at_stake >= _CHUNKS_AT_STAKE
        while len(waiting) >= size or (waiting and overdue):
            yield waiting[:size]
            waiting, at_stake = waiting[size:], 0
    if waiting:
        yield waiting


def _read(reader: Reader, stream: Stream, wanted: Set[str]) -> tuple[Any, list[Fact], int]:
    """The state after a whole stream, its wanted facts, and the number of its chunks."""
    state, chunks, count = reader.empty(), iter(stream.chunks), 0
    facts: list[Fact] = []
    while run := list(itertools.islice(chunks, LONGEST_WRITE)):
        state = checked_write(reader, state, [chunk.text for chunk in run])
        facts += (fact for chunk in run for fact in chunk.facts if fact.id in wanted)
        count += len(run)
    return state, facts, count


def _ask(
    reader: Reader, max_tokens: int, dataset: Dataset, scoring: Scoring, batch: Sequence[_Ready]
) -> list[Json]:
    states, questions = [each.state for each in batch], [each.fact.question for each in batch]
    replies = checked_replies(reader, states, questions, max_tokens)
    return [
        _item(ready, reply, dataset, scoring) for ready, reply in zip(batch, replies, strict=True)
    ]


def _item(ready: _Ready, reply: Reply, dataset: Dataset, scoring: Scoring) -> Json:
    fact = ready.fact
    return {
        "id": fact.id,
        "stream": ready.stream,
        "category": dataset.categories[fact.id],
        "kind": fact.kind,
        "tags": list(fact.tags),
        "question": fact.question,
        "answers": [fact.answer, *fact.other_answers],
        **reply.record(),
        "scores": {name: metric(fact, reply.text) for name, metric in scoring.metrics.items()},
        "correct": scoring.is_right(fact, reply.text),
        "abstained": abstains(reply.text),
    }


def _write_hypotheses(path: Path, items: Iterable[Json]) -> None:
    """The input of LongMemEval's judge, which averages its lines: so every question has one."""
    rows = ({"question_id": item["id"], "hypothesis": item["output"]} for item in items)
    write_atomically(path, "".join(f"{json.dumps(row)}\n" for row in rows))
