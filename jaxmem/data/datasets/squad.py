"""SQuAD: one stream for each article, with each question placed at its answer."""

from pathlib import Path
from typing import NamedTuple

from jaxmem.data.datasets.dataset import Entry, Loaded, Notes
from jaxmem.data.datasets.download import Download
from jaxmem.data.datasets.passages import Cited, Passage, entry_of, fact_of
from jaxmem.data.formats.records import Record, read_record
from jaxmem.errors import InputError
from jaxmem.text.normalizing import normalize, span_in_one_line

CREDIT = "SQuAD, Rajpurkar et al. (2016, 2018), CC BY-SA 4.0"
_HOME = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
_SHA256 = {  # As TensorFlow Datasets records them.
    "dev-v1.1.json": "95aa6a52d5d6a735563366753ca50492a658031da74f301ac5238b03966972c9",
    "train-v1.1.json": "3527663986b8295af4f7fcdff1ba1ff3f72d07d61a20f487cb238a6ef92fd955",
}
_VALIDATION_EVERY = 20  # SQuAD's own test set is secret, so its dev set is the test split.


class Question(NamedTuple):
    """With no `answers`, its text does not answer it. `start` is where the first is said to be."""

    id: str | None
    text: str
    answers: list[str]
    start: int | None


def downloads(split: str = "test") -> list[Download]:
    name = f"{'dev' if split == 'test' else 'train'}-v1.1.json"
    return [Download(f"{_HOME}/{name}", name, _SHA256[name])]


def load(path: Path, chunk_words: int, notes: Notes, split: str | None = None) -> Loaded:
    """A file is taken whole. Of a folder, `split` chooses the file and its articles."""
    if path.is_dir():
        split = split or "test"
        path = _official_file(path, downloads(split)[0].target)
    elif split:
        raise InputError(f"a split is chosen from a folder, and {path} is a file")
    entries = [
        _entry(article, number, chunk_words, notes)
        for number, article in enumerate(read_record(path).children("data"), 1)
        if split in (None, "test") or (number % _VALIDATION_EVERY == 0) == (split == "validation")
    ]
    split = split or ("train" if path.name.startswith("train-v") else None)
    return Loaded([x for x in entries if x.categories], {"file": path.name, "split": split})


def parse_question(record: Record) -> Question:
    answers = [] if record.fields.get("is_impossible") is True else [*record.children("answers")]
    texts = [answer.filled("text") for answer in answers]
    start = answers[0].position("answer_start") if answers else None
    return Question(record.optional_text("id"), record.filled("question"), texts, start)


def _official_file(folder: Path, name: str) -> Path:
    for version in ("1.1", "2.0"):
        for gz in ("", ".gz"):
            if (file := folder / (name.replace("1.1", version) + gz)).is_file():
                return file
    raise FileNotFoundError(f"{folder} has no {name}")


def _entry(article: Record, number: int, chunk_words: int, notes: Notes) -> Entry:
    passages: list[Passage] = []
    cited: list[Cited] = []
    for paragraph in article.children("paragraphs"):
        questions = list(map(parse_question, paragraph.children("qas")))
        text = paragraph.filled("context") if questions else paragraph.text("context")
        for id_, question, answers, start in questions:
            span = None
            if start is not None and text.startswith(answers[0], start):
                span = span_in_one_line(text, start, start + len(answers[0]))
            notes["answers_not_at_their_start"] += bool(answers and not span)
            fact = fact_of(id_ or f"{number}/{len(cited) + 1}", question, answers)
            cited.append(Cited(fact, [len(passages)], span))
        passages.append(Passage(normalize(text)))
    name = article.optional_text("title") or f"article {number}"
    return entry_of(name, passages, cited, chunk_words)
