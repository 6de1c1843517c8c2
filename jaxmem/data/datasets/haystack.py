"""Hides a bAbI story among the sentences of a book, as BABILong does (Kuratov et al., 2024)."""

import collections
import dataclasses
import itertools
import random
import re
from collections.abc import Iterator, Sequence

from jaxmem.data.datasets.passages import count_words
from jaxmem.data.formats.babi_files import Question
from jaxmem.data.stream import Chunk, Evidence, Fact

# Lengths are counted in characters, so that a stream is the same for every tokenizer.
_CHARACTERS_PER_TOKEN = 4
_MOVEMENT = re.compile(r"(\w+) (?:moved|went|went back|journeyed|travelled) to the (\w+)\.")
_THING, _PERSON = re.compile(r"\bthe (\w+)"), re.compile(r" ([A-Z]\w+)")


def story_facts(question: Question, id_: str, task: str, tags: tuple[str, ...]) -> list[list[Fact]]:
    """The facts that each statement completes, as if it were a chunk of its own.

    Every movement answers "Where is ...?", so that training sees values being replaced.
    """
    facts: list[list[Fact]] = [[] for _ in question.statements]
    moved = set()
    for index, statement in enumerate(question.statements):
        if move := _MOVEMENT.fullmatch(statement):
            kind = "updated" if move[1] in moved else "once"
            spans = (Evidence(index, *move.span(2)),)
            facts[index].append(Fact(f"Where is {move[1]}?", move[2], kind, move[1], False, spans))
            moved.add(move[1])
    named = _THING.search(question.text) or _PERSON.search(question.text)
    subject = named[1] if named else ""
    asked = Fact(question.text, question.answer, task, subject, True, _hops(question), tags, id_)
    last = max(question.supports)
    facts[last] = [*(fact for fact in facts[last] if fact.question != asked.question), asked]
    return facts


def _hops(question: Question) -> tuple[Evidence, ...]:
    """What each supporting statement adds: who holds the thing, or where someone went."""
    *bridges, final = question.supports
    answer = re.search(rf"\b{re.escape(question.answer)}\b", question.statements[final])
    if not answer:
        return ()
    hops = []
    for index in bridges:
        statement = question.statements[index]
        move = _MOVEMENT.fullmatch(statement)
        hops.append(Evidence(index, *(move.span(2) if move else (0, len(statement.split()[0])))))
    return (*hops, Evidence(final, *answer.span()))


def hide(
    statements: Sequence[str],
    facts: Sequence[Sequence[Fact]],
    prose: Sequence[str],
    tokens: int,
    seed: str,
    chunk_words: int,
) -> Iterator[Chunk]:
    """About `tokens` tokens of chunks, in one pass; `facts` are as `story_facts` gives them."""
    places: list[tuple[int, int]] = []  # The chunk of each statement, and where in it.
    number, text, words = 0, "", 0
    completed: list[Fact] = []
    for sentence, is_statement in _interleave(statements, prose, tokens, random.Random(seed)):
        size = count_words(sentence)
        if text and words + size > chunk_words:
            yield Chunk(text[:-1], tuple(completed))
            number, text, words, completed = number + 1, "", 0, []
        if is_statement:
            places.append((number, len(text)))
            completed += [_moved(fact, places) for fact in facts[len(places) - 1]]
        text, words = f"{text}{sentence} ", words + size
    yield Chunk(text[:-1], tuple(completed))


def _interleave(
    statements: Sequence[str], prose: Sequence[str], tokens: int, rng: random.Random
) -> Iterator[tuple[str, bool]]:
    """The statements in order, in random gaps of prose that is read on from a random place."""
    room = tokens * _CHARACTERS_PER_TOKEN - sum(len(statement) + 1 for statement in statements)
    start, count = int(rng.random() * len(prose)), 0
    while room > 0:
        room -= len(prose[(start + count) % len(prose)]) + 1
        count += 1
    gaps = collections.Counter(int(rng.random() * (count + 1)) for _ in statements)
    remaining = iter(statements)
    for gap in range(count + 1):
        yield from ((statement, True) for statement in itertools.islice(remaining, gaps[gap]))
        if gap < count:
            yield prose[(start + gap) % len(prose)], False


def _moved(fact: Fact, places: Sequence[tuple[int, int]]) -> Fact:
    spans = []
    for statement, start, end in fact.evidence:
        chunk, offset = places[statement]
        spans.append(Evidence(chunk, offset + start, offset + end))
    return dataclasses.replace(fact, evidence=tuple(spans))
