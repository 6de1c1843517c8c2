"""The feature cache, shared by runs that differ in one thing."""

import dataclasses

import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxmem import Memory
from jaxmem.backbone import load_backbone
from jaxmem.memory.associative.network import Network
from jaxmem.train.associative import features
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.inputs.sources import Sources
from tests.tiny import write_tiny_qwen
from tests.tiny_training import tiny_config


@pytest.fixture
def cached(tiny_model, tiny_memory, tmp_path):
    """Reads a stream's features through a cache that has them, with some things changed."""
    memory, config = Memory.load(tiny_memory), tiny_config(tiny_model)
    examples = list(Mixture.of("train", config, memory.backbone, Sources.open(config)))

    def read(*settings, backbone=memory.backbone, basis=memory.network.basis, stream=0, at="all"):
        shape = tiny_config(tiny_model, *settings).memory
        frozen = features.Frozen.of(backbone.decoder, Network(shape, basis, memory.network.learned))
        batch = features.loader(backbone, frozen, tmp_path / at)(examples[stream])
        parts = batch.chunk_context, batch.prompt_context, batch.prompt_residual
        return np.concatenate(parts, axis=-1).tobytes()

    read()
    return read


def assert_not_stale(cached, *settings, **changes):
    assert cached(*settings, **changes) == cached(*settings, **changes, at="empty") != cached()


def test_a_copy_of_the_model_computes_nothing_again(cached, tmp_path, monkeypatch):
    first = cached()
    monkeypatch.setattr(features, "_features", None)
    assert cached(backbone=load_backbone(write_tiny_qwen(tmp_path / "copy"))) == first


@pytest.mark.parametrize("setting", ["memory.taps=1,3", "memory.read_layers=2"])
def test_other_layers(cached, setting):
    assert_not_stale(cached, setting)


def test_another_stream(cached):
    assert_not_stale(cached, stream=1)


def test_another_basis(cached, tiny_memory):
    basis = Memory.load(tiny_memory).network.basis
    assert_not_stale(cached, basis=jax.tree.map(lambda x: 2 * x, basis))


def test_another_dtype(cached, tiny_model):
    assert_not_stale(cached, backbone=load_backbone(tiny_model, "bfloat16"))


def test_a_fine_tuning_that_the_revision_s_samples_miss(cached, tiny_model, tmp_path):
    path = write_tiny_qwen(tmp_path / "tuned") / "model.safetensors"
    tensors = safetensors.numpy.load_file(path)
    tensors["model.layers.0.self_attn.v_proj.bias"] += 1
    safetensors.numpy.save_file(tensors, path)
    revision = load_backbone(tiny_model).revision
    tuned = dataclasses.replace(load_backbone(path.parent), revision=revision)
    assert_not_stale(cached, backbone=tuned)


def test_a_file_cut_short_is_computed_again(cached, tmp_path):
    whole = cached()
    for path in (tmp_path / "all").iterdir():
        path.write_bytes(path.read_bytes()[:200])
    assert cached() == whole
