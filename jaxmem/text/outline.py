"""What a text's layout says of each sentence: who speaks, when, and under which heading."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from jaxmem.text import mail
from jaxmem.text.lines import fences, is_rule, paragraphs, unwrapped
from jaxmem.text.normalizing import normalize
from jaxmem.text.sentences import split_sentences
from jaxmem.text.tables import table_at
from jaxmem.text.words import content_words

LEVELS = 4
"""Headings run from level 1, a title, to this, the lead-in to a list or a table."""

_CLOCK = r"\d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?"
_DATE = r"\d{1,4}[-./]\d\d?[-./]\d{1,4}"
_STAMP = (
    rf"[(\[](?P<enclosed>(?=[^])]*\d)[^])]{{4,40}})[])]|(?P<bare>{_DATE},?(?: {_CLOCK})?|{_CLOCK})"
)
_NAME = r"[^\W\d_a-z][\w.'\u2019-]*(?: (?:(?:van|von|de|al) )?[^\W_a-z][\w.'\u2019-]*){0,2}"
_ROLE = r"(?: [(\[][^])]{1,30}[])])?"
# WhatsApp shows a stranger by their number, or by a tilde and any name that they chose.
_STRANGER = r"\+\d[\d ()\u2011-]{5,20}\d|(?:(?<=~)|(?<=~ ))[^\s\d:~][^:]{0,29}"
_SPEAKER = rf"{_NAME}(?: ?[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]+)?|[a-z@][\w./-]+|{_STRANGER}"
_TURN = re.compile(rf"(?:(?:{_STAMP})(?: -)? )?(?:~ ?)?(?P<speaker>{_SPEAKER}){_ROLE}: (?=\S)")
_FIELDS = frozenset(
    """to cc bcc from sent date time subject re fwd title status note notes owner due deadline
    location present attendees apologies absent agenda action actions decision summary description
    priority total price cost pros cons edit update ps warning error info example tip todo address
    phone email name version cause impact ingredients method rating verdict
    important reminder caution step option question answer result reason deadline budget goal
    """.split()  # noqa: SIM905
)
_CONVERSING = re.compile(
    r"^[^\W\d].*(?:[.!?](?: |$)|[\u3002\uff01\uff1f])|\b(?:i|my|me|we|our|you|your)\b", re.I
)
_HASHES = re.compile(r"(#{1,6}) ")
_ITEM = re.compile(r"(?:[-*+\u2022|]|\d{1,3}[.)]|\[[ xX]\]) ")
_STATES = re.compile(r"\b(?:is|are|was|were|has|have|will)\b|: |=")
_REFERS_BACK = re.compile(r"\b(?:he|she|they|it|his|her|its|their|this|these|that)\b", re.I)
_HEADING_WORDS = 10
_SNIPPET_CHARACTERS = 200


class Sentence(NamedTuple):
    """A sentence as it was written, with any "Name:" before it.

    Attributes:
        level: From 1 to `LEVELS` for a heading, else 0.
        opens_line: It is the first of a paragraph, a turn or an item.
        is_tied: It means something else in another place, as "Yes." or an item of a list does.
        is_quoted: A mail quotes it from another, so it is not by that mail's author.
    """

    text: str
    speaker: str = ""
    time: str = ""
    level: int = 0
    opens_line: bool = True
    is_tied: bool = False
    is_quoted: bool = False


class _Block(NamedTuple):
    text: str
    opens_paragraph: bool = True
    level: int | None = None  # Given for code and a table's lines, which are taken whole.


def outline(text: str) -> Iterator[Sentence]:
    """The sentences of `text`. Only whitespace, ruled lines and a mail's ">" are left out.

    A few lines of fenced code are one, as they stand. A table's row is one, and names its columns.
    What a reply quotes comes before the reply.
    """
    parts, above = mail.parts(normalize(text).splitlines()), ""
    blocks = ((block, part) for part in parts for block in _blocks(part.lines))
    ended = itertools.chain(blocks, [(_Block(""), mail.Part([]))])
    for ((block, opens_paragraph, level), part), (below, _) in itertools.pairwise(ended):
        speaker, time, is_quoted = part.author, part.time, part.is_quoted
        if level is not None:
            yield Sentence(block, speaker, time, level, is_tied=True, is_quoted=is_quoted)
        elif is_rule(block):
            continue
        else:
            turn = _turn(block)
            speaker, time = turn or (("", "") if _TURN.match(block) else (speaker, time))
            sentences = [block] if _HASHES.match(block) else split_sentences(block)
            level = (
                0 if turn or sentences[1:] else _level(block, above, below.text, opens_paragraph)
            )
            is_record = bool(level or _ITEM.match(block) or (_TURN.match(block) and not turn))
            for number, sentence in enumerate(sentences):
                is_tied = is_record or leans_back(sentence)
                yield Sentence(sentence, speaker, time, level, number == 0, is_tied, is_quoted)
        above = block


def in_context(sentences: Iterable[Sentence]) -> Iterator[tuple[Sentence, str | None]]:
    """Each sentence, with what its meaning hangs on: its headings, and neighbours tied to it.

    That is None for a bare reply that opens a text, since what it answers is not there.
    """
    above: list[Sentence] = []
    before = None
    for sentence, after in itertools.pairwise(itertools.chain(sentences, [Sentence("")])):
        above = [each for each in above if not 0 < sentence.level <= each.level]
        tied = [before] if before and sentence.is_tied else []
        tied += [after] if sentence.level or after.is_tied else []
        is_reply = not before and not after.text and len(_said(sentence.text).split()) < 2
        yield sentence, None if is_reply else repr([each.text for each in (*above, *tied)])
        above, before = above + [sentence] * bool(sentence.level), sentence


def leans_back(sentence: str) -> bool:
    """Whether a reader needs the sentence before this one."""
    text = _said(sentence)
    return bool(_REFERS_BACK.search(" ".join(text.split()[:4]))) or len(content_words(text)) < 3


def is_code(sentence: str) -> bool:
    """Only code keeps its line breaks."""
    return "\n" in sentence


def names_speaker(sentence: str, speaker: str) -> bool:
    """Whether `sentence` opens with "speaker:" already."""
    return bool((found := _TURN.match(sentence)) and found["speaker"] == speaker)


def without_time(sentence: str, time: str) -> str:
    """`sentence` from its speaker on, if it is a turn that opens with that time."""
    if (found := _TURN.match(sentence)) and time and time in sentence[: found.start("speaker")]:
        return sentence[found.start("speaker") :]
    return sentence


def spoken(sentence: str) -> str:
    """`sentence` less any "(time) Speaker:". A field such as "Budget: 500" keeps its name."""
    return _said(sentence) if _turn(sentence) else sentence


def _said(sentence: str) -> str:
    return sentence[found.end() :] if (found := _TURN.match(sentence)) else sentence


def _blocks(lines: Sequence[str]) -> Iterator[_Block]:
    fence_ends = {fence.start: fence.stop for fence in fences(lines)}
    done = number = 0
    while number < len(lines):
        if end := fence_ends.get(number):
            found = [_Block(code, level=0) for code in _snippets(lines[number:end])]
        elif table := table_at(lines, number):
            end, found = table.end, [_Block(row, level=0) for row in table.sentences()]
            if any(table.header):
                found.insert(0, _Block(" ".join(lines[number].split()), level=LEVELS))
        else:
            number += 1
            continue
        yield from _prose(lines[done:number])
        yield from found
        done = number = end
    yield from _prose(lines[done:])


def _snippets(lines: Sequence[str]) -> Iterator[str]:
    """A block of code, in as few runs of whole lines as fit an episode each."""
    run: list[str] = []
    for line in map(str.rstrip, lines):
        if any(run) and sum(map(len, run)) + len(run) + len(line) > _SNIPPET_CHARACTERS:
            yield "\n".join(run).strip("\n")
            run = []
        run += [line] if line or (run and run[-1]) else []
    yield "\n".join(run).strip("\n")


def _prose(lines: Iterable[str]) -> Iterator[_Block]:
    """Unwrapped lines. No turn runs on from the line above."""
    for paragraph in paragraphs(lines):
        starts = [
            number
            for number, line in enumerate(paragraph)
            if number == 0 or _stands_alone(paragraph[number - 1]) or _opens_block(line)
        ]
        runs = (paragraph[a:b] for a, b in itertools.pairwise([*starts, len(paragraph)]))
        blocks = (block for run in runs for block in unwrapped(run))
        yield from (_Block(block, number == 0) for number, block in enumerate(blocks))


def _stands_alone(line: str) -> bool:
    return bool(_HASHES.match(line) or is_rule(line) or line.startswith("Subject: "))


def _opens_block(line: str) -> bool:
    return _stands_alone(line) or (not line[0].islower() and bool(_TURN.match(line)))


def _turn(block: str) -> tuple[str, str] | None:
    """The speaker and time of "Name: words", unless that is a field such as "Budget: 500"."""
    if not (found := _TURN.match(block)) or found["speaker"].split()[0].lower() in _FIELDS:
        return None
    time, text = found["enclosed"] or found["bare"] or "", block[found.end() :]
    is_speech = time or _CONVERSING.search(text) or len(text.split()) > 5
    return (found["speaker"], time.rstrip(",")) if is_speech else None


def _level(block: str, above: str, below: str, opens_paragraph: bool) -> int:
    if found := _HASHES.match(block):
        return min(len(found[1]), LEVELS - 1)
    if block.startswith("Subject: "):
        return 1
    if block.startswith("|"):
        return 0 if above.startswith("|") and not opens_paragraph else LEVELS
    if below and block.endswith(":"):
        return LEVELS
    is_bare = block[-1] not in '.!?,;"\u201d' and not (_ITEM.match(block) or _STATES.search(block))
    if below and opens_paragraph and is_bare and len(block.split()) <= _HEADING_WORDS:
        return 2 if above else 1
    return 0
