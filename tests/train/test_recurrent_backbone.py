"""Both kinds of memory on a backbone with recurrent layers."""

import jax
import numpy as np
import pytest

from jaxmem import Memory, load_backbone
from jaxmem.train import train
from jaxmem.train.associative import teacher
from jaxmem.train.associative.examples.annotation import ExampleBuilder
from jaxmem.train.workdir import read_metrics
from tests.tiny import HYBRID, write_tiny_qwen
from tests.tiny_training import episodic_config, tiny_config
from tests.train.test_examples import STREAM

pytestmark = pytest.mark.slow


def two_layers(folder, *kinds):
    layers = {"num_hidden_layers": 2, "layer_types": [f"{kind}_attention" for kind in kinds]}
    return write_tiny_qwen(folder / "model", **HYBRID | layers)


def test_each_probe_of_the_teacher_reads_as_it_would_alone(tiny_hybrid):
    backbone, config = load_backbone(tiny_hybrid), tiny_config(tiny_hybrid)
    example = ExampleBuilder(backbone, config.memory, config.train, [0]).build(STREAM)
    ids, _, parts, reach = prompt = teacher._prompt(backbone, example)[0]
    logits = np.asarray(backbone.decoder.head(teacher._read_in_turn(backbone.decoder, prompt)))
    assert len(set(reach[parts > 2])) > 1
    for number in range(3, parts.max() + 1):
        own = parts == number
        seen = (np.arange(len(ids)) < reach[own][0]) | (parts == 2) | own
        alone = np.asarray(backbone.logits([ids], seen[None]))[0]
        np.testing.assert_allclose(logits[own], alone[own], atol=2e-4)
    assert teacher.teach(backbone, backbone, example).expected_rows.any()


def test_an_associative_memory_trains_through_recurrent_layers(tmp_path):
    steps = "warmup.steps=0", "train.steps=2", "memory.taps=1,", "memory.read_layers=1,"
    train(tiny_config(two_layers(tmp_path, "linear", "linear"), *steps), run := tmp_path / "run")
    assert 0 < read_metrics(run)[-1]["gradient_norm"] < np.inf
    memory = Memory.load(run)
    assert isinstance(memory.ask(memory.write(memory.empty(), "Bo hums."), "Who hums?"), str)


def test_an_episodic_memory_adapts_both_kinds_of_layer(tmp_path):
    steps = "warmup.steps=0", "train.steps=3", "train.batch=2", "calibration=0"
    model, layers = two_layers(tmp_path, "linear", "full"), ("taps=1,2", "plain_layers=0")
    train(episodic_config(model, *steps, *(f"memory.{x}" for x in layers)), tmp_path / "run")
    memory = Memory.load(tmp_path / "run")
    learnt = [x for x in jax.tree.leaves_with_path(memory.network) if "widen" in str(x[0])]
    assert len(learnt) == 6
    assert all(np.isfinite(x).all() and np.any(x) for _, x in learnt)
