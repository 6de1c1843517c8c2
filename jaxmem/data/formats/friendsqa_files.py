"""The scenes of a FriendsQA file (Yang and Choi, 2019; Apache-2.0)."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.formats.records import Record, read_record
from jaxmem.text.normalizing import normalize


class Turn(NamedTuple):
    """A stage direction has no `speakers`."""

    speakers: tuple[str, ...]
    text: str


class Answer(NamedTuple):
    """Words of the turn with index `turn`, from `first_word` on; or else who speaks that turn."""

    text: str
    turn: int
    first_word: int | None
    is_speaker: bool


class Question(NamedTuple):
    id: str
    text: str
    answers: tuple[Answer, ...]


class Scene(NamedTuple):
    title: str
    turns: tuple[Turn, ...]
    questions: tuple[Question, ...]


def read_friendsqa(path: Path) -> Iterator[Scene]:
    """The scenes of a file, gzipped or not. Their text has a space around every token."""
    for item in read_record(path).children("data"):
        for record in item.children("paragraphs"):
            yield _scene(item.text("title"), record)


def _scene(title: str, record: Record) -> Scene:
    # The published files have a colon in this key.
    key = "utterances" if "utterances" in record.fields else "utterances:"
    utterances = list(record.children(key))
    turns = tuple(map(_turn, utterances))
    if not any(normalize(turn.text) for turn in turns):
        raise record.error(f"{key!r} has no text")
    uids = [each.position("uid") for each in utterances]
    return Scene(title, turns, tuple(_question(each, uids) for each in record.children("qas")))


def _turn(record: Record) -> Turn:
    names = (name for name in record.texts("speakers") if name != "#NOTE#")
    speakers = tuple("All" if name == "#ALL#" else name for name in names)
    return Turn(speakers, record.text("utterance"))


def _question(record: Record, uids: list[int | None]) -> Question:
    if not (answers := tuple(_answer(each, uids) for each in record.children("answers"))):
        raise record.error("'answers' is empty")
    return Question(record.filled("id"), record.filled("question"), answers)


def _answer(record: Record, uids: list[int | None]) -> Answer:
    if (uid := record.position("utterance_id")) is None or uid not in uids:
        raise record.error(f"no utterance has the uid {record.text('utterance_id')!r:.60}")
    is_speaker = record.fields.get("is_speaker") is True
    text, first_word = record.filled("answer_text"), record.position("inner_start")
    return Answer(text, uids.index(uid), first_word, is_speaker)
