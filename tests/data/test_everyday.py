"""The generator of everyday streams."""

import collections
import re

import pytest

from jaxmem.data.synthetic.everyday import grammar
from jaxmem.data.synthetic.everyday.stream import everyday_stream
from jaxmem.text.words import UNKNOWN


@pytest.fixture(scope="module")
def streams():
    return [everyday_stream(split, seed) for split in ("train", "validation") for seed in range(25)]


def facts_of(stream):
    return [fact for chunk in stream.chunks for fact in chunk.facts]


def test_a_seed_and_a_split_decide_the_stream():
    assert everyday_stream("train", 3) == everyday_stream("train", 3)
    assert everyday_stream("train", 3).chunks != everyday_stream("train", 4).chunks
    assert everyday_stream("train", 3).chunks != everyday_stream("validation", 3).chunks


def test_other_splits_are_refused():
    with pytest.raises(ValueError, match="split"):
        everyday_stream("test", 0)


def test_evidence_gives_the_answer(streams):
    for stream in streams:
        texts = [chunk.text for chunk in stream.chunks]
        for index, chunk in enumerate(stream.chunks):
            for fact in chunk.facts:
                assert max(span.chunk for span in fact.evidence) == index
                spans = [texts[i][start:end] for i, start, end in fact.evidence]
                assert all(spans)
                assert (fact.kind == "absent") == (fact.answer == UNKNOWN)
                if fact.kind == "several":
                    assert fact.answer == ", ".join(spans)
                elif fact.answer not in (UNKNOWN, "yes", "no", spans[-1]):
                    last = fact.evidence[-1]
                    line = texts[last.chunk][: last.start].rpartition("\n")[2]
                    assert fact.answer in line.partition(": ")[0]


def test_questions_occur_once_and_no_notation_is_left(streams):
    for stream in streams:
        questions = [fact.question for fact in facts_of(stream)]
        assert len(set(questions)) == len(questions) >= 15
        for text in questions + [chunk.text for chunk in stream.chunks]:
            assert not re.search(r"[{}\x02\x03]|<[\w:-]+>|\w\|\w", text)


def test_every_kind_occurs(streams):
    facts = [fact for stream in streams for fact in facts_of(stream)]
    assert {fact.kind for fact in facts} == {"once", "updated", "several", "multi_hop", "absent"}
    cases = """exact unstated_relation twins denial unasserted update earlier_value several
        list_in_sentence speakers who_spoke when user first_person reference yes_no sections table
        changelog mail action_items two_hops"""
    assert {tag for fact in facts for tag in fact.tags} == set(cases.split())
    answers = collections.Counter(fact.answer for fact in facts)
    assert 0.12 < answers[UNKNOWN] / len(facts) < 0.24
    assert 0.03 < answers["yes"] / len(facts) < 0.08
    assert 0.03 < answers["no"] / len(facts) < 0.08


def test_predicates_are_conjugated():
    assert grammar.affirmed(grammar.I, "studies law") == "I study law"
    assert grammar.denied(grammar.SHE, "has a cat") == "she does not have a cat"
    assert grammar.denied(grammar.YOU, "is in Oslo", "no longer") == "you are no longer in Oslo"
    assert grammar.inverted(grammar.HE, "grew/grow up here") == "did he grow up here"
