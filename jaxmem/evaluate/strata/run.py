"""STRATA: ask for each fact when it is written, then again as further updates bury it."""

import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.data import Dataset, Stream
from jaxmem.errors import InputError
from jaxmem.evaluate.probes import Probe, Survey, joint_digest, schedule, survey
from jaxmem.evaluate.qa.scoring import THRESHOLD, Scoring, scoring_of
from jaxmem.evaluate.readers.reader import (
    LONGEST_WRITE,
    Reader,
    Reply,
    checked_log_likelihoods,
    checked_replies,
    checked_write,
    identity,
)
from jaxmem.evaluate.runs import Json, open_run
from jaxmem.evaluate.strata.summary import summarise_strata

AGES = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1000)

_log = logging.getLogger(__name__)


class _Ready(NamedTuple):
    """A probe with the state to put it to."""

    id: str
    stream: int
    probe: Probe
    state: Any


def run_strata(
    reader: Reader,
    streams: Iterable[Stream],
    out: str | Path,
    *,
    ages: Iterable[int] = AGES,
    max_tokens: int = 32,
    batch_size: int = 32,
    source: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Json:
    """Runs or resumes STRATA in the folder `out`, and returns what its results.json holds.

    Args:
        streams: A `Dataset` is judged by its own metric, where half marks count as right.
        ages: Each fact is probed at those that it reaches. Age 0 is always among them.
        max_tokens: The allowance for one answer.
        batch_size: Probes in one call of the reader, and so the most states alive at once.
        source: Where the streams came from, as JSON values, for the record.
        overwrite: Start afresh, even if `out` holds a different run.
    """
    ages, scoring, notes = sorted({0, *ages}), None, {}
    if isinstance(streams, Dataset):  # It builds one stream at a time; all may not fit.
        scoring, notes = scoring_of(streams.name), {"data_notes": dict(streams.notes)}
        source = {
            **streams.source,
            "metric": scoring.metric,
            "threshold": THRESHOLD,
            **(source or {}),
        }
    else:
        streams = list(streams)
    if ages[0] < 0:
        raise InputError(f"an age cannot be negative, got {ages[0]}")
    if min(max_tokens, batch_size) < 1:
        raise InputError(f"max_tokens and batch_size must be positive: {max_tokens}, {batch_size}")
    described = identity(reader)
    surveys = [survey(stream, reader) for stream in streams]
    if not any(found.asked for found in surveys):
        raise InputError("the streams hold no question to ask whose place is known")
    if split := sum(found.split_chunks for found in surveys):
        _log.warning(
            "%d chunks are too long for one update. Each is split, but ages as one.", split
        )
    settings = {
        "reader": described,
        "data": {**(source or {}), "digest": joint_digest(surveys)},
        "ages": ages,
        "max_tokens": max_tokens,
    }
    with open_run(out, "strata", settings, overwrite=overwrite) as folder:
        done = {item["id"] for item in folder.items()}
        wanted = [
            _probe_ids(number, stream, found, ages) - done
            for number, (stream, found) in enumerate(zip(streams, surveys, strict=True))
        ]
        ready = itertools.chain.from_iterable(
            _read(reader, number, stream, surveys[number], ages, wanted[number])
            for number, stream in enumerate(streams)
        )
        batches = iter(lambda: list(itertools.islice(ready, batch_size)), [])
        # `map` lets go of a batch's states before the next are written.
        answered = map(functools.partial(_ask, reader, max_tokens, scoring), batches)
        folder.collect(answered, len(done) + sum(map(len, wanted)), len(done))
        return folder.finish(
            {
                "state_bytes": reader.state_bytes,
                "capacity_tokens": reader.capacity_tokens(surveys[0].sample),
                "streams": [stream.name for stream in streams],
                "chunks": sum(found.chunks for found in surveys),
                "split_chunks": split,
                **notes,
                **summarise_strata(list(folder.items()), ages),
            }
        )


def _probe_id(stream: int, probe: Probe) -> str:
    return f"{stream}:{probe.stated.position}.{probe.stated.index}@{probe.age}"


def _probe_ids(number: int, stream: Stream, found: Survey, ages: Sequence[int]) -> set[str]:
    steps = schedule(stream, ages, found.asked)
    return {_probe_id(number, probe) for _, probes in steps for probe in probes}


def _read(
    reader: Reader,
    number: int,
    stream: Stream,
    found: Survey,
    ages: Sequence[int],
    wanted: Set[str],
) -> Iterator[_Ready]:
    """Writes a stream as far as its last wanted probe, in the longest runs that probes allow."""
    if not (remaining := len(wanted)):
        return
    state, unwritten = reader.empty(), []
    for chunk, probes in schedule(stream, ages, found.asked):
        unwritten.append(chunk.text)
        probes = [probe for probe in probes if _probe_id(number, probe) in wanted]
        if probes or len(unwritten) == LONGEST_WRITE:
            state, unwritten = checked_write(reader, state, unwritten), []
        for probe in probes:
            yield _Ready(_probe_id(number, probe), number, probe, state)
        if not (remaining := remaining - len(probes)):
            return


def _ask(
    reader: Reader, max_tokens: int, scoring: Scoring | None, batch: Sequence[_Ready]
) -> list[Json]:
    questions = [ready.probe.stated.fact.question for ready in batch]
    replies = checked_replies(reader, [ready.state for ready in batch], questions, max_tokens)
    likelihoods = _log_likelihoods(reader, batch)
    return [
        _item(ready, reply, reader.occupancy(ready.state), scoring)
        | {"log_likelihood": likelihoods.get(ready.id)}
        for ready, reply in zip(batch, replies, strict=True)
    ]


def _log_likelihoods(reader: Reader, batch: Sequence[_Ready]) -> dict[str, float]:
    """By id. Two-hop facts have none, since a reader may name the first hop before it answers."""
    direct = [ready for ready in batch if ready.probe.stated.fact.kind != "multi_hop"]
    facts = [ready.probe.stated.fact for ready in direct]
    asked = [fact.question for fact in facts], [fact.answer for fact in facts]
    found = checked_log_likelihoods(reader, [ready.state for ready in direct], *asked)
    return {ready.id: round(x, 6) for ready, x in zip(direct, found or (), strict=False)}


def _item(ready: _Ready, reply: Reply, occupancy: float | None, scoring: Scoring | None) -> Json:
    stated = ready.probe.stated
    correct = (
        scoring.is_right(stated.fact, reply.text) if scoring else stated.gold.accepts(reply.text)
    )
    stale = not correct and any(old.accepts(reply.text) for old in stated.replaced)
    return {
        "id": ready.id,
        "stream": ready.stream,
        "chunk": stated.position,
        "fact": stated.index,
        "age": ready.probe.age,
        "kind": stated.fact.kind,
        "tags": list(stated.fact.tags),
        "question": stated.fact.question,
        "answer": stated.fact.answer,
        **reply.record(),
        "correct": correct,
        "mentioned": correct or stated.gold.is_mentioned(reply.text),
        "stale": stale if stated.replaced else None,
        "occupancy": occupancy,
    }
