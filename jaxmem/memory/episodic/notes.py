"""What a state has to say to a message in a chat, as text for the chat model."""

import functools
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

from jaxmem.memory.episodic import pages, recall, writing
from jaxmem.memory.episodic.answering import Answer, Answerer
from jaxmem.memory.episodic.contents import Contents
from jaxmem.memory.episodic.slots import EpisodicState
from jaxmem.memory.episodic.speakers import USER
from jaxmem.memory.episodic.terms import word_hash
from jaxmem.text.sentences import split_sentences
from jaxmem.text.words import content_words

_ROOM = 160  # Tokens. A small model is misled by more.
# The share of a message's terms that an episode covers if it bears on it, and if it is about it.
_RELEVANT, _ABOUT = 0.1, 0.5
_QUESTION_TOKENS, _SURE_ENOUGH = 56, 0.5
_ASKING = re.compile(r"\s*(?:what|where|when|who|whose|which|why|how)\b", re.IGNORECASE)
_QUESTION_MARK, _FULL_STOP = re.compile(r"[?\uff1f]\W*$"), re.compile(r"[.!:]\W*$")
_GOES_ON = re.compile(r"\W*(?:and|but|so|also|(?:what|how) (?:about|else))\b", re.IGNORECASE)
_REFERS_BACK = re.compile(
    r"\b(?:he|she|they|it|him|her|them|his|its|their|this|that|these|those)\b|\bthere\W*$",
    re.IGNORECASE,
)
_FEW_TERMS, _FURTHEST_BACK = 4, 2


class NoteTaker:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer, self._tokenizer = answerer, answerer.backbone.tokenizer

    def notes(self, state: EpisodicState, turns: Sequence[str]) -> str:
        """What bears on the last of the user's `turns`, or "" if nothing does."""
        contents, message = Contents(state, self._tokenizer), turns[-1]
        if not (query := _query(turns)):
            return ""
        is_echo, is_question = self._echoes(contents, message), self._questions(contents)
        index, is_statement = self._answerer.index, ~(is_echo | is_question)
        # Questions match each other best. Left in, they would take every candidate's place.
        recalled = recall.recall(index, contents, query, is_statement)
        coverage, given, telling = recalled.found.coverage, [], []
        if (is_question & ~is_echo).any():
            found = self._search(contents, query, ~is_echo)
            if telling := _telling_question(contents, found, is_question, query):
                coverage = found.coverage
        # A question may be answered in other words, but small talk needs no notes.
        if coverage < _RELEVANT and not any(map(_is_question, split_sentences(message))):
            return ""
        if turns[:-1] and _leans_back(message):  # The subject may yet be new.
            found = self._search(contents, message, is_statement)
            given = [int(found.best[0])] if found.coverage >= _ABOUT else []
        elif answer := self._answer(contents, message, is_statement):
            # Alone, since a small model would as soon repeat an old value or somebody else's.
            cited = {each.id for each in answer.episodes}
            given = [place for place in contents.places if contents.slots.id[place] in cited]
            context = (x for place in given for x in recall.companions(contents, place, True))
            return pages.render(contents, contents.in_order({*given, *context}))[0]
        places = recall.chosen(contents, recalled, _ROOM, [x for x in given if x >= 0])
        return pages.render(contents, contents.in_order({*places, *telling}))[0]

    def _answer(
        self, contents: Contents, message: str, allowed: Bool[np.ndarray, " N"]
    ) -> Answer | None:
        """The memory's own reply, if it is sure enough: it reads better than a small chat model."""
        asked = [sentence for sentence in split_sentences(message) if _is_question(sentence)]
        if len(asked) != 1 or self._tokenizer.count(asked[0]) > _QUESTION_TOKENS:
            return None
        answer = self._answerer.answer(contents, asked[0], _QUESTION_TOKENS, allowed)
        return answer if answer.episodes and answer.confidence >= _SURE_ENOUGH else None

    def _search(
        self, contents: Contents, text: str, allowed: Bool[np.ndarray, " N"]
    ) -> recall.Found:
        index, scope = self._answerer.index, recall.scope_of(contents, text, allowed)
        return recall.search(index, contents, index.query(text), scope)

    def _echoes(self, contents: Contents, message: str) -> Bool[np.ndarray, " N"]:
        """The slots of `message` itself, if it is what was written last."""
        said = [entry.tokens.text for entry in writing.entries(self._tokenizer, message)]
        last = contents.places[-len(said) :] if said else []
        is_written = [contents.text(place) for place in last] == said
        return np.isin(contents.slots.episode, contents.slots.serial[last] if is_written else [])

    def _questions(self, contents: Contents) -> Bool[np.ndarray, " N"]:
        """The slots of the user's questions: `_is_question`, without decoding each episode."""
        held, names = contents.slots, contents.names
        if USER not in names:
            return np.zeros(len(held.serial), bool)
        asks, marks, stops = self._token_kinds
        rows = np.flatnonzero(held.labels[:, 0] == names.index(USER))
        rows = rows[held.episode[rows] != np.append(held.episode, 0)[rows + 1]]
        first, last = (
            held.tokens[rows - held.part[rows], 0],
            held.tokens[rows, held.length[rows] - 1],
        )
        asked = rows[marks[last] | (asks[first] & ~stops[last])]
        return np.isin(held.episode, held.episode[asked])

    @functools.cached_property
    def _token_kinds(self) -> Bool[np.ndarray, "3 V"]:
        tests = (_ASKING.match, _QUESTION_MARK.search, _FULL_STOP.search)
        spelled = [self._tokenizer.decode([i]) for i in range(self._tokenizer.size)]
        return np.array([[bool(test(token)) for token in spelled] for test in tests])


def _is_question(sentence: str) -> bool:
    is_unmarked = _ASKING.match(sentence) and not _FULL_STOP.search(sentence)
    return bool(is_unmarked or _QUESTION_MARK.search(sentence))


def _leans_back(message: str) -> bool:
    """Stricter than for a stored sentence: "Where does Ann live?" is short, yet stands alone."""
    is_vague = _REFERS_BACK.search(message) and len(content_words(message)) <= _FEW_TERMS
    is_bare = len(message.split()) <= 2 and _is_question(message)
    return bool(is_vague or is_bare or _GOES_ON.match(message))


def _query(turns: Sequence[str]) -> str:
    """A query keeps only its first terms, so questions go first, and earlier turns last."""
    sentences: list[str] = []
    for turn in reversed(turns[-1 - _FURTHEST_BACK :]):
        sentences += sorted(split_sentences(turn), key=_is_question, reverse=True)
        if not _leans_back(turn):
            break
    return " ".join(sentences)


def _telling_question(
    contents: Contents, found: recall.Found, is_question: Bool[np.ndarray, " N"], query: str
) -> list[int]:
    """One that beats every statement and adds to the query, as "Can my dog Rex eat figs?" may."""
    for place in np.asarray(found.best).tolist():
        if place < 0 or not is_question[place]:
            break
        if len(_terms(contents.text(place)) - _terms(query)) > 1:
            return [place]
    return []


def _terms(text: str) -> set[int]:
    return {word_hash(word.text) for word in content_words(text)}
