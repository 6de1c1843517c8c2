"""The language files: well formed, broad, and split without leaks."""

import collections
import itertools
import random
import re

import pytest

from jaxmem.data.synthetic.lexicon import (
    SPLITS,
    language_file,
    load_lexicon,
    variants,
    without_article,
)
from jaxmem.data.synthetic.relations import answer_first, load_catalogue
from jaxmem.data.synthetic.templates import render, with_pronoun


def relations(phrasings="train", splits=SPLITS):
    catalogue = load_catalogue(splits, phrasings)
    return catalogue.written + catalogue.open_ended


def spelled_out(relation, part):
    """Every template of a relation, with its nouns and verbs filled in."""
    for wording in filter(None, (relation.wording, relation.frames)):
        for template in itertools.chain.from_iterable(getattr(wording, part)):
            for words in relation.words or [{}]:
                text = template
                for slot, word in words.items():
                    text = text.replace(slot, word)
                yield text


def test_choices_nest_and_may_be_empty():
    assert set(variants("a[|b[c|d]]e")) == {"ae", "abce", "abde"}


def test_the_language_is_broad():
    catalogue = load_catalogue(SPLITS, "train")
    assert len(catalogue.written) >= 70
    assert len(catalogue.open_ended) >= 500
    for relation in catalogue.written:
        assert relation.split in SPLITS
        assert len(relation.wording.statements) >= 6, relation.name
        assert len(relation.wording.questions) >= 3, relation.name


@pytest.mark.parametrize("split", SPLITS)
def test_every_relation_has_both_word_orders_and_a_question(split):
    for wording in {id(r.wording): r.wording for r in relations(split)}.values():
        orders = [{answer_first(template) for template in line} for line in wording.statements]
        assert all(len(order) == 1 for order in orders), wording.statements
        assert set.union(*orders) == {True, False}
        assert wording.questions
        for template in itertools.chain.from_iterable(wording.statements + wording.changes):
            assert template.count("{s}") == template.count("{v}") == 1, template
            assert not re.search(r"[\[\]|]|  ", template), template
        for template in itertools.chain.from_iterable(wording.questions):
            assert template.count("{s}") == 1 and "{v}" not in template, template


@pytest.mark.parametrize("part", ["statements", "questions", "changes"])
def test_no_phrasing_is_in_two_splits(part):
    templates = [{t for r in relations(split) for t in spelled_out(r, part)} for split in SPLITS]
    for one, other in itertools.combinations(templates, 2):
        assert one and other
        assert not one & other


def test_no_aside_or_idiom_is_in_two_splits():
    def wording(split):
        catalogue = load_catalogue(SPLITS, split)
        lines = [line for lines in catalogue.asides.values() for line in lines]
        lines += [line for idioms in catalogue.idioms.values() for line, _ in idioms]
        return set(itertools.chain.from_iterable(lines))

    for one, other in itertools.combinations(map(wording, SPLITS), 2):
        assert not one & other


def test_relations_that_share_a_question_share_a_topic():
    topics = collections.defaultdict(set)
    for relation in itertools.chain.from_iterable(map(relations, SPLITS)):
        for key in itertools.product(set(spelled_out(relation, "questions")), relation.subjects):
            topics[key].add(relation.topic)
    assert not {frozenset(found) for found in topics.values() if len(found) > 1}


def test_held_out_relations_share_no_word_with_those_of_training():
    def words(split):
        slots = [words for r in relations(splits=(split,)) for words in r.words]
        return {slot.get("{n}") or slot["{do}"] for slot in slots}

    assert words("test") and words("validation")
    assert not words("train") & (words("test") | words("validation"))


@pytest.mark.parametrize("split", SPLITS)
def test_every_kind_of_value_can_be_updated_in_every_split(split):
    rng = random.Random(0)
    for pattern in sorted({relation.value for relation in relations()}):
        values = {without_article(load_lexicon(split).draw(rng, pattern)) for _ in range(20)}
        assert len(values) >= 2, pattern


@pytest.mark.parametrize(
    ("template", "pronoun", "expected"),
    [
        ("{s} lives in {v}", "I", "I live in {v}"),
        ("{s} now studies {v}", "we", "we now study {v}"),
        ("{s} is afraid of {v}", "I", "I am afraid of {v}"),
        ("where does {s} work?", "I", "where do I work?"),
        ("{v} is {s}'s boss", "she", "{v} is her boss"),
        ("{v} is driven by {s}", "he", "{v} is driven by him"),
        ("{s}, {v}, called today", "I", None),
    ],
)
def test_pronouns_agree(template, pronoun, expected):
    assert with_pronoun(template, pronoun) == expected


@pytest.mark.parametrize(
    ("value", "verbatim", "text", "answer"),
    [
        ("a red kayak", True, "A red kayak, said Ann", "red kayak"),
        ("green tea", False, "Green tea, said Ann", "Green tea"),
        ("green tea", True, "green tea, said Ann", "green tea"),
        ("ann@example.org", False, "ann@example.org, said Ann", "ann@example.org"),
    ],
)
def test_spans_leave_out_articles_and_survive_capitals(value, verbatim, text, answer):
    rendered = render("{v}, said {s}", {"s": "Ann", "v": value}, verbatim)
    assert rendered.text == text
    assert rendered.text[slice(*rendered.spans["v"])] == answer


@pytest.mark.parametrize("split", SPLITS)
def test_every_symbol_in_the_wording_has_a_value_in_every_split(split):
    text = str([language_file(name) for name in ("people", "things", "frames", "asides")])
    for symbol in sorted(set(re.findall(r"<\w+>", text))):
        assert re.fullmatch(r"[^<>]+", load_lexicon(split).fill(random.Random(0), symbol))
