import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import load_backbone
from jaxmem.data import StreamSpec, generate_stream
from jaxmem.data.synthetic.documents import documents
from jaxmem.memory.associative.readout import Move
from jaxmem.study.config import Design, Study
from jaxmem.study.probes.associative import AssociativeProbes
from jaxmem.text.words import words
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.inputs.blending import interleaved, joined, with_zeros
from jaxmem.train.inputs.sources import Sources
from tests.tiny_training import tiny_config, write_squad

seeds = st.integers(0, 2**20)


def generated(seed, facts):
    return generate_stream(StreamSpec("train", facts), seed)


def quotes(stream):
    """Each fact, with the text of its evidence."""
    chunks = list(stream.chunks)
    facts = (fact for chunk in chunks for fact in chunk.facts)
    return [(f, [chunks[at].text[start:end] for at, start, end in f.evidence]) for f in facts]


@given(seeds, st.sampled_from([0.0, 0.25, 0.5, 0.75]))
def test_interleaving_keeps_order_share_and_evidence(seed, share):
    first, second = generated(seed, 6), generated(seed + 1, 80)
    mixed = interleaved(first, second, share, np.random.default_rng(seed))
    own, texts = ([chunk.text for chunk in each.chunks] for each in (first, mixed))
    assert [text for text in texts if text in own] == own
    assert abs(len(texts) - len(own) / (1 - share)) <= 0.5
    before = {(fact.question, *quoted) for x in (first, second) for fact, quoted in quotes(x)}
    assert {(fact.question, *quoted) for fact, quoted in quotes(mixed)} <= before


@given(seeds)
def test_zeros_reach_text_and_answers_alike(seed):
    stream = with_zeros(generated(seed, 30), "12345")
    assert not any(re.search(r"\d[1-5]", chunk.text) for chunk in stream.chunks)
    assert all(quoted[-1] == fact.answer for fact, quoted in quotes(stream) if quoted)


def test_joined_documents_quote_their_answers():
    found = quotes(joined(documents()))
    teachable = [(fact, quoted) for fact, quoted in found if quoted]
    assert len(teachable) > 0.6 * len(found)
    assert all(words(quoted) == words(fact.answer) for fact, [quoted] in teachable)
    assert not any(fact.kind == "absent" for fact, _ in teachable)


def test_unanswerable_questions_are_about_another_article(mixed):
    config, backbone, _ = mixed
    config = config.replace(data={"interleave": 0.0, "unanswerable": 0.25}, train={"chunks": 32})
    example = next(iter(Mixture.of("train", config, backbone, Sources.open(config))))
    text, answerable = backbone.tokenizer.decode(example.chunks.ids.ravel()), []
    for place, moves in zip(example.facts.places[:, -1], example.facts.moves, strict=True):
        if place >= 0:
            ids, segments = (rows[place // 128] for rows in example.prompts)
            asked = backbone.tokenizer.decode(ids[segments == segments[place % 128]])
            answerable.append(Move.UNKNOWN not in moves)
            assert answerable[-1] == (re.search(r"t\d+x\d", asked)[0] in text)
    assert sorted(answerable) == [False] * 2 + [True] * 8


@pytest.fixture(scope="module")
def mixed(tiny_model, tmp_path_factory):
    folder = write_squad(tmp_path_factory.mktemp("squad"))
    source = ("data.sources.0.name=squad", f"data.sources.0.path={folder}")
    sizes = ("data.interleave=0.5", "data.kinds=once", "train.rows=8")
    return tiny_config(tiny_model, *source, *sizes), load_backbone(tiny_model), folder


def test_a_mixed_example_has_both_kinds_of_fact_at_one_worth(mixed):
    config, backbone, _ = mixed
    example = next(iter(Mixture.of("train", config, backbone, Sources.open(config))))
    assert set(example.facts.natural[example.facts.last >= 0]) == {0, 1}
    assert set(example.worth) == {0, 1}


@pytest.mark.parametrize(("split", "titles"), [("validation", {"t19"}), ("test", {"d0", "d1"})])
def test_a_study_probes_only_the_articles_of_its_split(mixed, split, titles):
    config, backbone, folder = mixed
    assert len(json.loads((folder / "train-v1.1.json").read_text())["data"]) == 20
    study = Study(config, Design(ages=(0, 1), streams=8, chunks=8, rows=8))
    probes = AssociativeProbes(study, backbone, split, 0)
    text = "".join(backbone.tokenizer.decode(e.chunks.ids.ravel()) for e in probes.examples)
    assert set(re.findall(r"Mill ([td]\d+)x", text)) == titles
    assert all(0 < facts.natural.sum() < (facts.last >= 0).sum() for facts in probes.timelines)
