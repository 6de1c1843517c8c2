"""Tells the line breaks of hard-wrapped prose from those of lists, logs, notes and code."""

import enum
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

_MIN_WRAP_WIDTH = 50
_NOTE_WIDTH = 28  # Hardly anyone wraps text as narrowly as this.
CLOSERS = "\"')\\]\u201d\u2019\u00bb\u300d\u300f\uff09"
STOPS, CJK_STOPS = ".!?\u2026\u0964\u061f", "\u3002\uff01\uff1f"
_STOPS = f"[{STOPS}{CJK_STOPS}][{CLOSERS}]*"
_STOP = re.compile(rf"{_STOPS}(?: |$)|[{CJK_STOPS}]")
_CLOSED = re.compile(rf"{_STOPS}$")
_RULE = re.compile(r"[-=*_~: ]{3,}|(?=.*(?:---|===))[-=|:+ ]+")
_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)([^`]*)")
_ITEM = re.compile(r"(?:[-*+\u2022#]+|\d{1,3}[.)]|\[[ xX]\]|\|) ")
_LOG_ENTRY = re.compile(
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{2,4}|(?:[A-Z][a-z]{2} \d\d? )?\d\d?:\d\d"
    r"|\d{1,3}(?:\.\d{1,3}){3}|(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|CRITICAL)\b)"
)
_FIELD = re.compile(r"(?:[\w.-]+ ){0,2}[\w.-]+(?::(?: |$)| ?=)|\[[^]]{1,30}\] ")
_RECORDS = (_LOG_ENTRY, _FIELD)
_UNFINISHED = re.compile(r"(?:,|(?<![\w'-])(?:the|an?|of|and|or|is|was))$")
# These may also end a note, such as "the light is on".
_LIKELY_UNFINISHED = re.compile(r"(?<![\w'-])(?:to|in|on|at|by|for|with|from)$")
_LEADS_ON = re.compile(
    r"(?:[;:\u2014]|\b(?:that|which|who|when|while|if|as|but|because|than|where|although|until"
    r"|are|were|be|been|has|have|had|its|his|their|said|says|after|before|since))$"
)
_CARRIES_ON = re.compile(
    r"(?:and|or|but|of|to|in|on|at|by|for|with|from|as|than|that|which|who|because|into"
    r"|is|are|was|were|has|have|had|will|would) "
)
_VERB = r"(?:is|are|was|were|am|has|have|had|will|can|must|[a-z]+(?:[^\Wsui]s|ed))"
_STATEMENT = re.compile(
    rf"(?:(?:[Tt]he|[Mm]y|[Oo]ur|[Yy]our) (?:[\w'\u2019-]+ ){{1,4}}?|(?:[\w'\u2019-]+ ){{1,3}}?)"
    rf"{_VERB} \S"
)
_NAMES_SUBJECT = re.compile(r"(?:the|my|our|your) |[A-Z]|\S*(?:\d|['\u2019]s )")


class _Break(enum.Enum):
    """What the two lines on either side of a break suggest."""

    WRAP = enum.auto()
    LIKELY_WRAP = enum.auto()
    UNCLEAR = enum.auto()
    LIKELY_END = enum.auto()
    END = enum.auto()


def is_rule(line: str) -> bool:
    """Whether `line` is only drawn, as "* * *" and "|---|" are, and "| + | - |" is not."""
    return bool(_RULE.fullmatch(line))


def fences(lines: Sequence[str]) -> Iterator[range]:
    """The lines of each fenced block of code, with its fences. One that is never closed is none."""
    start, opening = 0, ""
    for number, found in enumerate(map(_FENCE.fullmatch, lines)):
        if not found:
            continue
        fence, language = found[1], found[2].strip()
        if opening:
            if fence.startswith(opening) and not language:
                yield range(start, number + 1)
                opening = ""
        # Bare tildes also underline a title, or stand between scenes.
        elif fence[0] == "`" or language.isalnum() or _opens_paragraph(lines, number):
            start, opening = number, fence


def _opens_paragraph(lines: Sequence[str], number: int) -> bool:
    above = lines[number - 1].strip() if number else ""
    return above[-1:] in ":" and bool("".join(lines[number + 1 : number + 2]).strip())


def paragraphs(lines: Iterable[str]) -> Iterator[list[str]]:
    """Runs of lines that are not blank, with their words one space apart."""
    tidy = (" ".join(line.split()) for line in lines)
    return (list(run) for filled, run in itertools.groupby(tidy, bool) if filled)


def unwrapped(lines: list[str]) -> Iterator[str]:
    """A paragraph with its hard wraps joined. A doubtful break goes the way that most others do."""
    width = max(map(len, lines))
    pairs = list(itertools.pairwise(lines))
    uses_capitals = not lines[0][0].islower()
    breaks = [_judge(previous, line, width, uses_capitals) for previous, line in pairs]
    wraps = sum(kind in (_Break.WRAP, _Break.LIKELY_WRAP) for kind in breaks)
    has_stops = lines[-1][-1] in ":;,-\u2014" or any(map(_STOP.search, lines))
    is_prose = has_stops and wraps >= breaks.count(_Break.LIKELY_END)
    is_wrapped = (width >= _MIN_WRAP_WIDTH or wraps > 1) and not _is_list(lines, width)
    block = [lines[0]]
    for (previous, line), kind in zip(pairs, breaks, strict=True):
        runs_on = line[0].islower() or (is_wrapped and _is_full(previous, line, width))
        if not (kind == _Break.WRAP or (is_prose and runs_on and kind != _Break.END)):
            yield " ".join(block)
            block = []
        block.append(line)
    yield " ".join(block)


def _is_list(lines: list[str], width: int) -> bool:
    """Whether more lines start with a capital, after no full stop, than names would explain."""
    evidence = 0
    for previous, line in itertools.pairwise(lines):
        ending = previous[-12:]
        if line[0].islower() or _UNFINISHED.search(ending) or _LEADS_ON.search(ending):
            evidence -= 3
        elif line[0].isupper() and not (line.isupper() or _CLOSED.search(ending)):
            evidence += len(line) > width / 2 or bool(_STATEMENT.match(line))
    return evidence >= 2


def _judge(previous: str, line: str, width: int, uses_capitals: bool) -> _Break:
    if _ITEM.match(line) or any(form.match(previous) and form.match(line) for form in _RECORDS):
        return _Break.END
    ending, is_full = previous[-12:], _is_full(previous, line, width)
    if _CLOSED.search(ending):
        return _Break.UNCLEAR
    is_statement = _STATEMENT.match(line) and not _CARRIES_ON.match(line)
    follows_one = is_statement and _STATEMENT.match(previous) and not _LEADS_ON.search(ending)
    if _UNFINISHED.search(ending):
        return _Break.WRAP
    if _LIKELY_UNFINISHED.search(ending):
        starts_afresh = not is_full and line[0].isupper() == uses_capitals
        is_note = follows_one and (width < _NOTE_WIDTH or starts_afresh)
        return _Break.LIKELY_END if is_note else _Break.WRAP
    if _CARRIES_ON.match(line) and (is_full or uses_capitals):
        return _Break.LIKELY_WRAP
    if follows_one and (_NAMES_SUBJECT.match(line) or not uses_capitals):
        return _Break.LIKELY_END
    if not is_full or width < (_NOTE_WIDTH if uses_capitals else _MIN_WRAP_WIDTH):
        return _Break.LIKELY_END
    # A writer who uses capitals, or full stops, would have marked a new sentence with one.
    is_unmarked = line[0].islower() and (uses_capitals or _STOP.search(previous))
    return _Break.LIKELY_WRAP if is_unmarked else _Break.UNCLEAR


def _is_full(previous: str, line: str, width: int) -> bool:
    """Whether the first word of `line` could hardly have gone on the line before."""
    return len(previous) + 1 + len(line.partition(" ")[0]) > 0.85 * width
