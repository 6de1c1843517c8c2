"""The articles of a file in SQuAD's layout (Rajpurkar et al., 2016 and 2018; CC BY-SA 4.0)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.formats.records import Record, read_record
from jaxmem.text.normalizing import normalize


class Answer(NamedTuple):
    """`start` is where the paragraph is said to have it, if the file says."""

    text: str
    start: int | None


class Question(NamedTuple):
    """With no `answers`, its paragraph does not answer it."""

    id: str | None
    text: str
    answers: tuple[Answer, ...]


class Paragraph(NamedTuple):
    text: str
    questions: tuple[Question, ...]


class Article(NamedTuple):
    title: str | None
    paragraphs: tuple[Paragraph, ...]


def read_squad(path: Path) -> Iterator[Article]:
    """The articles of a file, gzipped or not."""
    for article in read_record(path).children("data"):
        paragraphs = tuple(map(_paragraph, article.children("paragraphs")))
        yield Article(article.optional_text("title"), paragraphs)


def _paragraph(record: Record) -> Paragraph:
    questions = tuple(map(_question, record.children("qas")))
    return Paragraph(_filled(record, "context") if questions else record.text("context"), questions)


def _question(record: Record) -> Question:
    answers = () if record.fields.get("is_impossible") is True else record.children("answers")
    text = _filled(record, "question")
    return Question(record.optional_text("id"), text, tuple(map(_answer, answers)))


def _answer(record: Record) -> Answer:
    start = str(record.fields.get("answer_start")).strip().removesuffix(".0")
    return Answer(_filled(record, "text"), int(start) if re.fullmatch(r"\d{1,9}", start) else None)


def _filled(record: Record, key: str) -> str:
    if not normalize(text := record.text(key)):
        raise record.error(f"{key!r} is empty")
    return text
