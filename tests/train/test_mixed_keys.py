"""Keys that serve statements and prose at once, and what they are taught."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem import InputError, Memory, ops
from jaxmem.data import Chunk, Evidence, Fact, Stream
from jaxmem.memory.associative.basis import Features
from jaxmem.memory.associative.readout import Move
from jaxmem.ops.slots import REPLACING_GATE
from jaxmem.train import load_config
from jaxmem.train.associative.examples.annotation import ExampleBuilder
from jaxmem.train.associative.examples.arrays import Labels
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.associative.teaching import with_decoys
from jaxmem.train.config import SourceConfig
from jaxmem.train.inputs.sources import Sources, prose_of
from tests.datasets import files
from tests.tiny_training import tiny_config
from tests.train.test_step import random_network

CITY = "Where does Ada live?"
STREAM = Stream(
    "by hand",
    [
        Chunk("Ada: Oslo!", (Fact(CITY, "Oslo", evidence=(Evidence(0, 5, 9),), subject="Ada"),)),
        Chunk("Ada: Rome?", (Fact(CITY, "Rome", evidence=(Evidence(1, 5, 9),), subject="Ada"),)),
        Chunk("It is 1850;", (Fact("When?", "1850", evidence=(Evidence(2, 6, 10),)),)),
    ],
)


@pytest.fixture(scope="module")
def untrained(tiny_memory):
    return Memory.load(tiny_memory)


@pytest.fixture
def encoder(untrained):
    config = dataclasses.replace(untrained.config, keys="mixed")
    return random_network(untrained, config).learned.encoder


def features(segments):
    tokens, context = np.random.default_rng(0).standard_normal((2, len(segments), 32), np.float32)
    return Features(tokens, np.zeros(len(segments), int), context, np.array(segments))


def test_a_chunk_writes_the_same_wherever_it_is_packed(encoder):
    row, writes = features([1] * 5 + [2] * 7 + [0] * 4), jax.jit(lambda x, y: x.writes(y)[0])
    alone = writes(encoder, jax.tree.map(lambda x: x[5:12], row))
    for packed, wanted in zip(writes(encoder, row), alone, strict=True):
        np.testing.assert_allclose(packed[5:12], wanted, atol=1e-4)


def test_high_barriers_keep_a_pool_to_its_own_token(encoder):
    def kept(height):
        encoder.barriers.bias[...] = jnp.full(2, height)
        focus = jax.jit(lambda x, y: x.writes(y)[1].focus)(encoder, features([1] * 12))
        return np.einsum("tpt->p", focus).mean() / 12

    assert kept(-500.0) < 0.5 and kept(500.0) > 0.999


def test_only_statements_are_taught_to_replace(untrained, tiny_model):
    config = tiny_config(tiny_model, "memory.keys=mixed")
    example = ExampleBuilder(untrained.backbone, config.memory, config.train, [0]).build(STREAM)

    def text(places):
        return untrained.backbone.tokenizer.decode(example.chunks.ids.ravel()[places])

    labels, replaces = example.labels, example.worth >= REPLACING_GATE
    assert text(replaces).replace(" ", "") == "OsloRome"
    # Only an answer in prose needs the token after it, to see that it ends.
    assert text((example.worth > 0) & ~replaces).replace(" ", "") == "1850;"
    assert example.revises.sum() == 1 and "Rome".startswith(text(example.revises).strip())
    natural = labels.source[(labels.move == Move.COPY) & (labels.natural > 0)]
    assert text(natural).strip() == "1850"


def test_short_chats_share_an_example(untrained, tiny_model, tmp_path):
    chats = files.molweni()
    [chat] = chats["data"]["dialogues"]
    again = chat | {"qas": [each | {"id": f"{each['id']}2"} for each in chat["qas"]]}
    chats["data"]["dialogues"].append(again)
    files.write(tmp_path / "test.json", chats)
    source = SourceConfig("molweni", path=str(tmp_path))
    config = tiny_config(tiny_model, "train.rows=16", "train.chunks=64")
    config = config.replace(data={"sources": (source,)})
    sources = Sources.open(config)
    streams = Mixture.of("train", config, untrained.backbone, sources).streams(source)
    assert len(streams) == 1 < len(sources.datasets[source])


def test_the_shipped_config_fetches_its_book(tmp_path, monkeypatch):
    monkeypatch.delenv("JAXMEM_DATA", raising=False)
    monkeypatch.setenv("JAXMEM_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match=r"nothing is fetched; download .*1342.*data/books/pride"):
        prose_of(load_config("associative"))


def test_a_decoy_follows_every_other_stated_answer_and_no_other_token():
    # Three answers of one token: stated and ending at an even place, stated, and in prose.
    moves, places = np.tile([Move.COPY, Move.END], 3), np.array([1, 2, 4, 5, 7, 8])
    spans = np.array([[3, 4], [0, 0], [1, 2], [0, 0], [2, 3], [0, 0]])
    blank = dict.fromkeys(Labels._fields)
    labels = Labels(**blank | {"move": moves, "place": places, "span": spans})
    found, previous = (ops.Recall(np.zeros((6, 4)), np.full(6, x)) for x in (0.4, 0.9))
    values, confidence = with_decoys(found, previous, jnp.eye(4), labels, np.arange(6) < 4)
    np.testing.assert_array_equal(np.argwhere(values), [[1, 3]])
    np.testing.assert_allclose(confidence, [0.4, 0.9, 0.4, 0.4, 0.4, 0.4])
