import copy
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError
from jaxmem.data.formats.records import read_records
from jaxmem.retrieval.lmeb import find_sources
from tests.retrieval.helpers import write_json

CONVERSATION = {
    "sample_id": "conv-1",
    "conversation": {
        "session_10": [{"speaker": "Ada", "dia_id": "D10:1", "text": "I sold the boat. "}],
        "session_10_date_time": "9:05 am on 1 June, 2023",
        "session_2": [
            {"speaker": "Ada", "dia_id": "D2:1", "text": "My boat!", "blip_caption": "a yacht"},
            {"speaker": "Bo", "dia_id": "D2:2", "text": "Lovely."},
        ],
        "session_2_date_time": "1:56 pm on 8 May, 2023",
        "session_11_date_time": "1:00 pm on 2 June, 2023",
    },
    "qa": [
        {"question": "Year?", "answer": 2023, "evidence": ["D10:1", "D9:9"], "category": 2},
        {"question": "Bo's?", "adversarial_answer": "Yacht", "evidence": ["D2:1"], "category": 5},
        {"question": "Both?", "answer": "Yes", "evidence": ["D2:1; D2:2"], "category": 1},
        {"question": "Why?", "answer": "Cost", "evidence": [], "category": 3},
    ],
}
INSTANCE = {
    "question_id": "7_abs",
    "question_type": "multi-session",
    "question": "How many boats?",
    "question_date": "2023/04/10 (Mon) 08:00",
    "answer": 2,
    "answer_session_ids": ["answer_1"],
    "haystack_session_ids": ["filler", "answer_1", "filler"],
    "haystack_dates": [
        "2023/04/10 (Mon) 23:07",
        "2023/04/10 (Mon) 09:00",
        "2023/04/10 (Mon) 23:07",
    ],
    "haystack_sessions": [
        [],
        [
            {"role": "assistant", "content": "Hello."},
            {"role": "user", "content": "I have two boats.", "has_answer": True},
            {"role": "user", "content": "Both red."},
        ],
        [{"role": "user", "content": "Rain again."}],
    ],
}


def convert(path):
    [source] = find_sources(path)
    return source.load(False)


def test_locomo_becomes_lmebs_task(tmp_path):
    write_json(tmp_path / "locomo10.json", [CONVERSATION, CONVERSATION])
    collection = convert(tmp_path)
    assert collection.texts[:2] == [
        "Data time: 09:05 AM on Thursday 01 June, 2023 - Session 10, Turn 1 Ada: I sold the boat.",
        "Data time: 01:56 PM on Monday 08 May, 2023 - Session 2, Turn 1 Ada: My boat!",
    ]
    assert [
        (query.subset, query.age, query.candidates.tolist()) for query in collection.queries
    ] == [
        ("adversarial", 2, [0, 1, 2]),
        ("adversarial", 2, [3, 4, 5]),
        ("temporal_reasoning", 0, [0, 1, 2]),
        ("temporal_reasoning", 0, [3, 4, 5]),
    ]
    assert collection.oddities == {"malformed_evidence": 4, "unknown_qrels_documents": 2}


def test_longmemeval_gzipped_with_unsorted_and_repeated_sessions(tmp_path):
    path = tmp_path / "questions"
    path.write_bytes(gzip.compress(json.dumps([INSTANCE]).encode("utf-8-sig")))
    collection = convert(path)
    [query] = collection.queries
    assert (query.subset, query.age, len(query.candidates)) == ("multi_session", 2, 3)
    assert collection.texts[0].endswith("April, 2023 - I have two boats. Both red.")


@pytest.mark.parametrize(
    ("record", "changes", "message"),
    [
        (INSTANCE, {"haystack_dates": []}, "item 2: the haystack has 3 ids, 0 dates"),
        (INSTANCE, {"question_date": "Monday"}, "item 2: 'Monday' is not a date like '2023/05/28"),
        (INSTANCE, {"haystack_sessions": [[], [{}], []]}, "sessions list 2 item 1: 'role' is"),
        (CONVERSATION, {"qa": [{"category": 6}]}, "item 2, qa item 1: 'category' must be 1 to 5"),
        (CONVERSATION, {"conversation": {"session_1": []}}, "'session_1_date_time' is missing"),
        ({"question": "?"}, {}, "neither LoCoMo's conversations nor LongMemEval's"),
    ],
)
def test_a_broken_record_is_named(tmp_path, record, changes, message):
    with pytest.raises(InputError, match=message):
        convert(write_json(tmp_path / "a.json", [record, record | changes]))


@given(st.data())
def test_a_file_cut_anywhere_is_refused(tmp_path_factory, data):
    text = json.dumps([INSTANCE, INSTANCE]).encode()
    cut = data.draw(st.integers(0, len(text) - 1))
    forms = [text[:cut], gzip.compress(text[:cut]), gzip.compress(text, 0)[:cut]]
    path = tmp_path_factory.mktemp("cut") / "a.json"
    path.write_bytes(data.draw(st.sampled_from(forms)))
    with pytest.raises(InputError, match=r"a\.json"):
        list(read_records(path))


@given(st.sampled_from([CONVERSATION, INSTANCE]), st.data())
def test_any_value_of_the_wrong_kind_is_refused(tmp_path_factory, record, data):
    parent = record = copy.deepcopy(record)
    while True:
        key = data.draw(st.sampled_from(range(len(parent)) if type(parent) is list else [*parent]))
        if not (type(parent[key]) in (dict, list) and parent[key] and data.draw(st.booleans())):
            break
        parent = parent[key]
    if key not in ("has_answer", "session_11_date_time", "sample_id", "adversarial_answer"):
        parent[key] = [[None, [True]]]  # Those above are not read.
        with pytest.raises(InputError, match=r"a\.json, item 1"):
            convert(write_json(tmp_path_factory.mktemp("kind") / "a.json", [record]))
