"""Rules with parameters, which are trained and stored with the memory."""

import dataclasses
import runpy
import tomllib
import unittest.mock
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmem
from jaxmem import InputError, Memory, ops
from jaxmem.ops import contract
from jaxmem.ops.contract import KEY_DIM, VALUE_DIM, queries_for, recalled, stream
from jaxmem.ops.overlap import overlap
from jaxmem.ops.platforms import accelerator_forms
from jaxmem.ops.rule import for_training
from jaxmem.train.loop import train
from tests.memory.test_own_rule import Sum
from tests.tiny_training import stopped_after, tiny_config

EXAMPLE = Path(__file__).parents[2] / "examples" / "titans_rule"
PROJECT = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
MODULE, NAME = PROJECT["entry-points"]["jaxmem.rules"]["titans"].split(":")
Titans = runpy.run_path(EXAMPLE / f"{MODULE}.py")[NAME]


@dataclasses.dataclass(frozen=True)
class Gentle(ops.Delta):
    """Its one parameter suits any size."""

    params: Any = None

    def init_params(self, key):
        return 0.1

    def write(self, state, writes):
        return super().write(state, writes._replace(gates=self.params * writes.gates))


@pytest.fixture(autouse=True)
def _registered():
    with unittest.mock.patch.dict(ops.RULES, titans=Titans):
        yield


def started(rule):
    return dataclasses.replace(rule, params=rule.init_params(jax.random.key(0)))


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Titans, Gentle])
def test_a_rule_that_learns_keeps_the_contract(rule):
    contract.check_rule(rule)


def test_recall_may_take_many_writes_but_must_come():
    promise = contract.what_is_written_often_is_recalled_with_more_confidence
    promise(Gentle(24, KEY_DIM, VALUE_DIM, params=0.1))
    for rate in (0.0, -0.01):
        with pytest.raises(AssertionError, match="64 writes of"):
            promise(Gentle(24, KEY_DIM, VALUE_DIM, params=rate))


def test_misplaced_arrays_and_missing_parameters_are_named():
    @dataclasses.dataclass(frozen=True)
    class Scaled(ops.Delta):
        gain: jax.Array = dataclasses.field(default_factory=lambda: jnp.ones(3))

    class Fieldless(ops.Delta):
        init_params = Gentle.init_params

    with pytest.raises(InputError, match="arrays belong in its field `params`"):
        contract.check_rule(Scaled)
    with pytest.raises(InputError, match="lacks the field `params: Any = None`"):
        contract.check_rule(Fieldless)
    with pytest.raises(InputError, match="not None; its init_params makes them"):
        contract.written(Gentle(24, KEY_DIM, VALUE_DIM), stream())


def test_a_rule_is_sized_without_counting_or_misfitting_its_parameters():
    unit = 2 * 4 * (KEY_DIM + VALUE_DIM)
    rule = ops.largest_within(Titans(1, KEY_DIM, VALUE_DIM), 24 * unit + 1)
    assert (rule.size, ops.state_bytes(rule)) == (24, 24 * unit)
    with pytest.raises(InputError, match="Titans of size 12 takes params like"):
        ops.largest_within(started(rule), 12 * unit)
    assert ops.largest_within(Gentle(24, 16, 5, params=0.3), 200) == Gentle(10, 16, 5, params=0.3)
    for kind, size in ((Titans, 24), (Gentle, 8)):
        table = type("Table", (kind,), {"traits": ops.Traits(row_per_token=True)})
        assert for_training(table(24, 16, 5), 8).size == size


@pytest.mark.parametrize("forms", [unittest.mock.MagicMock, accelerator_forms], ids=["cpu", "gpu"])
def test_a_scan_gives_the_parameters_their_gradient(forms):
    def total(rate):
        return recalled(Gentle(24, KEY_DIM, VALUE_DIM, rate), stream(), queries_for(stream())).sum()

    with forms():
        slope = jax.jit(jax.grad(total))(0.5)
        assert_allclose(slope, (total(0.51) - total(0.49)) / 0.02, rtol=0.01)


def test_retention_loss_reaches_every_parameter():
    rule, chunks = started(Titans(24, KEY_DIM, VALUE_DIM)), stream()
    facts = chunks.keys[:2, :1], chunks.values[:2, :1]

    def loss(params):
        bound = dataclasses.replace(rule, params=params)

        def score(state, fact):
            return -jnp.mean((bound.read(state, fact[0]).values - fact[1]) ** 2)

        options = {"born": jnp.array([1, 2]), "key": jax.random.key(0), "arm": "uniform"}
        return jaxmem.retention_loss(
            bound.write, score, bound.init(), chunks, facts, **options
        ).loss

    slopes = jax.jit(jax.grad(loss))(rule.params)
    assert all(np.isfinite(x).all() and x.any() for x in jax.device_get(slopes).values())


def test_the_overlap_of_an_outside_rule_is_measured():
    class Opaque(ops.Delta):
        def read(self, state, queries):
            return super().read(state, queries)

    cosines = np.linspace(-1, 1, 21, dtype=np.float32)
    measure = jax.jit(overlap, static_argnums=0)
    assert_array_equal(measure(ops.Ridge(24, 32, 5), cosines), cosines**2)
    assert_allclose(measure(Opaque(256, 32, 5), cosines), cosines**2, atol=0.05)
    assert_allclose(measure(Sum(32, 32, 5), cosines), cosines, atol=1e-5)


def test_parameters_are_stored_and_suited_to_another_rule_or_size(tiny_memory, tmp_path, caplog):
    plain = Memory.load(tiny_memory)
    loading = {"backbone": plain.backbone}
    first = Memory.load(tiny_memory, rule=Gentle, **loading)
    assert "Gentle was not trained" in caplog.text
    assert first.rule.params == np.float32(0.1)
    first.network.learned.rule_params = jnp.float32(0.75)
    first.save(tmp_path / "gentle")
    smaller = Memory.load(tmp_path / "gentle", state_bytes=4096, **loading)
    assert (smaller.rule.params, smaller.state_bytes) == (0.75, 4096)
    untrained = Memory.load(tiny_memory, rule=Gentle, **loading)
    assert len({x.fingerprint for x in (plain, untrained, smaller)}) == 3
    back = Memory.load(tmp_path / "gentle", rule="delta", **loading)
    assert back.fingerprint == plain.fingerprint

    Memory.load(tiny_memory, rule="titans", **loading).save(tmp_path / "titans")
    for changes in ({"state_bytes": 4096}, {"rule": Gentle}):
        with pytest.raises(InputError, match=r"learnt rule parameters .*'first': \(32, 32\)"):
            Memory.load(tmp_path / "titans", **changes, **loading)
    with pytest.raises(InputError, match=r"rule_options\.params does not suit Titans"):
        Memory.load(tmp_path / "titans", rule_options={"params": 1}, **loading)


@pytest.mark.slow
def test_training_learns_resumes_and_exports_the_parameters(tiny_model, tmp_path):
    steps = ("memory.rule=titans", "warmup.steps=1", "train.steps=3", "save_every=1")
    config = tiny_config(tiny_model, *steps)
    train(config, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt), stopped_after(2):
        train(config, tmp_path / "resumed")
    train(config, tmp_path / "resumed")
    before, memory, resumed = (
        Memory.load(tmp_path / x) for x in ("whole/warmup", "whole", "resumed")
    )
    assert before.rule.params["step_logit"] == 0
    for name, learnt in memory.rule.params.items():
        assert (learnt != before.rule.params[name]).any()
    assert resumed.fingerprint == memory.fingerprint

    state = memory.write_to_file(tmp_path / "state", "The vault code is 7391.")
    assert state["mlp"]["second"].any()
    question = "What is the vault code?"
    assert resumed.ask(resumed.load_state(tmp_path / "state"), question) == memory.ask(
        state, question
    )


@pytest.mark.slow
def test_init_from_keeps_the_parameters_that_fit(tiny_model, tiny_memory, tmp_path):
    def start(name, source, *changes):
        settings = ("warmup.steps=0", "train.steps=0", f"init_from={source}", *changes)
        train(tiny_config(tiny_model, *settings), tmp_path / name)
        return Memory.load(tmp_path / name)

    first = start("first", tiny_memory, "memory.rule=titans")
    titans = (tmp_path / "first", "memory.rule=titans", "seed=1")
    assert start("same", *titans).fingerprint == first.fingerprint
    assert start("small", *titans, "memory.state_bytes=4096").rule.params["first"].shape == (32, 8)
    assert start("delta", tmp_path / "first").fingerprint == Memory.load(tiny_memory).fingerprint
