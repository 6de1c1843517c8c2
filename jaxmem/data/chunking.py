"""Cutting text into sentences, and packing those into chunks of a given number of tokens."""

import re
from collections.abc import Callable, Iterable, Iterator

from jaxmem.errors import InputError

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
_REFERS_BACK = re.compile(r"(?:He|She|They|His|Her|Its|Their|It(?! (?:is|was) .* (?:who|that) )) ")
_LIST_MARK = re.compile(r"(?:[-*\u2022#]+|\d{1,3}[.)]) ")
_DANGLING = re.compile(r"(?:,|\b(?:the|an?|of|to|in|on|at|by|for|with|from|and|or|is|was))$")
_MIN_WRAP_WIDTH = 50
_CHARS_A_TOKEN_AT_MOST = 32  # Only bounds how much is counted at once; any text is still handled.


def split_sentences(text: str) -> list[str]:
    """The sentences of a text, with whitespace collapsed. A line of a list counts as one."""
    return [sentence.strip() for sentence in _sentences(text)]


def split_text(text: str, count_tokens: Callable[[str], int], target: int, limit: int) -> list[str]:
    """Chunks of whole sentences, of about `target` tokens and never more than `limit`.

    A sentence that opens with a pronoun stays with the one before, up to `limit`. Only a sentence
    over `limit` is cut: after a clause if possible, else between words, else between characters.
    Nothing but whitespace is lost.
    """
    if not 1 <= target <= limit:
        raise InputError(f"chunk sizes need 1 <= target <= limit, got {target} and {limit}")
    pieces = (
        piece for sentence in _sentences(text) for piece in _cut(sentence, count_tokens, limit)
    )
    return [
        chunk.strip()
        for packed in _pack(pieces, target, limit)
        # Token counts are not additive, so the sum that guided the packing proves nothing.
        for chunk, _ in _cut(packed, count_tokens, limit)
    ]


def _pack(pieces: Iterable[tuple[str, int]], target: int, limit: int) -> Iterator[str]:
    chunk, total = "", 0
    for piece, tokens in pieces:
        room = limit if _REFERS_BACK.match(piece) else target
        # Joined with a space, lines that lack a full stop would read as one sentence.
        if chunk and (total + tokens > room or chunk.rstrip()[-1].isalnum()):
            yield chunk
            chunk, total = "", 0
        chunk, total = chunk + piece, total + tokens
    if chunk:
        yield chunk


def _cut(text: str, count_tokens: Callable[[str], int], limit: int) -> Iterator[tuple[str, int]]:
    """Pieces of at most `limit` tokens, with their counts."""
    start = 0
    while start < len(text):
        piece = text[start : start + limit * _CHARS_A_TOKEN_AT_MOST]
        if start + len(piece) < len(text):
            piece = _to_last_break(piece)
        while (tokens := count_tokens(piece.strip())) > limit:
            if len(piece.strip()) == 1:
                raise InputError(f"{piece.strip()!r} alone is over the limit of {limit} tokens")
            piece = _to_last_break(piece[: max(1, len(piece) * limit // tokens)])
        if piece.strip():
            yield piece, tokens
        start += len(piece)


def _to_last_break(text: str) -> str:
    for marks, earliest in (
        ((". ", "; ", ": ", ", ", "\uff0c", "\u3001", "\uff1b"), len(text) // 2),
        ((" ",), 1),
    ):
        ends = [at + len(mark) for mark in marks if (at := text.rfind(mark, earliest)) >= 0]
        if ends:
            return text[: max(ends)]
    return text


def _sentences(text: str) -> Iterator[str]:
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
