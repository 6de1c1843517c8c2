"""A memory whose keys come from a sentence encoder."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxmem import InputError, Memory
from jaxmem.backbone.sentence_encoder import load_encoder
from jaxmem.memory import weights
from jaxmem.memory.episodic import meaning
from jaxmem.train import train
from tests.retrieval.helpers import BERT_TEXT, write_tiny_bert
from tests.tiny_training import episodic_config

WORDS = BERT_TEXT.split()
SENTENCES = [" ".join(WORDS[:4]) + ".", " ".join(WORDS[4:8] * 12) + "."]


@pytest.fixture(scope="module")
def config(tiny_model, tmp_path_factory):
    write_tiny_bert(folder := tmp_path_factory.mktemp("encoder"))
    steps = ("warmup.steps=0", "train.steps=0", "calibration=0")
    return episodic_config(tiny_model, f"memory.encoder={folder}", "memory.key_dim=2", *steps)


@pytest.fixture(scope="module")
def before(config, tmp_path_factory):
    """An untrained memory with no encoder."""
    train(config.replace(memory={"encoder": ""}), folder := tmp_path_factory.mktemp("before"))
    return folder


@pytest.fixture(scope="module")
def memory(config, before, tmp_path_factory):
    train(config.replace(init_from=str(before), seed=1), folder := tmp_path_factory.mktemp("after"))
    return Memory.load(folder)


def test_a_key_gives_back_the_signs_of_its_vector():
    vectors = np.random.default_rng(0).normal(size=(5, 24))
    directions = meaning.directions(meaning.keys_of(vectors))
    np.testing.assert_allclose(directions, np.sign(vectors) / 24**0.5, rtol=1e-6)


def test_every_slot_has_the_signs_of_its_sentence_less_the_speaker(memory, config):
    state = memory.write_chunks(memory.empty(), [f"Ann: {x}" for x in SENTENCES])
    contents, encoder = memory.contents(state), load_encoder(config.memory.encoder)
    sizes = [contents.size(place) for place in contents.places]
    texts = [contents.text(place).removeprefix("Ann: ") for place in contents.places]
    assert max(sizes) > 1
    expected = np.repeat(meaning.keys_of(encoder.encode(texts)), sizes, axis=0)
    np.testing.assert_array_equal(contents.slots.key[: sum(sizes)], expected)


def test_scores_add_up_to_the_chance_of_a_match(memory):
    found = memory.recall(memory.write_chunks(memory.empty(), SENTENCES), WORDS[0], limit=99)
    assert sum(each.score for each in found) == pytest.approx(0.5, abs=1e-4)  # Untrained.


def test_a_memory_that_gains_an_encoder_keeps_its_other_weights(memory, before):
    old, new = Memory.load(before).network.reader, memory.network.reader
    np.testing.assert_array_equal(new.project.kernel[...], old.project.kernel[...])
    kept, added = np.split(np.asarray(new.marks_above[...]), [len(old.marks_above[...])])
    np.testing.assert_array_equal(kept, old.marks_above[...])
    assert added.size and not added.any()


def test_a_state_of_the_replaced_memory_gets_new_keys(memory, before, tmp_path, monkeypatch):
    old, path = Memory.load(before), tmp_path / "state"
    written = [x.write(x.empty(), " ".join(SENTENCES), "Ann", "2025-01-02") for x in (old, memory)]
    old.save_state(written[0], path)
    monkeypatch.setattr(weights, "REPLACED", (old.fingerprint, "another backbone"))
    with pytest.raises(InputError, match="belongs to another memory"):
        memory.load_state(path)
    monkeypatch.setattr(weights, "REPLACED", (old.fingerprint, old.backbone.digest))
    jax.tree.map(np.testing.assert_array_equal, memory.load_state(path), written[1])


def test_an_encoder_of_another_width_is_refused(memory):
    other = dataclasses.replace(memory, config=dataclasses.replace(memory.config, key_dim=3))
    with pytest.raises(InputError, match="gives 16 numbers"):
        other.answerer.index.query("Who?")
