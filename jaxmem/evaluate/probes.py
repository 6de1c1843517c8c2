"""When to ask what: one pass over a stream gives the probes of every age."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from jaxmem.data.stream import UNPLACED, Chunk, Fact, Stream
from jaxmem.errors import InputError
from jaxmem.evaluate.answers import Gold
from jaxmem.evaluate.readers.reader import Reader
from jaxmem.text.words import words

_SAMPLE_CHARACTERS = 10_000
_EARLIER_VALUES = 16  # How many of a question's past answers count as stale.
_RECENT_CHUNKS = 64  # How far back a fact's evidence is looked up, for the wording of its hops.


@dataclasses.dataclass(frozen=True, eq=False)
class StatedFact:
    """A fact at its place: number `index` of chunk number `position`."""

    fact: Fact
    position: int
    index: int
    gold: Gold
    replaced: tuple[Gold, ...]


class Probe(NamedTuple):
    stated: StatedFact
    age: int


@dataclasses.dataclass(frozen=True)
class Survey:
    """What a stream holds, learnt before any of it is written.

    Attributes:
        asked: The questions that are asked at some point, as `question_key` gives them.
        split_chunks: How many chunks the reader has to split.
        sample: The stream's opening text.
    """

    asked: Set[str]
    chunks: int
    split_chunks: int
    digest: str
    sample: str


def survey(stream: Stream, reader: Reader) -> Survey:
    _check_rereadable(stream)
    digest = hashlib.sha256(json.dumps(stream.name).encode())
    asked: set[str] = set()
    count, split, sample = 0, 0, ""
    for chunk in stream.chunks:
        facts = [(f.question, f.answer, f.kind, f.asked, f.tags) for f in chunk.facts]
        digest.update(json.dumps([chunk.text, facts]).encode())
        asked.update(question_key(fact) for fact in chunk.facts if _is_probed(fact))
        count += 1
        split += not reader.fits(chunk.text)
        if len(sample) < _SAMPLE_CHARACTERS:
            sample += f"{chunk.text}\n"
    return Survey(asked, count, split, digest.hexdigest(), sample)


def _check_rereadable(stream: Stream) -> None:
    if isinstance(stream.chunks, Iterator):
        raise InputError(f"stream {stream.name!r} can be read only once; give its chunks as a list")


def joint_digest(surveys: Sequence[Survey]) -> str:
    return hashlib.sha256("".join(found.digest for found in surveys).encode()).hexdigest()[:16]


def _is_probed(fact: Fact) -> bool:
    return fact.asked and UNPLACED not in fact.tags


def question_key(fact: Fact) -> str:
    return " ".join(fact.question.casefold().split())


def schedule(
    stream: Stream, ages: Sequence[int], asked: Set[str]
) -> Iterator[tuple[Chunk, list[Probe]]]:
    """Each chunk, with the probes that fall due once it is written.

    A fact is probed until its question is stated again, with the same answer or another. Only
    the questions in `asked` are followed, so filler costs no memory.
    """
    latest: dict[str, StatedFact] = {}
    due: dict[int, list[Probe]] = collections.defaultdict(list)
    for position, (chunk, statements) in enumerate(_statements(stream, asked)):
        for stated in statements:
            latest[question_key(stated.fact)] = stated
            for age in ages if _is_probed(stated.fact) else ():
                due[position + age].append(Probe(stated, age))
        probes = due.pop(position, [])
        yield chunk, [p for p in probes if latest[question_key(p.stated.fact)] is p.stated]


def final_facts(stream: Stream) -> list[StatedFact]:
    """The last statement of each question, if that one is to be asked."""
    _check_rereadable(stream)
    asked = {question_key(fact) for chunk in stream.chunks for fact in chunk.facts if fact.asked}
    statements = (stated for _, found in _statements(stream, asked) for stated in found)
    latest = {question_key(stated.fact): stated for stated in statements}
    return [stated for stated in latest.values() if stated.fact.asked]


def _statements(stream: Stream, asked: Set[str]) -> Iterator[tuple[Chunk, list[StatedFact]]]:
    """Each chunk, with its facts whose questions are among `asked`."""
    latest: dict[str, StatedFact] = {}
    recent: dict[int, Chunk] = {}
    for position, chunk in enumerate(stream.chunks):
        recent[position] = chunk
        recent.pop(position - _RECENT_CHUNKS, None)
        found = []
        for index, fact in enumerate(chunk.facts):
            if (key := question_key(fact)) in asked:
                latest[key] = _stated(recent, position, index, latest.get(key))
                found.append(latest[key])
        yield chunk, found


def _stated(
    recent: Mapping[int, Chunk], position: int, index: int, before: StatedFact | None
) -> StatedFact:
    fact = recent[position].facts[index]
    earlier = (*before.replaced, before.gold)[-_EARLIER_VALUES:] if before else ()
    by_answer = {tuple(words(gold.answer)): gold for gold in earlier}
    restated = by_answer.pop(tuple(words(fact.answer)), None)
    places = {position, *(span.chunk for span in fact.evidence)} & recent.keys()
    chunks = [recent[place] for place in sorted(places)]
    rivals = [other.answer for chunk in chunks for other in chunk.facts]
    rivals += [gold.answer for gold in by_answer.values()]
    gold = Gold.of(fact, "\n".join(chunk.text for chunk in chunks), rivals)
    if restated and restated is earlier[-1]:  # A reply may follow any of its wordings.
        frame, statements = gold.frame | restated.frame, gold.statements | restated.statements
        gold = dataclasses.replace(gold, frame=frame, statements=statements)
    return StatedFact(fact, position, index, gold, tuple(by_answer.values()))
