"""A stream as the episodic memory would store it, with each question tied to its episodes."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxmem.data import Evidence, Fact, Stream
from jaxmem.memory.episodic.extractor import VERDICTS
from jaxmem.memory.episodic.writing import Entry, entries, linked
from jaxmem.text.normalizing import normalize, one_line
from jaxmem.text.tokens import Tokenizer
from jaxmem.text.words import UNKNOWN, content_words, quotation, stem

_CLOSE_ENOUGH = 0.75  # The F1 at which a span stands in for an answer that was reworded.
_LATER_MENTIONS = 5


class Question(NamedTuple):
    """Episodes are numbered as the stream's entries are.

    Attributes:
        verdict: One of `VERDICTS`, or empty if the answer is copied.
        spans: Each part of a copied answer, with its episode.
        evidence: All the episodes that bear on it. The one that decides it comes last.
    """

    text: str
    verdict: str
    spans: tuple[tuple[int, str], ...]
    evidence: tuple[int, ...]
    kind: str


class Annotated(NamedTuple):
    entries: list[Entry]
    questions: list[Question]
    unquoted: int  # Facts left out, since no one sentence has their answer.


def annotated(stream: Stream, tokenizer: Tokenizer, first_mentions: bool = False) -> Annotated:
    """Questions are asked at the stream's end, so of a fact that changes, the last value counts.

    Args:
        first_mentions: Evidence is only an answer's first mention, and a later one may be meant.
    """
    stored: list[Entry] = []
    chunks, firsts, starts = list(stream.chunks), [], []
    for chunk in chunks:
        own = list(entries(tokenizer, chunk.text))
        firsts.append(len(stored))
        starts.append(list(_starts([entry.tokens.text for entry in own], chunk.text)))
        stored += own
    firsts.append(len(stored))

    def holder(span: Evidence) -> int:
        at = len(_squeezed(chunks[span.chunk].text[: span.start]))
        before = ((start, n) for n, start in enumerate(starts[span.chunk]) if start <= at)
        return min(firsts[span.chunk] + max(before, default=(0, 0))[1], firsts[span.chunk + 1] - 1)

    versions = collections.defaultdict(list)
    for number, chunk in enumerate(chunks):
        for fact in chunk.facts:
            versions[fact.id or fact.question].append((number, fact))
    questions = []
    for *older, (number, fact) in versions.values():
        if not (fact.asked and stored and one_line(fact.question)):
            continue
        held = [holder(span) for span in fact.evidence]
        earlier = [holder(each.evidence[-1]) for _, each in older if each.evidence]
        verdict, spans = fact.answer.lower().rstrip("."), []
        if verdict in VERDICTS:
            held = held or [firsts[number + 1] - 1] * (verdict != UNKNOWN)
        elif fact.kind == "several":
            values = (chunks[at].text[start:end] for at, start, end in fact.evidence)
            spans = list(zip(held, map(one_line, values), strict=True))
        elif held:
            reach = range(held[-1], min(held[-1] + _LATER_MENTIONS, len(stored)))
            spans = _mention(fact, stored, reach if first_mentions else held[-1:])
            spans = spans or _mention(fact, stored, held)
            held = held[:-1] if first_mentions else held
        else:
            spans = _paraphrase(fact, stored, range(firsts[max(number - 1, 0)], firsts[number + 1]))
        evidence = reversed(dict.fromkeys(reversed([*earlier, *held, *(at for at, _ in spans)])))
        verdict = verdict if verdict in VERDICTS else ""
        questions.append(Question(fact.question, verdict, tuple(spans), tuple(evidence), fact.kind))
    usable = [question for question in questions if question.verdict or question.spans]
    return Annotated(stored, usable, len(questions) - len(usable))


def stretch(whole: Annotated, kept: range) -> Annotated:
    """Those entries, with the questions that they answer."""
    questions = [
        question._replace(
            spans=tuple((at - kept.start, text) for at, text in question.spans),
            evidence=tuple(at - kept.start for at in question.evidence),
        )
        for question in whole.questions
        if question.evidence and all(at in kept for at in question.evidence)
    ]
    return Annotated(list(linked(whole.entries[kept.start : kept.stop])), questions, 0)


def _starts(sentences: Sequence[str], text: str) -> Iterator[int]:
    """Where each is in `_squeezed(text)`. A mail's quotation comes early, and a row has names."""
    whole, end = _squeezed(text), 0
    for sentence in sentences:
        cells = [cell.partition(": ")[2] or cell for cell in sentence.split("; ")]
        found = []
        for part in map(_squeezed, [sentence] if _squeezed(sentence) in whole else cells):
            found.append(at if (at := whole.find(part, end)) >= 0 else whole.find(part))
            end = found[-1] + len(part)
        yield found[0]


def _squeezed(text: str) -> str:
    """Sentences lose whitespace and the marks of quotation, so positions count neither."""
    return "".join(normalize(text).replace(">", "").split())


@functools.lru_cache(maxsize=2**12)
def _stems(text: str) -> frozenset[str]:
    return frozenset(stem(word.text) for word in content_words(text))


def _mention(fact: Fact, stored: Sequence[Entry], among: Sequence[int]) -> list[tuple[int, str]]:
    """Of the episodes that have the answer, the one that shares most with the question."""
    answer = one_line(fact.answer).rstrip(".,;") or fact.answer
    texts = {at: " ".join([stored[at].tokens.text, *stored[at].labels]) for at in among}
    having = [at for at, text in texts.items() if answer.lower() in text.lower()]
    if len(having) > 1:  # Compiling a pattern for every answer would double the time.
        having = [at for at in having if quotation(answer).search(texts[at])]
        having.sort(key=lambda at: -len(_stems(fact.question) & _stems(stored[at].tokens.text)))
    return [(at, answer) for at in having[:1]]


def _paraphrase(fact: Fact, stored: Sequence[Entry], among: range) -> list[tuple[int, str]]:
    """The span that is closest to an answer in other words, if one is close enough."""
    wanted, best, found = _stems(fact.answer), _CLOSE_ENOUGH, []
    for at in among:
        if 2 * len(wanted & _stems(text := stored[at].tokens.text)) <= len(wanted):
            continue
        words = content_words(text)
        hits = [i for i, word in enumerate(words) if stem(word.text) in wanted]
        for first, last in ((a, b) for a in hits for b in hits if a <= b):
            shared = {stem(word.text) for word in words[first : last + 1]} & wanted
            if (score := 2 * len(shared) / (len(wanted) + last - first + 1)) > best:
                best, found = score, [(at, text[words[first].start : words[last].end])]
    return found
