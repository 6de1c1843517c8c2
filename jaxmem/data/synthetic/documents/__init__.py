"""Short everyday documents with questions, for training. A language model wrote and labelled them.

A question is `[question, answer, quotation]`, where the quotation marks the sentence that decides
it. One with several answers has a list of each.
"""

import tomllib
from pathlib import Path
from typing import Any

from jaxmem.data.stream import Chunk, Evidence, Fact, Stream
from jaxmem.text.words import UNKNOWN


def documents() -> list[Stream]:
    """A stream of one chunk for each document."""
    return [
        Stream(f"{file.stem}/{number}", (_chunk(**document),))
        for file in sorted(Path(__file__).parent.glob("*.toml"))
        for number, document in enumerate(tomllib.loads(file.read_text("utf-8"))["documents"], 1)
    ]


def _chunk(text: str, questions: list[Any]) -> Chunk:
    def around(quotation: str, answer: str = "") -> Evidence:
        at = text.index(quotation)
        if not answer:
            return Evidence(0, at, at + len(quotation))
        mentions = (text.find(answer, at), text.rfind(answer, 0, at + len(answer)))
        start = min((each for each in mentions if each >= 0), key=lambda each: abs(each - at))
        return Evidence(0, start, start + len(answer))

    facts = []
    for question, answer, quotation in questions:
        if isinstance(answer, list):
            evidence = tuple(map(around, quotation, answer))
            facts.append(Fact(question, ", ".join(answer), "several", evidence=evidence))
        else:
            kind = "absent" if answer == UNKNOWN else "once"
            facts.append(Fact(question, answer, kind, evidence=(around(quotation),)))
    return Chunk(text, tuple(facts))
