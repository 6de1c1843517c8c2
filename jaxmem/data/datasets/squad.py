"""SQuAD: one stream for each article, with each question placed at its answer."""

import collections
import functools
from pathlib import Path

from jaxmem.data.datasets.dataset import Contents, Entry
from jaxmem.data.datasets.extractive import fact_of
from jaxmem.data.datasets.passages import Cited, Passage, build_stream
from jaxmem.data.formats.squad_files import Article, Question, read_squad
from jaxmem.data.stream import Stream
from jaxmem.errors import InputError
from jaxmem.text.normalizing import normalize, span_in_one_line

_VALIDATION_EVERY = 20  # SQuAD's own test set is secret, so its dev set is the test split.


def load_squad(path: Path, chunk_words: int, split: str | None = None) -> Contents:
    """A file is taken whole. Of a folder, `split` chooses the file and its articles."""
    if path.is_dir():
        split = split or "test"
        path = _official_file(path, "dev" if split == "test" else "train")
    elif split:
        raise InputError(f"a split is chosen from a folder, and {path} is a file")
    articles = list(enumerate(read_squad(path), 1))
    if split in ("train", "validation"):
        held_out = split == "validation"
        articles = [each for each in articles if (each[0] % _VALIDATION_EVERY == 0) == held_out]
    notes: collections.Counter[str] = collections.Counter()
    entries = [_entry(article, number, chunk_words, notes) for number, article in articles]
    source = {"file": path.name, "split": split}
    return Contents([entry for entry in entries if entry.categories], notes, source)


def _official_file(folder: Path, part: str) -> Path:
    names = [f"{part}-v{version}.json{gz}" for version in ("1.1", "2.0") for gz in ("", ".gz")]
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(f"{folder} has no {names[0]}")


def _entry(
    article: Article, number: int, chunk_words: int, notes: collections.Counter[str]
) -> Entry:
    asked: dict[str, tuple[int, Question]] = {}
    for index, paragraph in enumerate(article.paragraphs):
        for question in paragraph.questions:
            if (id_ := question.id or f"{number}/{len(asked) + 1}") in asked:
                raise InputError(f"article {number} has the question {id_!r} more than once")
            asked[id_] = index, question
            is_lost = question.answers and not _span(paragraph.text, question)
            notes["answers_not_at_their_start"] += bool(is_lost)
    name = article.title or f"article {number}"
    return Entry(
        functools.partial(_stream, name, article, asked, chunk_words),
        {id_: "answerable" if q.answers else "unanswerable" for id_, (_, q) in asked.items()},
    )


def _stream(
    name: str, article: Article, asked: dict[str, tuple[int, Question]], chunk_words: int
) -> Stream:
    cited = []
    for id_, (index, question) in asked.items():
        fact = fact_of(id_, question.text, (each.text for each in question.answers))
        text = article.paragraphs[index].text
        span = _span(text, question)
        cited.append(Cited(fact, [index], span and span_in_one_line(text, *span)))
    passages = [Passage(normalize(paragraph.text)) for paragraph in article.paragraphs]
    return build_stream(name, passages, cited, chunk_words)


def _span(text: str, question: Question) -> tuple[int, int] | None:
    """Where the first answer is, if it is where the file says."""
    for answer, start in question.answers[:1]:
        if start is not None and text.startswith(answer, start):
            return start, start + len(answer)
    return None
