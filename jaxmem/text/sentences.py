"""Cutting text into sentences."""

import re
from collections.abc import Iterator

_CLOSERS = "\"')\\]\u201d\u2019\u00bb\u300d\u300f\uff09"
_OPENERS = "\"'([\u201c\u2018\u00ab"
_CJK_STOPS = "\u3002\uff01\uff1f"
_STOP = re.compile(
    rf"(?<![.!?\u2026])[.!?\u2026\u0964\u061f]++[{_CLOSERS}]*+ |[{_CJK_STOPS}]+[{_CLOSERS}]*+ ?"
)
_ABBREVIATION = re.compile(
    r"(?:^|\W)(?:Mrs?|Ms|Mx|Dr|Prof|St|Mt|Capt|Col|Gen|Lt|Sgt|Rev|Hon|Messrs|Mme|Mlle|vs|cf|e\.g"
    r"|i\.e)\. $"
)
# These can also end a sentence, so they do when a capital follows.
_SHORT_FORM = re.compile(
    r"\W(?:No|Fig|Vol|pp?|ca?|approx|ext|etc|al|Inc|Ltd|Co|Corp|Jr|Sr|Ave|[ap]\.m|Ph\.D"
    r"|Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec)\. $"
)
_INITIAL = re.compile(r"(?:^|[ .])[A-Z]\. $")
_SENTENCE_OPENER = re.compile(r"(?:The|An?|It|He|She|They|We|I|This|That|But|And|In|My|Then) ")
_LIST_MARK = re.compile(r"(?:[-*\u2022#]+|\d{1,3}[.)]) ")
_DANGLING = re.compile(r"(?:,|\b(?:the|an?|of|to|in|on|at|by|for|with|from|and|or|is|was))$")
_MIN_WRAP_WIDTH = 50


def split_sentences(text: str) -> list[str]:
    """The sentences of a text, with whitespace collapsed. A line of a list counts as one."""
    return [sentence.strip() for sentence in spaced_sentences(text)]


def spaced_sentences(text: str) -> Iterator[str]:
    """Sentences with the space that followed them, so that joining them invents none."""
    for block in _blocks(text):
        start = 0
        for stop in _STOP.finditer(block):
            if stop.end() < len(block) and _ends_sentence(block, start, stop):
                yield block[start : stop.end()]
                start = stop.end()
        yield block[start:] + " "


def _ends_sentence(block: str, start: int, stop: re.Match[str]) -> bool:
    if stop[0][0] in _CJK_STOPS:
        return True
    before = block[max(start, stop.end() - 12) : stop.end()]
    after = block[stop.end() : stop.end() + 12].lstrip(_OPENERS)
    if stop[0] != ". ":
        return not after[:1].islower()
    if _ABBREVIATION.search(before) or _LIST_MARK.fullmatch(before):
        return False
    if _INITIAL.search(before):
        return bool(_SENTENCE_OPENER.match(after))
    return after[:1].isupper() or not _SHORT_FORM.search(" " + before)


def _blocks(text: str) -> Iterator[str]:
    """Paragraphs with their hard wraps joined, and the separate lines of lists."""
    paragraph: list[str] = []
    for line in [*text.splitlines(), ""]:
        if words := line.split():
            paragraph.append(" ".join(words))
        elif paragraph:
            yield from _unwrap(paragraph)
            paragraph = []


def _unwrap(lines: list[str]) -> Iterator[str]:
    width = max(map(len, lines))
    has_stops = lines[-1][-1] in ":;,-\u2014" or _STOP.search(" ".join(lines) + " ")
    block = [lines[0]]
    for line in lines[1:]:
        previous = block[-1]
        was_full = len(previous) + 1 + len(line.partition(" ")[0]) > 0.85 * width
        runs_on = line[0].islower() or (width >= _MIN_WRAP_WIDTH and was_full)
        wrapped = (has_stops and runs_on) or _DANGLING.search(previous[-6:])
        if not wrapped or _LIST_MARK.match(line):
            yield " ".join(block)
            block = []
        block.append(line)
    yield " ".join(block)
