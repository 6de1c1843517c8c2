"""Molweni, FriendsQA and QED."""

import json

import pytest

from jaxmem.data import Evidence, Fact, open_dataset
from jaxmem.data.datasets.friendsqa import detokenize
from jaxmem.errors import InputError
from jaxmem.evaluate import run_qa, run_strata
from jaxmem.report import format_results
from tests.datasets import files
from tests.datasets.files import asked, write
from tests.evaluate.oracles import Perfect


def test_molweni_places_each_answer_in_its_turn(data):
    (stream,) = dataset = open_dataset("molweni")
    assert [chunk.text for chunk in stream.chunks] == [
        "Ann_: my WiFi drops",
        "bo: try wifi off , then WiFi on",
        "Ann_: thanks",
    ]
    assert {fact.id: (fact.answer, at, spans) for fact, at, spans in asked(stream)} == {
        "a": ("WiFi", 1, ["WiFi"]),
        "b": ("bo", 1, ["bo"]),
        "c": ("unknown", 2, []),
        "d": ("drops bo: try", 1, []),
        "e": ("drops", 2, ["drops"]),
    }
    assert stream.chunks[2].facts[0].kind == "absent"
    assert dataset.notes == {"answers_across_turns": 1, "answers_not_at_their_start": 1}


def test_molweni_is_never_tested_on_the_file_that_episodic_trained_on(data):
    trained = data / "molweni/test.json"
    assert open_dataset("molweni").source["file"] == "dev.json.gz"
    assert open_dataset("molweni", split="train").source["file"] == "test.json"
    with pytest.raises(InputError, match="is the train split"):
        open_dataset("molweni", trained, split="test")
    dataset = open_dataset("molweni", trained)
    run_qa(Perfect(dataset), dataset, data / "qa")
    assert "These are training questions" in format_results(data / "qa")
    (data / "molweni/dev.json.gz").unlink()
    with pytest.raises(InputError, match=r"download http.*/dev\.json"):
        open_dataset("molweni")


def test_friendsqa_reads_as_it_was_written(data):
    (stream,) = open_dataset("friendsqa")
    assert [chunk.text for chunk in stream.chunks] == [
        "(Ida enters.)",
        "Ida Roe: I can't pay, Jo. It's Jo's turn!",
        "Jo Lund and Al: No.",
    ]
    others, turn, speaker = ("Jo's turn!",), Evidence(1, 31, 33), Evidence(2, 12, 14)
    assert [fact for fact, *_ in asked(stream)] == [
        Fact("Whose turn is it?", "Jo", evidence=(turn,), id="c0_Whose", other_answers=others),
        Fact("Who won't pay?", "Al", evidence=(speaker,), id="c0_Who"),
    ]


@pytest.mark.parametrize(
    ("spaced", "written"),
    [
        ('She said " go , now ! " and " stay " .', 'She said "go, now!" and "stay".'),
        ("We 're gon na pay $ 5 , or .5 % ...", "We're gonna pay $5, or .5%..."),
        ("Jo ’s cat ca n’t", "Jo’s cat can’t"),
        ("I - I got tape , 'cause I 'd got ta", "I - I got tape, 'cause I'd gotta"),
    ],
)
def test_detokenizing(spaced, written):
    assert detokenize(spaced) == written


def test_qed_puts_the_title_first_and_prefers_an_answer_in_one_span(data):
    (stream,) = open_dataset("qed")
    title, paragraph = stream.chunks
    (fact,) = paragraph.facts
    assert title.text == "Elm Hall"
    assert (fact.answer, fact.other_answers) == ("Fox", ("Ede, Fox",))
    assert fact.evidence == (Evidence(1, 40, 43),)


@pytest.mark.parametrize(
    ("name", "content", "sizes"),
    [("friendsqa", files.friendsqa(11), [20, 2]), ("qed", files.qed(41), [40, 1])],
)
def test_several_texts_share_a_stream(name, content, sizes, tmp_path):
    dataset = open_dataset(name, write(tmp_path / "mine.json", content))
    assert [len(asked(stream)) for stream in dataset] == sizes
    assert all(spans == [fact.answer] for fact, _, spans in asked(dataset[0]))


@pytest.mark.parametrize("name", ["molweni", "friendsqa", "qed"])
def test_qa_and_strata_score_it(name, data):
    dataset = open_dataset(name)
    results = run_qa(Perfect(dataset), dataset, data / "qa")
    assert (results["metric"], results["score"]) == ("f1", 1)
    assert run_strata(Perfect(dataset), dataset, data / "s", ages=[0])["initial_accuracy"] == 1


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("molweni", '"edus": [', '"edus": [], "x": [', "dialogues item 1: 'edus' has no text"),
        ("molweni", '"id": "b"', '"id": "a"', "'a' more than once"),
        ("friendsqa", '"utterance_id": 2', '"utterance_id": 7', "no utterance has the uid '7'"),
        ("friendsqa", '"Al", "utt', '" ", "utt', "'answer_text' is empty"),
        ("qed", '"original_nq_answers": [', '"original_nq_answers": [3, ', "must be a list"),
        ("qed", '"question_text"', '"query"', "line 1: 'question_text' is missing"),
    ],
)
def test_a_broken_file_is_refused(name, old, new, message, tmp_path):
    content = getattr(files, name)()
    text = content if isinstance(content, str) else json.dumps(content)
    with pytest.raises(InputError, match=message):
        open_dataset(name, write(tmp_path / "mine.json", text.replace(old, new)))
