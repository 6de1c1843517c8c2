"""The articles of a file in SQuAD's layout (Rajpurkar et al., 2016 and 2018; CC BY-SA 4.0)."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxmem.data.formats.records import Record, read_record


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
    questions = tuple(map(parse_question, record.children("qas")))
    return Paragraph(record.filled("context") if questions else record.text("context"), questions)


def parse_question(record: Record) -> Question:
    answers = () if record.fields.get("is_impossible") is True else record.children("answers")
    text = record.filled("question")
    return Question(record.optional_text("id"), text, tuple(map(_answer, answers)))


def _answer(record: Record) -> Answer:
    return Answer(record.filled("text"), record.position("answer_start"))
