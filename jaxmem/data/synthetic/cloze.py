"""Questions made by blanking a name or a number in a sentence of real prose."""

import random
import re
from typing import NamedTuple

from jaxmem.data.synthetic.lexicon import Lexicon, entries, language_file, pick

BLANK = "___"

_MIN_WORDS, _MAX_WORDS = 6, 45
_WINDOW_WORDS = 12
_CAPITALISED = r"(?:(?:Mrs?|Dr|St)\. )?[A-ZÀ-Þ][^\W\d_]+(?:-[^\W\d_]+)*"
_NAME = re.compile(rf"(?<![\w-]){_CAPITALISED}(?: {_CAPITALISED})*")
_NUMBER = re.compile(r"(?<![\w.,])\d+(?:[.,:]\d+)*(?!\w)")
_CONTENT = re.compile(r"(?<![\w'\u2019-])[a-z]{4,}(?![\w'\u2019-])")
_MID_SENTENCE = re.compile(r"[\w,;] ")


class Cloze(NamedTuple):
    """The answer is `sentence[start:end]`."""

    sentence: str
    question: str
    start: int
    end: int


class ClozeMaker:
    """In the train split it also blanks ordinary words, and swaps names for generated ones."""

    def __init__(self, rng: random.Random, lexicon: Lexicon) -> None:
        self._rng = rng
        self._lexicon = lexicon
        self._training = lexicon.split == "train"
        self._function_words = frozenset(entries(language_file("words")["function_word"]))

    def __call__(self, sentence: str) -> Cloze | None:
        """A question on the sentence, if it has something to blank."""
        if not _MIN_WORDS <= sentence.count(" ") + 1 <= _MAX_WORDS or BLANK in sentence:
            return None
        spans = _only_once(sentence, self._names(sentence) + _spans(_NUMBER, sentence))
        if not spans and not (self._training and self._rng.random() < 0.1):
            return None
        if not spans or (self._training and self._rng.random() < 0.12):
            spans = _only_once(sentence, self._content_words(sentence))
        if not spans:
            return None
        start, end = pick(self._rng, spans)
        before, answer, after = sentence[:start], sentence[start:end], sentence[end:]
        if self._training and not answer.islower() and self._rng.random() < 0.5:
            numeric = answer[0].isdigit() or self._rng.random() < 0.1
            swapped = self._lexicon.draw(self._rng, "[<number>|<year>]" if numeric else "<name>")
            answer = answer if swapped in sentence else swapped
        left, right = before, after
        if self._rng.random() < 0.5:
            left = " ".join(before.split(" ")[-_WINDOW_WORDS - 1 :])
            right = " ".join(after.split(" ")[: _WINDOW_WORDS + 1])
        return Cloze(before + answer + after, left + BLANK + right, start, start + len(answer))

    def _names(self, sentence: str) -> list[tuple[int, int]]:
        # At the start of a sentence or a quotation, a capital letter does not mark a name.
        return [
            (start, end)
            for start, end in _spans(_NAME, sentence)
            if start >= 2
            and _MID_SENTENCE.match(sentence, start - 2)
            and not sentence[start:end].isupper()
            and sentence[start:end].lower() not in self._function_words
        ]

    def _content_words(self, sentence: str) -> list[tuple[int, int]]:
        words = [
            (start, end)
            for start, end in _spans(_CONTENT, sentence)
            if sentence[start:end] not in self._function_words
        ]
        end_of = dict(words)
        return words + [(start, end_of[end + 1]) for start, end in words if end + 1 in end_of]


def _spans(pattern: re.Pattern[str], text: str) -> list[tuple[int, int]]:
    return [match.span() for match in pattern.finditer(text)]


def _only_once(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(start, end) for start, end in spans if text.count(text[start:end]) == 1]
