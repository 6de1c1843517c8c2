import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.data import Fact, open_dataset
from jaxmem.data.datasets.passages import Cited, Passage, build_stream
from jaxmem.errors import InputError
from tests.datasets import files
from tests.datasets.files import asked, text_of, write


def by_id(stream):
    return {fact.id.partition("/")[2]: (fact, *rest) for fact, *rest in asked(stream)}


def test_babilong_takes_a_folder_or_a_file_and_places_nothing(data):
    names = list(dict.fromkeys(open_dataset("babilong", data / "babilong").categories.values()))
    assert names == ["qa1 at 0k", "qa1 at 4k", "qa1 at 16k", "qa2 at 4k"]
    assert len(open_dataset("babilong", data / "babilong", lengths=["4k"])) == 4
    stream = open_dataset("babilong", data / "babilong/data/qa2/4k.json", chunk_words=8)[0]
    assert [chunk.text for chunk in stream.chunks] == [
        "It was a dark night.",
        "Mary went to the office.",
        "And so the ship sailed on to",
    ]
    [(fact, chunk, spans)] = asked(stream)
    assert (fact.question, fact.kind, chunk, spans) == ("Where is Mary?", "qa2", 2, [])
    assert "unplaced" in fact.tags
    moved = (data / "babilong/data/qa2/4k.json").rename(data / "rows.json")
    assert len(open_dataset("babilong", moved, tasks=["qa2"])) == 2


def test_fairytaleqa_places_questions_in_their_sections(data):
    dataset = open_dataset("fairytaleqa")
    [stream] = dataset
    assert dataset.notes == {"repeated_question_ids": 1, "repeated_section_numbers": 1}
    found = by_id(stream)
    assert {id_: (chunk, spans) for id_, (_, chunk, spans) in found.items()} == {
        "1": (0, ["a grey goose"]),
        "2": (2, ["the granary"]),  # In the second of two sections numbered 2.
        "2#2": (3, ["A heron"]),  # It waits for the last section that it cites.
        "3": (2, []),
    }
    assert found["1"][0].other_answers == ("a goose",)
    assert found["2#2"][0].question == "Who lived by the weir?"


@pytest.mark.parametrize(
    ("path", "split", "name"),
    [
        ("", "validation", "mill"),
        ("data-by-train-split/questions/train", None, "weir"),
        ("data-by-train-split/questions/val/mill-questions.csv", None, "mill"),
        ("data-by-train-split/section-stories/val/mill-story.csv", None, "mill"),
    ],
)
def test_fairytaleqa_takes_any_path_into_its_tree(data, path, split, name):
    dataset = open_dataset("fairytaleqa", data / "fairytaleqa" / path, split=split)
    assert [stream.name for stream in dataset] == [name]


def test_locomo_orders_sessions_and_repairs_evidence(data):
    dataset = open_dataset("locomo")
    assert [chunk.text for chunk in dataset[0].chunks] == [
        "(8 May 2023) Ada: I bought a red kayak.",
        "(8 May 2023) Bo: Look! [shares a photo of a lake]",
        "(2 June 2023) Ada: I sold the kayak in 2023.",
    ]
    found = by_id(dataset[0])
    assert [(f.answer, f.kind, *rest) for _, (f, *rest) in sorted(found.items())] == [
        ("a red kayak", "single_hop", 0, ["a red kayak"]),
        ("2023", "temporal_reasoning", 2, ["2023"]),
        ("bought, sold", "multi_hop", 2, []),
        ("a lake", "single_hop", 1, ["a lake"]),
        ("Yes; she paddles", "open_domain", 2, []),
        ("unknown", "absent", 0, []),
        ("unknown", "absent", 2, []),
    ]
    assert found["1"][0].evidence[0].start > len("(2 June 2023)")
    assert found["4"][0].tags == ("unplaced",)
    assert dataset.notes == {
        "evidence_dropped": 2,
        "evidence_repaired": 3,
        "questions_without_evidence": 1,
    }


def test_longmemeval_sorts_stably_and_hides_its_labels(data):
    dataset = open_dataset("longmemeval")
    assert [chunk.text.removeprefix("(10 April 2023) ") for chunk in dataset[0].chunks] == [
        "User: First.",
        "User: Second.",
        "Assistant: You own 3 bikes.",
        "Assistant: Nice ones.",
        "User: After the question.",
    ]
    assert [(f.answer, f.kind, *rest) for stream in dataset for f, *rest in asked(stream)] == [
        ("3", "multi-session", 2, ["3"]),
        ("three", "knowledge-update", 3, []),  # With no turn marked, at its session's end.
        ("unknown", "absent", 3, []),
    ]
    assert dataset.categories["c_abs"] == "multi-session"
    assert dataset.notes == {
        "histories_put_in_order": 3,
        "questions_without_evidence_turn": 2,
        "skipped_blank_turns": 3,
    }


@pytest.mark.parametrize("suffix", [".json", ".json.gz"])
def test_a_large_file_is_read_again_in_any_order(data, monkeypatch, suffix):
    held = list(open_dataset("longmemeval"))
    path = write(data / f"longmemeval/longmemeval_s_cleaned{suffix}", files.longmemeval())
    monkeypatch.setattr("jaxmem.data.datasets.indexing._HELD_FILE_BYTES", 0)
    monkeypatch.setattr("jaxmem.data.formats.records._SMALL_FILE_BYTES", 0)
    dataset = open_dataset("longmemeval", variant="S")
    assert [dataset[i] for i in (0, 2, 2, 1)] == [held[i] for i in (0, 2, 2, 1)]
    write(path, files.longmemeval()[:1])
    with pytest.raises(InputError, match="has changed"):
        dataset[1]
    with pytest.raises(InputError, match="holds both"):
        open_dataset("longmemeval")


def test_a_sample_keeps_the_whole_history_and_asks_less(data):
    dataset = open_dataset("locomo")
    [stream] = sample = dataset.sample(5)
    assert text_of(stream) == text_of(dataset[0])
    assert {fact.id for fact, *_ in asked(stream)} == set(sample.categories)
    assert len(set(sample.categories.values())) == 5


@given(
    st.lists(st.text("ab .\n\xa0\u0130", max_size=60), max_size=3), st.text("abAB .", min_size=1)
)
def test_passages_lose_no_text_and_a_span_is_the_answer(texts, answer):
    passages = [Passage(text, "Ab:") for text in [*texts, "End."]]
    cited = Cited(Fact("?", answer), range(len(passages)))
    stream = build_stream("s", passages, [cited], 8)
    assert all(len(c.text.split()) == len(c.text.split(" ")) <= 8 for c in stream.chunks)
    assert text_of(stream).replace("Ab:", "").split() == " ".join([*texts, "End."]).split()
    [(_, _, spans)] = asked(stream)
    assert [span.lower() for span in spans] in ([], [" ".join(answer.lower().split()).strip(" .")])


@given(st.integers(0, len(files.QUESTIONS)), st.integers(0, 9), st.text('",\n 1', max_size=3))
def test_a_damaged_table_is_read_or_refused(tmp_path_factory, at, cut, new):
    text = files.QUESTIONS[:at] + new + files.QUESTIONS[at + cut :]
    folder = tmp_path_factory.getbasetemp() / "damaged story"
    write(folder / "a-story.csv", "section,text\n1,A goose.\n")
    try:
        [stream] = open_dataset("fairytaleqa", write(folder / "a-questions.csv", text))
    except InputError as error:
        assert ", line " in str(error)
    else:
        assert all(fact.question and fact.answer for fact, *_ in asked(stream))


HERON = "fairytaleqa/data-by-train-split/questions/test/heron-questions.csv"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (HERON, files.QUESTIONS.replace('"1, 2"', "two"), "line 6: 'cor_section' must hold"),
        (HERON, files.QUESTIONS.replace("answer1", "answer"), "line 1: .* 'answer1'"),
        (HERON, files.QUESTIONS + '"Open', "line 7: a quote is not closed"),
        (HERON, files.QUESTIONS + "Short,4", "line 7: 'answer1' is empty"),
        ("babilong/data/qa1/0k.json", [{"input": "A.", "question": "B?"}], "item 1: 'target'"),
        ("locomo/locomo10.json", files.locomo() * 2, "'conv-1/0' more than once"),
        ("babilong/data/qa1/0k.json", [{"input": "A", "question": "B", "target": "c."}], "a label"),
        ("locomo/locomo10.json", [], "has no questions"),
        ("longmemeval/longmemeval_oracle.json.gz", '[{"question_id', "item 1: damaged"),
    ],
)
def test_a_broken_file_is_named(data, file, content, message):
    with pytest.raises(InputError, match=message):
        open_dataset(file.partition("/")[0], write(data / file, content))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lokomo", {}, "did you mean 'locomo'"),
        ("locomo", {"split": "train"}, "no choice of split"),
        ("babi", {"tasks": ["qa9"]}, "unknown task"),
        ("babi", {"tasks": "qa1"}, "are lists"),
        ("babi", {"lengths": ["4 kb"]}, "such as 500, 4k"),
        ("babi", {"lengths": ["4k"], "books": "nowhere"}, "need books"),
        ("longmemeval", {"variant": "l"}, "unknown variant"),
        ("locomo", {"path": "nowhere"}, "does not exist.* download .*locomo10.json and save it"),
    ],
)
def test_a_wrong_option_is_named(data, name, options, message):
    with pytest.raises(InputError, match=message):
        open_dataset(name, **options)
