"""The mails in a text: who wrote which lines, and which of them a reply only quotes."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxmem.text.lines import fences

_FROM = re.compile(r"(?:From|Von): \"?([^<\"(\[]{1,80}?)\"?(?: ?[<(\[].*)?")
_DATE = re.compile(r"(?:Date|Sent|Datum|Gesendet): (.{4,40})")
_FIELD = re.compile(r"[A-Z][\w-]{1,24}: ")
_ONLY_IN_MAIL = re.compile(r"(?:Subject|Re|Cc|Sent|Betreff|Gesendet): |(?:From|Von): .*@")
_REPLY = re.compile(r"(?:Subject|Betreff): (?:re|aw|fwd?|wg):", re.I)
_SALUTATION = re.compile(r"(?:Dear|Hi|Hello|Hey)\b")
_HEADER_LINES = 12
_ENCLOSES = re.compile(
    r"[- ]*(?:Original Message|(?:Begin )?Forwarded Message|Ursprüngliche Nachricht)[-: ]*", re.I
)
_MARKS = re.compile(r"(?:> ?)*")
_ADDRESS = re.compile(r" ?<[^<>]*>")
_WROTE = tuple(
    map(
        re.compile,
        (
            r"(?:On|Le|El) (?P<time>.*\d(?::\d\d|\d{3})(?: ?[AaPp][Mm])?|.*\d[^,]*(?=,)),?"
            r" (?P<author>.+?) (?:wrote|a écrit|escribió) ?:",
            r"Am (?P<time>.*\d.*?),? schrieb (?P<author>.+):",
        ),
    )
)


class Part(NamedTuple):
    """Lines by one author. Outside a mail, there is none."""

    lines: list[str]
    author: str = ""
    time: str = ""
    is_quoted: bool = False


def parts(lines: Sequence[str]) -> Iterator[Part]:
    """All of `lines`, less the ">" of quotations. What a reply quotes comes before the reply."""
    thread: list[Part] = []
    for part, is_older in _as_written(lines):
        if not is_older:
            yield from reversed(thread)
            thread = []
        thread.append(part)
    yield from reversed(thread)


def _as_written(lines: Sequence[str]) -> Iterator[tuple[Part, bool]]:
    """Each part, and whether it is older than the one before it."""
    code = {number for fence in fences(lines) for number in fence}
    marks = [_MARKS.match(line)[0] for line in lines]  # type: ignore[index]
    bare = [" ".join(line[len(mark) :].split()) for line, mark in zip(lines, marks, strict=True)]
    part, is_older, is_reply, depth = Part([]), False, False, 0
    by_depth = {0: part}  # Who last wrote at each depth of quotation in this mail.
    for number, line in enumerate(lines):
        if number in code:
            part.lines.append(line)
            continue
        new = marks[number].count(">") if bare[number] or marks[number] else depth
        if new != depth:
            author, time, length = _attribution(part.lines) if new > depth else ("", "", 0)
            if new > depth and not author:  # It may be the first line that is quoted.
                author, time, _ = _attribution([bare[number]])
            if author or depth or by_depth[0].author:  # Else it is Markdown's quotation.
                opening = [*_pop(part.lines, length), ""]
                yield part, is_older
                is_older, depth = new > depth and bool(author or new not in by_depth), new
                if is_older:
                    by_depth[depth] = Part([], author, time, is_quoted=True)
                part = by_depth.get(depth, Part([], is_quoted=True))._replace(lines=opening)
        if (depth or not marks[number]) and (sender := _FROM.fullmatch(bare[number])):
            above, below = _fields(bare, number, -1), _fields(bare, number, 1)
            header = bare[number - above : number + below + 1]
            before = bare[max(number - above - 2, 0) : number - above]
            is_enclosed = any(map(_ENCLOSES.fullmatch, before)) or (
                is_reply and any(field.startswith(("Sent: ", "Gesendet: ")) for field in header)
            )  # Outlook quotes a mail by its header alone.
            after = "".join(bare[number + below + 1 : number + below + 3])
            if is_enclosed or _SALUTATION.match(after) or any(map(_ONLY_IN_MAIL.match, header)):
                opening = _pop(part.lines, above)
                yield part, is_older
                is_older, is_reply = is_enclosed or depth > 0, any(map(_REPLY.match, header))
                time = next((found[1] for found in map(_DATE.fullmatch, header) if found), "")
                part = Part(opening, sender[1], time, is_older)
                by_depth = {at: each for at, each in by_depth.items() if at < depth} | {depth: part}
        part.lines.append(line[len(marks[number]) :] if depth else line)
    yield part, is_older


def _pop(lines: list[str], count: int) -> list[str]:
    return [lines.pop() for _ in range(min(count, len(lines)))][::-1]


def _fields(lines: Sequence[str], start: int, step: int) -> int:
    """How many lines next to `start`, in one direction, are fields of a header."""
    numbers = range(start + step, start + step * _HEADER_LINES, step)
    near = (lines[number] for number in numbers if 0 <= number < len(lines))
    return len(list(itertools.takewhile(_FIELD.match, near)))


def _attribution(lines: Sequence[str]) -> tuple[str, str, int]:
    """The author and time of a closing "On 3 May, Ann wrote:", and how many lines that takes."""
    for length in range(1, min(len(lines), 3) + 1):  # It may be wrapped, or have a blank line.
        text = _ADDRESS.sub("", " ".join(" ".join(lines[-length:])[:300].split()))
        if found := next(filter(None, (form.fullmatch(text) for form in _WROTE)), None):
            return found["author"].strip('" '), found["time"], length
    return "", "", 0
