import gzip
import json

import pytest

from jaxmem.data import Evidence, Fact, open_dataset
from jaxmem.errors import InputError
from jaxmem.evaluate import run_qa, run_strata
from jaxmem.evaluate.qa.metrics import squad_exact_match, squad_f1
from tests.datasets import files
from tests.evaluate.oracles import Perfect


def saved(path, content):
    data = json.dumps(content).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


@pytest.mark.parametrize("name", ["mine.json", "mine.json.gz"])
def test_an_article_is_a_stream_with_each_answer_where_the_file_says(name, tmp_path):
    dataset = open_dataset("squad", saved(tmp_path / name, files.squad()), chunk_words=10)
    town, bridge = dataset
    assert [chunk.text for chunk in town.chunks] == [
        "The Café opened in 1850 by the river.",
        "Its old mill was burnt down in 1850 too.",
    ]
    evidence = (Evidence(1, 31, 35),)
    assert town.chunks[1].facts == (
        Fact(
            "When did the Café open?", "1850", evidence=evidence, id="a", other_answers=("in 1850",)
        ),
        Fact("Who built the mill?", "unknown", "absent", id="b"),
    )
    assert bridge.chunks[1].facts[0].evidence == (Evidence(1, 14, 17),)
    assert dataset.notes == {"answers_not_at_their_start": 1}
    assert dataset.categories == {"a": "answerable", "b": "unanswerable", "c": "answerable"}


@pytest.mark.parametrize("start", ["9", 9.0])
def test_a_start_as_a_spreadsheet_exports_it(start, tmp_path):
    qas = [{"question": "Who?", "answers": [{"text": "Ann", "answer_start": start}]}]
    content = {"data": [{"paragraphs": [{"context": "Ann told Ann.", "qas": qas}]}]}
    (stream,) = open_dataset("squad", saved(tmp_path / "mine.json", content))
    assert stream.chunks[0].facts[0].evidence == (Evidence(0, 9, 12),)


def test_titles_ids_and_starts_may_be_left_out(tmp_path):
    qas = [{"question": "Who?", "answers": [{"text": "Ann"}]}]
    content = {"data": [{"paragraphs": [{"context": "Ann came.", "qas": qas}]}]}
    (stream,) = open_dataset("squad", saved(tmp_path / "mine.json", content))
    assert stream.chunks[0].facts == (Fact("Who?", "Ann", evidence=(Evidence(0, 0, 3),), id="1/1"),)


def test_validation_articles_come_out_of_train(tmp_path):
    paragraphs = [{"context": "Ann came.", "qas": [{"question": "Who?", "answers": []}]}]
    articles = [{"title": f"t{n}", "paragraphs": paragraphs} for n in range(1, 41)]
    saved(tmp_path / "train-v1.1.json", {"data": articles})
    saved(tmp_path / "dev-v1.1.json.gz", files.squad())
    names = {
        split: [stream.name for stream in open_dataset("squad", tmp_path, split=split)]
        for split in ("train", "validation", None)
    }
    assert names["validation"] == ["t20", "t40"]
    assert len(names["train"]) == 38 and not {"t20", "t40"} & set(names["train"])
    assert names[None] == ["Town", "Bridge"]
    with pytest.raises(InputError, match="chosen from a folder"):
        open_dataset("squad", tmp_path / "train-v1.1.json", split="train")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"data"', '"rows"', "'data' is missing"),
        ('"The bridge is red."', '" "', "data item 2, paragraphs item 2: 'context' is empty"),
        ('"id": "b"', '"id": "a"', "'a' more than once"),
        ('"id": "c"', '"id": "a"', "'a' more than once"),
    ],
)
def test_a_broken_file_is_refused(old, new, message, tmp_path):
    (path := tmp_path / "mine.json").write_text(json.dumps(files.squad()).replace(old, new))
    with pytest.raises(InputError, match=message):
        open_dataset("squad", path)


def test_an_archive_cut_short_is_refused(tmp_path):
    path = saved(tmp_path / "mine.json.gz", files.squad())
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cut short"):
        open_dataset("squad", path)


@pytest.mark.parametrize(
    ("output", "references", "f1", "exact"),
    [
        ("The Denver Broncos!", ["denver broncos"], 1, True),
        ("Broncos", ["Denver Broncos", "Panthers"], 2 / 3, False),
        ("cats and dogs", ["cat and dog"], 1 / 3, False),
        ("1,850", ["1850"], 1, True),
        ("unknown", ["red"], 0, False),
    ],
)
def test_the_official_scores(output, references, f1, exact):
    assert squad_f1(output, references) == pytest.approx(f1)
    assert squad_exact_match(output, references) == exact


def test_qa_and_strata_score_it(tmp_path):
    class Vague(Perfect):
        def look_up(self, state, question):
            return super().look_up(state, question).replace("red", "dark red")

    dataset = open_dataset("squad", saved(tmp_path / "mine.json", files.squad()))
    results = run_qa(Vague(dataset), dataset, tmp_path / "qa")
    assert (results["metric"], results["n"]) == ("f1", 3)
    assert results["score"] == pytest.approx((1 + 1 + 2 / 3) / 3)
    assert results["other_scores"] == {"exact_match": pytest.approx(2 / 3)}
    assert run_strata(Vague(dataset), dataset, tmp_path / "s", ages=[0])["initial_accuracy"] == 1


@pytest.mark.real
def test_the_real_dev_set(real_data):
    dataset = open_dataset("squad", real_data / "squad")
    assert (len(dataset), len(dataset.categories)) == (48, 10_570)
    chunks = dataset[0].chunks
    quoted = [
        chunks[number].text[start:end] == fact.answer
        for chunk in chunks
        for fact in chunk.facts
        for number, start, end in fact.evidence
    ]
    assert sum(quoted) > 0.98 * len(dataset.entries[0].categories)
