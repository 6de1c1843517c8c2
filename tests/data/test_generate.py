"""Generated streams keep their promises, whatever the settings."""

import collections
import itertools
import os
import re
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.data import StreamSpec, generate_stream
from jaxmem.data.synthetic.fact_lists import fact_list
from jaxmem.data.synthetic.generate import STRATA_KINDS
from jaxmem.data.synthetic.lexicon import SPLITS, entries, language_file, split_of, without_article
from jaxmem.errors import InputError
from jaxmem.text.words import UNKNOWN

ALL_KINDS = (*STRATA_KINDS, "cloze", "absent")
PROSE = [
    f"That {noun} was {verb} to {name} Hall by a very tired {helper}."
    for noun in ("letter", "basket", "lamp", "portrait", "saddle")
    for verb, name in [("sent", "Ash"), ("taken", "Corwin"), ("carried", "Fell"), ("lent", "Marl")]
    for helper in ("footman", "cousin", "carter")
]


def chunks_of(seed=0, **settings):
    return list(generate_stream(StreamSpec(**settings), seed, PROSE).chunks)


def facts_of(chunks):
    return [fact for chunk in chunks for fact in chunk.facts]


def asked(chunks):
    return [(at, fact) for at, chunk in enumerate(chunks) for fact in chunk.facts if fact.asked]


def quote(chunks, evidence):
    return chunks[evidence.chunk].text[evidence.start : evidence.end]


@pytest.fixture(scope="module")
def streams():
    return {split: chunks_of(split=split, facts=2000, tail=3000, reverse=0.1) for split in SPLITS}


@given(
    seed=st.integers(0, 10**6),
    spec=st.builds(
        StreamSpec,
        split=st.sampled_from(SPLITS),
        facts=st.integers(2, 40),
        tail=st.integers(0, 9),
        lead=st.integers(0, 9),
        kinds=st.permutations(ALL_KINDS),
        facts_per_chunk=st.integers(1, 4),
        filler=st.sampled_from(["facts", "similar", "prose"]),
        prose_words=st.sampled_from([0, 5, 48]),
        relations=st.sampled_from(["known", "all"]),
        phrasings=st.sampled_from([None, *SPLITS]),
        reverse=st.sampled_from([0, 0.5]),
    ),
)
def test_any_stream_follows_its_spec(seed, spec):
    stream = generate_stream(spec, seed, PROSE)
    chunks = list(stream.chunks)
    assert chunks == list(stream.chunks)
    places, facts = zip(*asked(chunks), strict=True)
    assert collections.Counter(fact.kind for fact in facts) == collections.Counter(
        itertools.islice(itertools.cycle(spec.kinds), spec.facts)
    )
    assert places[0] >= spec.lead
    assert places[-1] == len(chunks) - 1 - spec.tail
    for at, chunk in enumerate(chunks):
        assert len(chunk.text.split()) > spec.prose_words
        for fact in chunk.facts:
            assert not re.search(r"[{}<>|\[\]]", chunk.text + fact.question)
            if fact.kind == "absent":
                assert (fact.answer, fact.evidence) == (UNKNOWN, ())
            else:
                assert quote(chunks, fact.evidence[-1]) == fact.answer != ""
                assert max(evidence.chunk for evidence in fact.evidence) == at


def test_streams_are_the_same_in_another_process():
    code = (
        "from jaxmem.data import *; import sys; assert 'jax' not in sys.modules;"
        "spec = StreamSpec(facts=99, filler='similar', tail=9);"
        "print(ascii(list(generate_stream(spec, 3).chunks)))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"}, text=True
    )
    assert printed.strip() == ascii(chunks_of(3, facts=99, filler="similar", tail=9))
    assert chunks_of(3) != chunks_of(4)


def test_surroundings_leave_the_asked_facts_alone():
    def questions(**settings):
        return {(fact.question, fact.answer) for _, fact in asked(chunks_of(**settings))}

    assert questions() == questions(lead=7, filler="similar", prose_words=30, facts_per_chunk=3)


def test_names_and_values_belong_to_one_split(streams):
    def phrases(split):
        facts = facts_of(streams[split])
        return {without_article(text).casefold() for f in facts for text in (f.subject, f.answer)}

    for one, other in itertools.combinations(map(phrases, SPLITS), 2):
        assert min(len(one), len(other)) > 3000
        assert not one & other


def test_the_parts_of_test_names_never_name_anyone_in_training(streams):
    lists = language_file("names")["lists"]
    names = {name for key in ("given", "surname") for name in entries(lists[key])}
    held_out = {name for name in names if split_of(name) != "train"}
    used = {
        split: {word for fact in facts_of(streams[split]) for word in fact.subject.split()}
        for split in SPLITS
    }
    assert len(used["test"] & held_out) > 30
    # "York" is one name, and "New York" another.
    assert not used["train"] & held_out - {"Diego", "Paulo"}


@pytest.mark.parametrize("split", SPLITS)
def test_a_question_recurs_only_to_restate_or_update(streams, split):
    versions = collections.defaultdict(list)
    for fact in facts_of(streams[split]):
        versions[fact.question.casefold().rstrip("?.")].append(fact)
    for facts in versions.values():
        statements, answers = {"stable": (3, 1), "updated": (2, 2)}.get(facts[0].kind, (1, 1))
        assert (len(facts), len({fact.answer for fact in facts})) == (statements, answers), facts
        assert not any(fact.asked for fact in facts[:-1])


def test_every_filler_chunk_competes_and_subjects_return(streams):
    chunks = streams["test"]
    assert all(chunk.facts for chunk in chunks)
    counts = collections.Counter(fact.subject for fact in facts_of(chunks[-3000:]))
    assert sum(count for count in counts.values() if count > 1) > 0.6 * counts.total()


def test_guessing_the_commonest_answer_to_a_kind_of_question_scores_under_two_percent(streams):
    def wording(fact):
        return re.sub(re.escape(fact.subject), "", fact.question, flags=re.I).casefold()

    seen = collections.defaultdict(collections.Counter)
    for fact in facts_of(chunks_of(1, facts=0, tail=6000)):
        seen[wording(fact)][fact.answer] += 1
    facts = [fact for fact in facts_of(streams["test"]) if wording(fact) in seen]
    right = sum(seen[wording(fact)].most_common(1)[0][0] == fact.answer for fact in facts)
    assert len(facts) > 3000
    assert right / len(facts) < 0.02


def test_two_hops_meet_in_a_bridge_that_the_question_hides(streams):
    chunks = streams["test"]
    orders = set()
    for fact in facts_of(chunks):
        if fact.kind == "multi_hop":
            first, second = fact.evidence
            bridge = quote(chunks, first)
            assert bridge.casefold() in chunks[second.chunk].text.casefold()
            assert not re.search(
                rf"\b{re.escape(bridge)}\b", fact.question.replace(fact.subject, "")
            )
            orders.add(first.chunk < second.chunk)
    assert orders == {True, False}


def test_a_reversed_fact_is_the_only_one_of_its_value(streams):
    facts = facts_of(streams["test"])
    subjects = collections.Counter(fact.subject for fact in facts)
    reversed_facts = [fact for fact in facts if "reverse" in fact.tags]
    assert 30 < len(reversed_facts) < 70
    for fact in reversed_facts:
        assert fact.subject.casefold() in fact.question.casefold()
        assert subjects[fact.subject] == 1


def test_answer_first_is_tagged_by_position(streams):
    chunks = streams["test"]
    tagged = 0
    for at, fact in asked(chunks):
        text, subject = chunks[at].text.casefold(), without_article(fact.subject).casefold()
        if fact.kind != "multi_hop" and text.count(subject) == 1 and len(subject) > 4:
            assert ("answer_first" in fact.tags) == (fact.evidence[0].start < text.index(subject))
            tagged += "answer_first" in fact.tags
    assert tagged > 300


def test_absent_facts_are_never_stated():
    facts = facts_of(chunks_of(facts=300, kinds=("absent",), tail=1000))
    stated = [fact for fact in facts if fact.kind != "absent"]
    absent = [fact for fact in facts if fact.kind == "absent"]
    assert not {fact.question for fact in absent} & {fact.question for fact in stated}
    known = {fact.subject for fact in stated}
    assert 60 < sum(fact.subject in known for fact in absent) < 150


@pytest.mark.parametrize(("relations", "new"), [("known", {False}), ("new", {True})])
def test_new_relations_are_tagged(relations, new):
    facts = facts_of(chunks_of(facts=200, relations=relations, reverse=0.3))
    assert {"new_relation" in fact.tags for fact in facts} == new


def test_similar_filler_resembles_the_asked_subjects():
    chunks = chunks_of(facts=20, tail=200, filler="similar")
    subjects = {fact.subject for _, fact in asked(chunks)}
    fillers = {fact.subject for fact in facts_of(chunks[-200:])}
    assert len(fillers) == 200 and not fillers & subjects
    alike = [
        filler
        for filler in fillers
        if any(filler[:3] == s[:3] or filler.split()[-1] == s.split()[-1] for s in subjects)
    ]
    assert len(alike) > 160


def test_a_cloze_blanks_a_whole_name_in_a_sentence_that_is_not_repeated():
    chunks = chunks_of(facts=20, kinds=("cloze",), tail=100, filler="prose")
    text = " ".join(chunk.text for chunk in chunks)
    for at, fact in asked(chunks):
        assert fact.answer.endswith(" Hall")
        assert fact.question.replace("___", fact.answer) == chunks[at].text
        assert text.count(chunks[at].text) == 1


def test_training_clozes_also_swap_names_and_blank_plain_words():
    answers = [f.answer for f in facts_of(chunks_of(split="train", facts=40, kinds=("cloze",)))]
    assert any(answer.islower() for answer in answers)
    assert any(answer not in " ".join(PROSE) for answer in answers)


def test_a_long_stream_is_not_held_in_memory():
    chunks = generate_stream(StreamSpec(tail=2000), 0).chunks
    collections.deque(chunks, maxlen=0)  # Loads the language.
    tracemalloc.start()
    collections.deque(chunks, maxlen=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 300  # A chunk takes about 800 bytes; only names are remembered.


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "tset"}, "did you mean 'test'"),
        ({"kinds": ("onse",)}, "did you mean 'once'"),
        ({"kinds": "once"}, "list of one or more"),
        ({"tail": -1}, "tail must be"),
        ({"facts_per_chunk": 0}, "facts_per_chunk must be"),
        ({"reverse": 2}, "from 0 to 1"),
        ({"split": "train", "relations": "new"}, "validation and test"),
        ({"facts": 0, "filler": "similar"}, "needs an asked fact"),
        ({"facts": 61, "kinds": ("cloze",)}, "only 60 sentences"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        chunks_of(**settings)


def test_prose_settings_need_prose():
    with pytest.raises(InputError, match="prose"):
        generate_stream(StreamSpec(prose_words=10), 0)


@pytest.mark.parametrize("split", SPLITS)
def test_listed_subjects_and_values_each_occur_once(split):
    chunks = fact_list(100, 0, split)
    assert chunks == fact_list(100, 0, split) != fact_list(100, 1, split)
    text = "\n".join(chunk.text for chunk in chunks).casefold()
    assert len(facts_of(chunks)) == len(chunks) == 100
    for fact in facts_of(chunks):
        assert text.count(fact.subject.casefold()) == text.count(fact.answer.casefold()) == 1
        assert quote(chunks, fact.evidence[0]) == fact.answer


def test_plain_wording_has_one_short_statement_a_chunk():
    def chunks(plain):
        return list(generate_stream(StreamSpec("train", facts=200, plain=plain), seed=0).chunks)

    plain, rich = chunks(True), chunks(False)
    assert all(sum(fact.kind != "multi_hop" for fact in chunk.facts) == 1 for chunk in plain)
    assert any(sum(fact.kind != "multi_hop" for fact in chunk.facts) > 1 for chunk in rich)
    words = [sum(len(chunk.text.split()) for chunk in each) / len(each) for each in (plain, rich)]
    assert words[0] < 0.75 * words[1]
