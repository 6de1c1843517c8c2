"""The gradient that eviction passes to the gates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem import Memory, ops
from jaxmem.train.associative.eviction import with_gate_gradient
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.associative.features import Frozen, loader
from jaxmem.train.associative.objective import AssociativeObjective
from jaxmem.train.inputs.feeding import stacked
from jaxmem.train.inputs.sources import Sources
from tests.tiny_training import tiny_config
from tests.train.test_step import random_network

RULE = ops.Slots(size=8, key_dim=32, value_dim=32)
CODES = jnp.eye(32)  # Token n has row n as its key and as its value.


def read(gates, asked, written=32):
    """From the rule itself, and with the gradient."""
    writes = ops.Writes(CODES, CODES, gates, jnp.zeros(32))
    chunks = jax.tree.map(lambda x: x[:written].reshape(-1, 2, *x.shape[1:]), writes)
    recall = RULE.read(ops.scan_writes(RULE, RULE.init(), chunks), CODES[asked])
    return recall, with_gate_gradient(RULE, recall, CODES[asked], writes, jnp.arange(32) < written)


def error(gates, asked, written=32):
    return jnp.sum((read(gates, asked, written)[1].values - CODES[asked]) ** 2)


def test_no_value_changes():
    jax.tree.map(np.testing.assert_array_equal, *read(jnp.full(32, 0.05), jnp.arange(32)))


def test_only_a_token_that_was_lost_is_pulled_up():
    slopes = jax.jit(jax.grad(error), static_argnums=2)
    lost, held, unwritten = (slopes(jnp.full(32, 0.05), jnp.array([n]), 16) for n in (2, 15, 20))
    assert lost[2] < 0 < np.delete(lost, 2).min()
    assert not held.any() and not unwritten.any()


def test_descent_keeps_the_tokens_that_are_asked_for():
    asked, logits = jnp.array([0, 5, 9, 14]), jnp.full(32, -3.0)
    step = jax.jit(jax.value_and_grad(lambda x: error(jax.nn.sigmoid(x), asked)))
    assert step(logits)[0] > 4
    for _ in range(10):
        logits -= 0.05 * step(logits)[1]
    assert step(logits)[0] < 1e-3


def gradient_of_step(tiny_model, tiny_memory, tmp_path, overflow, *more):
    config = tiny_config(
        tiny_model,
        *("memory.rule=slots", "memory.state_bytes=1000000", f"train.overflow={overflow}"),
        *("memory.keys=mixed", "loss.arm=uniform", *more),
    )
    untrained, objective = Memory.load(tiny_memory), AssociativeObjective.of("train", config)
    backbone, network = untrained.backbone, random_network(untrained, config.memory)
    example = next(iter(Mixture.of("train", config, backbone, Sources.open(config))))
    frozen, keys = Frozen.of(backbone.decoder, network), objective.keys(jax.random.key(0), 0)
    batch = stacked([loader(backbone, frozen, tmp_path)(example)])
    loss = jax.grad(lambda *given: objective.totals(*given, keys)["loss"])
    assert objective.rule.size * overflow == example.chunks.ids.size
    return jax.jit(loss)(network.learned, frozen, batch)


@pytest.mark.parametrize("overflow", [1, 4])
def test_retention_reaches_the_gates_if_a_stream_overflows_and_else_the_values(
    tiny_model, tiny_memory, tmp_path, overflow
):
    alone = ("loss.lm=0", "loss.absorption=0", "loss.teaching=0")
    gradient = gradient_of_step(tiny_model, tiny_memory, tmp_path, overflow, *alone)
    slopes = gradient.encoder.gates.kernel[...]
    assert np.isfinite(slopes).all() and slopes.any() == (overflow > 1)
    assert gradient.encoder.marks.kernel[...].any() == (overflow == 1)
    assert gradient.readout.choose.kernel[...].any() == (overflow == 1)


def test_of_the_readout_only_inner_reads_learn_from_a_stream_that_overflows(
    tiny_model, tiny_memory, tmp_path
):
    gradient = gradient_of_step(tiny_model, tiny_memory, tmp_path, 4, "memory.read_layers=[2]")
    assert gradient.encoder.marks.kernel[...].any()
    assert gradient.readout.inner[0].kernel[...].any()
    assert not gradient.readout.choose.kernel[...].any()
    assert not gradient.readout.directions[...].any()
