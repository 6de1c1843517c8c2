"""The published files, against the counts that their makers give."""

import collections
import csv

import pytest

from jaxmem.data import open_dataset, read_prose
from jaxmem.data.datasets.babi import read_babi
from jaxmem.evaluate.qa.metrics import babilong_correct
from tests.datasets.files import asked

pytestmark = pytest.mark.real


def sizes(dataset):
    return collections.Counter(dataset.categories.values())


def test_every_babi_file(real_data):
    files = list((real_data / "babi").rglob("qa*.txt"))
    assert len(files) >= 14
    for file in files:
        large = file.parent.name == "en-10k" and file.stem.endswith("train")
        assert len(list(read_babi(file))) == (10_000 if large else 1000)


def test_babi_test_items(real_data):
    seen, longest = collections.Counter(), 0
    for stream in open_dataset("babi", real_data / "babi"):
        [(fact, _, spans)] = asked(stream)
        same = [f for chunk in stream.chunks for f in chunk.facts if f.question == fact.question]
        assert (spans[-1], same[-1]) == (fact.answer, fact)  # No movement replaces it.
        assert len(spans) == {"qa2": 2, "qa3": 3}.get(fact.kind, 1)
        seen[fact.kind] += "seen_in_training" in fact.tags
        longest = max(longest, sum(chunk.text.count(".") for chunk in stream.chunks))
    assert (seen["qa1"], seen["qa4"], longest) == (16, 741, 228)


def test_books(real_data):
    books = {"train": "pride-and-prejudice", "validation": "the-time-machine"}
    for split, book in {**books, "test": "treasure-island"}.items():
        options = {"tasks": ["qa3"], "lengths": ["4k"], "books": real_data / "books"}
        dataset = open_dataset("babi", real_data / "babi", split=split, **options)
        assert dataset.source["books"] == [f"{book}.txt"]
    assert not [line for line in read_prose(real_data / "books") if "Gutenberg" in line]


def test_babilong_rows(real_data):
    dataset = open_dataset("babilong", real_data / "babilong")
    assert sizes(dataset) == {f"qa{number} at 8k": 5 for number in range(1, 6)}
    assert all(len(asked(stream)) == 1 for stream in dataset)


@pytest.mark.parametrize(("task", "right"), list(enumerate([528, 321, 137, 511, 636], 1)))
def test_the_babilong_scorer(real_data, task, right):
    [path] = (real_data / "babilong/predictions/SmolLM2-360M").glob(f"qa{task}_0k_*.csv")
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == (1000 if task == 1 else 999)
    scores = (babilong_correct(r["output"], r["target"], r["question"], f"qa{task}") for r in rows)
    assert sum(scores) == right


@pytest.mark.parametrize(
    ("split", "stories", "questions"),
    [("train", 232, 8548), ("validation", 23, 1025), ("test", 23, 1007)],
)
def test_fairytaleqa(real_data, split, stories, questions):
    dataset = open_dataset("fairytaleqa", real_data / "fairytaleqa", split=split)
    facts = [fact for stream in dataset for fact, *_ in asked(stream)]
    assert (len(dataset), len(facts), len(sizes(dataset))) == (stories, questions, 7)
    assert split == "train" or all(fact.other_answers for fact in facts)


def test_locomo(real_data):
    dataset = open_dataset("locomo", real_data / "locomo", chunk_words=1000)
    assert sizes(dataset) == {
        "multi_hop": 282,
        "temporal_reasoning": 321,
        "open_domain": 96,
        "single_hop": 841,
        "adversarial": 446,
    }
    assert (len(dataset), sum(len(stream.chunks) for stream in dataset)) == (10, 5882)
    assert list(dataset.notes.values()) == [3, 6, 4]


def test_longmemeval(real_data):
    dataset = open_dataset("longmemeval", real_data / "longmemeval", variant="oracle")
    assert sorted(sizes(dataset).values()) == [30, 56, 70, 78, 133, 133]
    assert dataset.notes == {"histories_put_in_order": 34, "questions_without_evidence_turn": 21}
    sample = open_dataset("longmemeval", real_data / "longmemeval/longmemeval_oracle_sample.json")
    for streams, count, abstentions in ((dataset, 500, 30), (sample, 29, 4)):
        kinds = [fact.kind for stream in streams for fact, *_ in asked(stream)]
        assert (len(kinds), kinds.count("absent")) == (count, abstentions)


@pytest.mark.parametrize(
    ("name", "streams", "questions", "absent"),
    [("molweni", 100, 2871, 311), ("friendsqa", 14, 1182, 0), ("qed", 34, 1355, 0)],
)
def test_answers_that_are_spans(real_data, name, streams, questions, absent):
    dataset = open_dataset(name, real_data / name, split="train" if name == "molweni" else None)
    found = [each for stream in dataset for each in asked(stream)]
    assert (len(dataset), len(found), sizes(dataset)["unanswerable"]) == (
        streams,
        questions,
        absent,
    )
    quoted = sum(spans == [fact.answer] for fact, _, spans in found)
    assert quoted > 0.9 * (questions - absent)
