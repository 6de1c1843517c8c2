import itertools
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.data import open_dataset
from jaxmem.data.datasets.babi import Question, read_babi, story_facts
from jaxmem.data.datasets.haystack import hide
from jaxmem.errors import InputError
from tests.datasets.files import QA1, asked, text_of, write


def test_a_question_sees_the_earlier_statements_of_its_story_and_no_question(data):
    first, second, third = open_dataset("babi", tasks=["qa1"], chunk_words=8)
    assert text_of(first) == "Mary went to the kitchen. John moved to the garden."
    assert text_of(third) == "Sandra journeyed to the bedroom."
    [(fact, chunk, spans)] = asked(second)  # Its support is line 4, but the third statement.
    assert (fact.question, fact.subject, chunk, spans) == ("Where is Mary?", "Mary", 2, ["office"])
    facts = [(f.subject, f.answer, f.asked) for chunk in second.chunks for f in chunk.facts]
    assert facts == [
        ("Mary", "kitchen", False),
        ("John", "garden", False),
        ("Mary", "office", True),
        ("John", "hallway", False),
    ]


def test_evidence_has_a_span_for_each_hop_and_the_fact_waits_for_all(data):
    dataset = open_dataset("babi", tasks=["qa2", "qa4", "qa5"], chunk_words=8)
    assert [(f.subject, at, spans) for stream in dataset for f, at, spans in asked(stream)] == [
        ("milk", 2, ["Mary", "office"]),
        ("apple", 3, ["John", "garden"]),
        ("office", 0, ["garden"]),
        ("milk", 0, ["Jeff"]),
    ]


def test_items_that_occur_in_training_are_tagged_and_counted(data):
    dataset = open_dataset("babi", tasks=["qa1"])
    tags = [asked(stream)[0][0].tags[1] for stream in dataset]
    assert tags == ["unseen", "unseen", "seen_in_training"]
    assert dataset.notes == {"seen_in_training": 1}
    one_file = open_dataset("babi", data / "babi/tasks_1-20_v1-2/en/qa1_a_test.txt")
    assert (one_file.notes, len(one_file)) == (dataset.notes, 3)


def test_splits_share_no_story_and_no_book(data):
    train, validation = (open_dataset("babi", split=split) for split in ("train", "validation"))
    assert (len(train), len(validation)) == (9, 1)
    assert text_of(validation[0]) not in map(text_of, train)
    for split, book in {"train": "alder", "validation": "birch", "test": "cedar"}.items():
        text = text_of(open_dataset("babi", split=split, lengths=["1k"])[0])
        assert [name for name in ("alder", "birch", "cedar", "Legal") if name in text] == [book]
        assert 4000 <= len(text) + 1 < 4030


def test_a_stream_depends_on_the_seed_and_on_nothing_else(data):
    def text(**options):
        return text_of(open_dataset("babi", lengths=[500], **options)[1])

    assert text() == text(tasks=["qa1"]) != text(seed=1)


def test_a_long_stream_is_never_held_whole(data):
    stream = open_dataset("babi", lengths=["1M"])[0]
    tracemalloc.start()
    assert len(list(itertools.islice(stream.chunks, 3))) == 3
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


@given(st.integers(0, 400), st.integers(8, 80), st.text(max_size=3))
def test_hiding_keeps_the_order_the_spans_and_the_chunk_size(tokens, words, seed):
    story = ("Mary went to the garden.", "Mary got the milk.", "Mary moved to the office.")
    facts = story_facts(Question(0, story, "Where is the milk?", "office", (1, 2)), "", "qa2", ())
    prose = ["Mary saw an office.", "No.", "The rest of the day was wet."]
    chunks = list(hide(story, facts, prose, tokens, seed, words))
    places = [" ".join(chunk.text for chunk in chunks).index(line) for line in story]
    assert places == sorted(places)
    assert all(0 < len(chunk.text.split(" ")) <= words for chunk in chunks)
    found = [(at, fact) for at, chunk in enumerate(chunks) for fact in chunk.facts]
    assert len(found) == 3
    for at, fact in found:
        chunk, start, end = fact.evidence[-1]
        assert (chunk, chunks[at].text[start - 7 : end]) == (at, f"to the {fact.answer}")


def test_a_sample_is_even_nested_and_the_same_at_every_length(data):
    dataset = open_dataset("babi", tasks=["qa1", "qa2"], lengths=[0, 100])
    small, large = (set(dataset.sample(limit, seed=3).categories) for limit in (4, 9))
    assert len({dataset.categories[id_] for id_ in small}) == 4
    assert small < large
    assert len({id_.replace("/100/", "/0k/") for id_ in small}) == 2
    assert len({frozenset(dataset.sample(4, seed).categories) for seed in range(9)}) > 1
    assert len(dataset.sample(99)) == len(dataset) == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Mary went home.", "line 1: expected a number"),
        ("1 A b.\n3 C d.", "line 2: numbered 3"),
        ("1 A b.\n2 Who? \tA", "line 2: expected a question, its answer"),
        ("1 A b.\n2 Who?\tA\t1\n3 Who?\tA\t2", "line 3: line 2 is no earlier statement"),
        ("1 A b.", "has no questions"),
    ],
)
def test_a_broken_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"qa1_test.txt.*{message}"):
        open_dataset("babi", write(tmp_path / "qa1_test.txt", text))


@given(st.integers(0, len(QA1)), st.integers(0, 9), st.text("\t\n ?1a", max_size=3))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, at, cut, new):
    path = write(tmp_path_factory.getbasetemp() / "damaged", QA1[:at] + new + QA1[at + cut :])
    try:
        questions = list(read_babi(path))
    except InputError as error:
        assert ", line " in str(error)
    else:
        assert all(max(each.supports) < len(each.statements) for each in questions)
