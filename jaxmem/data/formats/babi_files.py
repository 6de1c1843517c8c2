"""The questions of a bAbI task file (Weston et al., 2015; CC BY 3.0), as they stand."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.formats.records import read_lines
from jaxmem.errors import InputError

_LINE = re.compile(r"\s*(\d{1,9})\s+(\S.*)")
# Editors turn tabs into spaces, so the question mark and the numbers divide the fields.
_QUESTION = re.compile(r"([^?]+\?) (\S+)((?: \d{1,9})+)")


class Question(NamedTuple):
    """A question with all that its story has said so far.

    Attributes:
        story: Its story's number in the file, from 0.
        supports: Indices into `statements`. The file's line numbers count questions too.
    """

    story: int
    statements: tuple[str, ...]
    text: str
    answer: str
    supports: tuple[int, ...]


def read_babi(path: Path) -> Iterator[Question]:
    story, previous = -1, 0
    statements: list[str] = []
    indices: dict[int, int] = {}
    for line, content in read_lines(path):
        place = f"{path}, line {line}"
        if not (numbered := _LINE.fullmatch(content)):
            raise InputError(f"{place}: expected a number and a sentence, not {content!r:.60}")
        number, text = int(numbered[1]), " ".join(numbered[2].split())
        if number == 1:
            story, statements, indices = story + 1, [], {}
        elif number != previous + 1:
            raise InputError(f"{place}: numbered {number}, where {previous + 1} or 1 should be")
        previous = number
        if "?" not in text and "\t" not in numbered[2].rstrip():
            indices[number] = len(statements)
            statements.append(text)
            continue
        if not (asked := _QUESTION.fullmatch(text)):
            raise InputError(f"{place}: expected a question, its answer and its supporting lines")
        supports = [int(support) for support in asked[3].split()]
        if missing := [support for support in supports if support not in indices]:
            raise InputError(f"{place}: line {missing[0]} is no earlier statement of this story")
        yield Question(
            story, tuple(statements), asked[1], asked[2], tuple(indices[s] for s in supports)
        )
