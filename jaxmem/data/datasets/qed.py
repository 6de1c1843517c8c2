"""QED: forty paragraphs to a stream, each after its title, with a search query for each."""

from collections.abc import Sequence
from pathlib import Path

from jaxmem.data.datasets.dataset import Entry, Loaded, Notes
from jaxmem.data.datasets.download import Download, locate
from jaxmem.data.datasets.passages import Cited, Passage, entry_of, fact_of
from jaxmem.data.formats.records import Record, read_record_lines
from jaxmem.text.normalizing import normalize, span_in_one_line

CREDIT = "QED, Lamm et al. (2020), on Natural Questions, Kwiatkowski et al. (2019), CC BY-SA 3.0"
_COMMIT = "2492920337122918bbfc7d12c1268b9af796c6cf"
_FILE = Download(
    f"https://github.com/google-research-datasets/QED/raw/{_COMMIT}/qed-dev.jsonlines",
    "qed-dev.jsonlines",
    "2ea322b71a333023380c3954083b81af2d5670c8ac47ddec58c843233895c429",
)
_PARAGRAPHS = 40


def downloads() -> list[Download]:
    return [_FILE]


def load(path: Path, chunk_words: int, notes: Notes) -> Loaded:
    examples = list(read_record_lines(path := locate(path, _FILE.target)))
    entries = [
        _entry(examples[start : start + _PARAGRAPHS], start + 1, chunk_words, notes)
        for start in range(0, len(examples), _PARAGRAPHS)
    ]
    return Loaded(entries, {"file": path.name})


def _entry(examples: Sequence[Record], first: int, chunk_words: int, notes: Notes) -> Entry:
    passages: list[Passage] = []
    questions = []
    for number, example in enumerate(examples, first):
        paragraph = example.filled("paragraph_text")
        passages += (Passage(normalize(text)) for text in (example.text("title_text"), paragraph))
        # Each annotator marked one or more spans. Only a single one can be the evidence.
        answers = sorted(filter(None, example.lists("original_nq_answers")), key=len)
        if not answers:
            raise example.error("'original_nq_answers' is empty")
        references = [", ".join(part.filled("string") for part in parts) for parts in answers]
        id_ = example.optional_text("example_id") or str(number)
        start, span = answers[0][0].position("start"), None
        if len(answers[0]) > 1:
            notes["answers_in_several_spans"] += 1
        elif start is not None and paragraph.startswith(references[0], start):
            span = span_in_one_line(paragraph, start, start + len(references[0]))
        else:
            notes["answers_not_at_their_start"] += 1
        fact = fact_of(id_, example.filled("question_text"), references)
        questions.append(Cited(fact, [len(passages) - 1], span))
    name = f"paragraphs {first} to {first + len(examples) - 1}"
    return entry_of(name, passages, questions, chunk_words)
