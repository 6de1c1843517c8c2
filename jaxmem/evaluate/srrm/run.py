"""SRRM: give a reader a list of facts, ask about them one by one, then ask for the whole list."""

import dataclasses
import hashlib
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.data import Chunk, Dataset, Stream
from jaxmem.data.synthetic.fact_lists import fact_list
from jaxmem.errors import InputError
from jaxmem.evaluate.answers import Gold
from jaxmem.evaluate.readers.reader import Reader, Reply, checked_replies, checked_write, identity
from jaxmem.evaluate.runs import Json, open_run
from jaxmem.evaluate.srrm.reconstruction import Reconstruction, score_reconstruction
from jaxmem.evaluate.srrm.restatement import score_restatement
from jaxmem.evaluate.srrm.statements import statements
from jaxmem.evaluate.srrm.summary import summarise_srrm

LOADS = (10, 20, 50, 100)
REQUEST = "List every fact above, one per line."
_PREAMBLE_TOKENS, _TOKENS_PER_FACT = 32, 20
_BYTES_A_TOKEN, _NUMBERING_TOKENS = 3, 4  # English takes over four bytes, and Chinese three.


class _Trial(NamedTuple):
    """One list of facts, a fact a chunk, and which of them get a question of their own."""

    load: int
    number: int
    chunks: list[Chunk]
    asked: list[int]

    def id(self, part: int | str) -> str:
        return f"{self.load}:{self.number}:{part}"


def run_srrm(
    reader: Reader,
    out: str | Path,
    *,
    loads: Iterable[int] = LOADS,
    trials: int = 4,
    questions: int | None = None,
    seed: int = 0,
    request: str = REQUEST,
    max_tokens: int = 32,
    tokens_per_fact: int | None = None,
    batch_size: int = 4,
    overwrite: bool = False,
    streams: Sequence[Stream] | None = None,
    source: Mapping[str, Any] | None = None,
) -> Json:
    """Runs or resumes SRRM in the folder `out`, and returns what its results.json holds.

    Args:
        loads: How many facts a list has.
        trials: Lists for each load.
        questions: The most to ask of one list, chosen at random; None asks about every fact.
        request: What asks for the reconstruction.
        max_tokens: The allowance for one answer.
        tokens_per_fact: A reconstruction may take this many for each fact, and 32 more. By default
            20, or more if the statements of `streams` need it.
        batch_size: Trials whose reconstructions are generated together.
        overwrite: Start afresh, even if `out` holds a different run.
        streams: Where to draw statements from, in place of generated facts: a data set, or
            streams of your own.
        source: What to record of where `streams` came from.
    """
    loads = sorted(set(loads))
    counts = {"trials": trials, "max_tokens": max_tokens, "tokens_per_fact": tokens_per_fact}
    checks = {"a load": min(loads, default=0), "batch_size": batch_size, "questions": questions}
    for name, count in (counts | checks).items():
        if count is not None and count < 1:
            raise InputError(f"{name} must be at least 1, got {count}")
    pool = None if streams is None else statements(streams)
    data: Json = {"seed": seed}
    if pool is not None:
        if len(pool) < loads[-1]:
            raise InputError(
                f"a load of {loads[-1]} needs as many different statements with a question, and "
                f"the data has {len(pool)}; choose smaller --loads"
            )
        origin = streams.source if isinstance(streams, Dataset) else {}
        data |= {**origin, **(source or {}), "statements": len(pool)}
    counts["tokens_per_fact"] = tokens_per_fact = tokens_per_fact or _room_for_one(pool)
    score = score_reconstruction if pool is None else score_restatement
    lists = {x: [_trial(x, n, seed, questions, pool) for n in range(trials)] for x in loads}
    settings = {
        "reader": identity(reader),
        "data": {**data, "digest": hashlib.sha256(repr(lists).encode()).hexdigest()[:16]},
        "loads": loads,
        "questions": questions,
        "request": request,
        **counts,
    }

    def batches(done: Set[str]) -> Iterator[list[Json]]:
        for load, all_trials in lists.items():
            # A trial's reconstruction is its last item, so it marks the trial as finished.
            left = [trial for trial in all_trials if trial.id("all") not in done]
            for start in range(0, len(left), batch_size):
                states = []
                for trial in (batch := left[start : start + batch_size]):
                    texts = [chunk.text for chunk in trial.chunks]
                    states.append(checked_write(reader, reader.empty(), texts))
                    if asked := [i for i in trial.asked if trial.id(i) not in done]:
                        yield _retrieve(reader, states[-1], trial, asked, max_tokens)
                allowance = _PREAMBLE_TOKENS + tokens_per_fact * load
                yield _recite(reader, states, batch, request, allowance, score)

    with open_run(out, "srrm", settings, overwrite=overwrite) as folder:
        done = {item["id"] for item in folder.items()}
        total = sum(len(trial.asked) + 1 for each in lists.values() for trial in each)
        folder.collect(batches(done), total, len(done))
        sample = "".join(f"{chunk.text}\n" for chunk in lists[loads[-1]][0].chunks)
        return folder.finish(
            {
                "state_bytes": reader.state_bytes,
                "capacity_tokens": reader.capacity_tokens(sample),
                **summarise_srrm(list(folder.items()), loads),
            }
        )


def _room_for_one(pool: Sequence[Chunk] | None) -> int:
    if pool is None:
        return _TOKENS_PER_FACT
    size = sum(len(chunk.text.encode(errors="replace")) for chunk in pool) // len(pool)
    return max(size // _BYTES_A_TOKEN + _NUMBERING_TOKENS, _TOKENS_PER_FACT)


def _trial(
    load: int, number: int, seed: int, questions: int | None, pool: Sequence[Chunk] | None
) -> _Trial:
    generator = random.Random(f"srrm {seed} {load} {number}")

    def sample(size: int, count: int | None) -> list[int]:
        # Of the generator's methods, only `random` is promised to stay the same across Pythons.
        return sorted(range(size), key=lambda _: generator.random())[:count]

    if pool is None:
        chunks = fact_list(load, int(generator.random() * 2**48))
    else:
        chunks = [pool[index] for index in sample(len(pool), load)]
    return _Trial(load, number, chunks, sorted(sample(load, questions)))


def _retrieve(
    reader: Reader, state: Any, trial: _Trial, asked: Sequence[int], max_tokens: int
) -> list[Json]:
    facts = [trial.chunks[i].facts[0] for i in asked]
    questions = [fact.question for fact in facts]
    replies, items = checked_replies(reader, [state] * len(facts), questions, max_tokens), []
    for i, fact, reply in zip(asked, facts, replies, strict=True):
        golds = [
            Gold.of(dataclasses.replace(fact, answer=answer), trial.chunks[i].text)
            for answer in (fact.answer, *fact.other_answers)
        ]
        scores = {
            "correct": any(gold.accepts(reply.text) for gold in golds),
            "mentioned": any(gold.is_mentioned(reply.text) for gold in golds),
        }
        asking = {"task": "retrieval", "question": fact.question, "answer": fact.answer}
        items.append(_item(trial, i, reply) | asking | scores)
    return items


def _recite(
    reader: Reader,
    states: Sequence[Any],
    batch: Sequence[_Trial],
    request: str,
    allowance: int,
    score: Callable[..., Reconstruction],
) -> list[Json]:
    replies = checked_replies(reader, states, [request] * len(batch), allowance, recite=True)
    items = []
    for trial, reply in zip(batch, replies, strict=True):
        scores = score(trial.chunks, reply.text, truncated=reply.truncated)
        given = [chunk.text for chunk in trial.chunks]
        asking = {"task": "reconstruction", "given": given, "allowance": allowance}
        items.append(_item(trial, "all", reply) | asking | dataclasses.asdict(scores))
    return items


def _item(trial: _Trial, part: int | str, reply: Reply) -> Json:
    return {"id": trial.id(part), "load": trial.load, "trial": trial.number, **reply.record()}
