"""Conversations with their answers marked in the text. A language model wrote and marked them.

A file has `[[chats]]`, each with a `text` and a table of `questions` by key. A line of the text is
a date or a turn. `{key=value}` says the value, and replaces an earlier one; `{key+=value}` adds to
a list; `{key=words|answer|answer}` says the words, but only those answers count. `{key:yes}`,
`{key:no}`, `{key:ended}`, `{key:date}` and `{key:speaker}` give an answer that the sentence does
not spell, and `{key:trap}` marks one that only seems to answer. A question that ends in " ..." is
in the past tense, and is completed to ask for an earlier value.
"""

import collections
import datetime
import functools
import random
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.stream import Chunk, Evidence, Fact, Stream
from jaxmem.text.words import UNKNOWN

_MARK = re.compile(r"\{([a-z0-9_,]+)(\+?=|:)([^{}]+)\}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_SPEAKER = re.compile(r"(user|assistant|[^\Wa-z][\w.'-]*(?: [^\Wa-z][\w.'-]*){0,2}): ")
_DATE_FORMS = ("{0:%Y-%m-%d}", "{0:%Y-%m-%d}", "{0.day} {0:%B %Y}")
_EARLIER = ("before {}?", "before {}?", "before {}?", "previously?", "before?")
_HELD_OUT_EVERY = 12
_WHOLE, _UNASKED = 0.55, 0.25  # Shares: of streams, and of the questions that come too early.


class Chat(NamedTuple):
    name: str
    text: str
    questions: Mapping[str, Sequence[str]]


class _Mark(NamedTuple):
    sign: str  # "=", "+=", or the word after the colon.
    answers: list[str]
    evidence: Evidence


def read_chats(folder: Path) -> list[Chat]:
    return [
        Chat(f"{file.stem}/{number}", **chat)
        for file in sorted(folder.glob("*.toml"))
        for number, chat in enumerate(tomllib.loads(file.read_text("utf-8"))["chats"], 1)
    ]


def whole_stream(chat: Chat) -> Stream:
    """A chunk for each turn, and each key's first question, which has the key as a tag."""
    texts, marks = _turns(chat, _DATE_FORMS[0])
    facts = [_fact(asked[0], key, marks[key]) for key, asked in chat.questions.items()]
    return _stream(chat.name, texts, facts)


def training_stream(split: str, number: int) -> Stream:
    """A chat that may stop early, so that a question has its old answer, or none yet."""
    chats, rng = chats_of(split), random.Random(f"{split} {number}")
    chat = chats[number % len(chats)]
    texts, marks = _turns(chat, rng.choice(_DATE_FORMS))
    length = len(texts) if rng.random() < _WHOLE else rng.randint(len(texts) // 3, len(texts))
    facts = []
    for key, asked in chat.questions.items():
        seen = [mark for mark in marks[key] if mark.evidence.chunk < length]
        if marks[key] and not seen and rng.random() > _UNASKED:
            continue
        questions = [each for each in asked if not each.endswith("...")]
        # What has changed or ended is what there is to learn, so it gets all its wordings.
        chosen = questions if len(seen) > 1 else [rng.choice(questions)]
        facts += [_fact(question, key, seen) for question in chosen]
        facts += _earlier(rng, asked[-1], key, seen)
    return _stream(chat.name, texts[:length], facts)


@functools.cache
def chats_of(split: str) -> list[Chat]:
    """Those of the package that are for `train`, or else for validation."""
    chats = enumerate(read_chats(Path(__file__).parent / "chats"), 1)
    own = [chat for number, chat in chats if (number % _HELD_OUT_EVERY > 0) == (split == "train")]
    return random.Random(0).sample(own, len(own))


def _turns(chat: Chat, date_form: str) -> tuple[list[str], dict[str, list[_Mark]]]:
    texts: list[str] = []
    marks, date = collections.defaultdict(list), ""
    for line in filter(None, chat.text.splitlines()):
        if _DATE.fullmatch(line):
            date = date_form.format(datetime.date.fromisoformat(line))
            continue
        speaker, done = _SPEAKER.match(line), 0
        text = f"({date}) " if speaker else ""  # Only a turn can spell its date.
        for found in _MARK.finditer(line):
            text, (keys, sign, value) = text + line[done : found.start()], found.groups()
            if sign == ":":
                unspelled = {"date": date * bool(speaker), "speaker": speaker[1] if speaker else ""}
                sign, answers, start = value, [unspelled.get(value, value)], len(text) - 1
            else:
                said, *accepted = value.split("|")
                answers, start, text = accepted or [said], len(text), text + said
            for key in keys.split(","):
                marks[key].append(_Mark(sign, answers, Evidence(len(texts), start, len(text))))
            done = found.end()
        texts.append(text + line[done:])
    return texts, marks


def _fact(question: str, key: str, marks: Sequence[_Mark]) -> Fact:
    stated = [mark for mark in marks if mark.sign != "trap"]
    evidence = tuple(mark.evidence for mark in marks if mark.sign == "trap")
    evidence += tuple(mark.evidence for mark in stated)
    if not stated or stated[-1].sign == "ended":
        kind = "ended" if stated else "absent"
        return Fact(question, UNKNOWN, kind, evidence=evidence, tags=(key,))
    first = max((n for n, mark in enumerate(stated) if mark.sign != "+="), default=0)
    if len(listed := [x for x in stated[first:] if x.sign in ("=", "+=")]) > 1:
        answer, evidence = ", ".join(x.answers[0] for x in listed), tuple(x[2] for x in listed)
        return Fact(question, answer, "several", evidence=evidence, tags=(key,))
    (answer, *others), kind = stated[-1].answers, "updated" if stated[1:] else "once"
    return Fact(question, answer, kind, evidence=evidence, tags=(key,), other_answers=(*others,))


def _earlier(rng: random.Random, stem: str, key: str, marks: Sequence[_Mark]) -> Iterator[Fact]:
    values = [mark for mark in marks if mark.sign == "="]
    if stem.endswith("...") and values[1:] and rng.random() < 0.5:
        *older, old, new = values
        ending = rng.choice(_EARLIER).format(new.answers[0])
        evidence = tuple(mark.evidence for mark in (*older, new, old))
        yield Fact(stem[:-3] + ending, old.answers[0], "earlier", evidence=evidence, tags=(key,))


def _stream(name: str, texts: Sequence[str], facts: Sequence[Fact]) -> Stream:
    """Questions are asked at the end. One for the date of a note that shows none is left out."""
    asked = tuple(fact for fact in facts if fact.answer)
    return Stream(name, (*map(Chunk, texts[:-1]), Chunk(texts[-1], asked)))
