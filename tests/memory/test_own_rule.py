"""A researcher's own rule, given as a class or installed as a package."""

import dataclasses
import sys
import unittest.mock
from pathlib import Path

import numpy as np
import pytest

from jaxmem import InputError, Memory, ops
from jaxmem.memory import storage
from jaxmem.ops import registry
from jaxmem.train import load_config
from jaxmem.train.associative.objective import AssociativeObjective
from jaxmem.train.workdir import refuse_change

EXAMPLE = Path(__file__).parents[2] / "examples" / "ring_rule"


class Unchanged(ops.Slots):
    pass


@dataclasses.dataclass(frozen=True)
class Sum:
    """It declares no traits, and its state is a bare array."""

    size: int
    key_dim: int
    value_dim: int
    rate: float | None = None

    @property
    def max_size(self):
        return self.key_dim

    def init(self):
        return np.zeros((self.size, self.value_dim), np.float32)

    def write(self, state, writes):
        return state + writes.keys.T[: self.size] @ (writes.gates[:, None] * writes.values)

    def read(self, state, queries):
        values = queries[:, : self.size] @ state
        return ops.Recall(values, abs(values).max(axis=-1))

    def occupancy(self, state):
        return None


@pytest.fixture(autouse=True)
def _new_process():
    with unittest.mock.patch.dict(ops.RULES):
        yield


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes the entry point of a package visible."""

    def install(package, entry):
        (info := tmp_path / package / f"{package}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[jaxmem.rules]\n{entry}\n")
        monkeypatch.syspath_prepend(info.parent)

    monkeypatch.syspath_prepend(EXAMPLE)
    return install


def test_an_unchanged_subclass_behaves_as_its_parent(tiny_memory, monkeypatch):
    parent, child = (
        Memory.load(tiny_memory, rule=rule, state_bytes=2**16) for rule in ("slots", Unchanged)
    )
    assert type(child.rule) is Unchanged
    assert dataclasses.asdict(child.rule) == dataclasses.asdict(parent.rule)
    assert child.network.learned.encoder.forgets_locally
    monkeypatch.setitem(ops.RULES, "mine", Unchanged)
    ours, theirs = (
        AssociativeObjective.of("train", load_config("smoke", [f"memory.rule={name}"]))
        for name in ("mine", "slots")
    )
    assert dataclasses.asdict(ours.rule) == dataclasses.asdict(theirs.rule)
    assert (ours.rule.storage, ours.rule.size) == ("float32", 4 * 64)


def test_a_rule_without_traits_is_written_saved_and_asked(tiny_memory, tmp_path):
    memory = Memory.load(tiny_memory, rule=Sum, rule_options={"rate": "0.5"})
    state = memory.write_to_file(tmp_path / "state", "Ada is 3.")
    assert np.abs(state).max() > 0
    memory.save(tmp_path)
    del ops.RULES["Sum"]
    with pytest.raises(InputError, match=r"unknown rule 'Sum'.*give Memory.load its class"):
        Memory.load(tmp_path)
    again = Memory.load(tmp_path, rule=Sum)
    assert again.rule == Sum(32, 32, 32, rate=0.5)
    np.testing.assert_array_equal(again.load_state(tmp_path / "state"), state)
    assert again.answer([state], ["Who?"]) == memory.answer([state], ["Who?"])
    assert Memory.load(tmp_path, rule="delta").config.rule_options == {}


def test_an_installed_rule_takes_its_name_and_options(install):
    install("ring", "ring = ring_rule:Ring")
    config = load_config("smoke", ["memory.rule=ring", "memory.rule_options.least_gate=0.3"])
    rule = config.memory.make_rule()
    assert (type(rule).__name__, rule.least_gate) == ("Ring", 0.3)
    assert registry.name_rule(type(rule)) == "ring"
    plain = load_config("smoke", ["memory.rule=ring"])
    for before, now, was in ((config, plain, "0.3"), (plain, config, "unset")):
        with pytest.raises(InputError, match=f"rule_options.least_gate was {was}"):
            refuse_change("run", *map(dataclasses.asdict, (before, now)))


def test_a_broken_or_ambiguous_installation_is_named(install):
    install("one", "ring = ring_rule:Absent")
    with pytest.raises(InputError, match="cannot load the rule 'ring', ring_rule:Absent"):
        registry.find_rule("ring")
    install("two", "ring = ring_rule:Ring")
    with pytest.raises(InputError, match="both installed as the rule 'ring'"):
        registry.find_rule("ring")


@pytest.mark.parametrize("name", ["trap:Rule", "trap.Rule", "trap"])
def test_a_name_in_a_weights_file_is_never_imported(tiny_memory, tmp_path, monkeypatch, name):
    (tmp_path / "trap.py").write_text("from jaxmem.ops import Delta as Rule")
    monkeypatch.syspath_prepend(tmp_path)
    arrays, header = storage.load(Path(tiny_memory, "memory", "memory.safetensors"), "memory")
    header["config"]["rule"] = name
    storage.save(tmp_path / "memory.safetensors", "memory", arrays, header)
    with pytest.raises(InputError, match="unknown rule"):
        Memory.load(tmp_path)
    assert "trap" not in sys.modules


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rule": Sum(1, 1, 1)}, "expected a rule's class"),
        ({"rule": dict}, "must be a frozen dataclass"),
        ({"rule": ops.Traits}, "lacks size, key_dim"),
        ({"rule_options": {"size": 3}}, "rule_options.size does not suit Delta"),
        ({"rule": "ridge", "rule_options": {"penality": 1}}, "did you mean 'penalty'"),
        ({"rule": "ridge", "rule_options": {"penalty": "big"}}, "penalty must be a finite number"),
    ],
)
def test_mistakes_are_named(tiny_memory, changes, message):
    with pytest.raises(InputError, match=message):
        Memory.load(tiny_memory, **changes)
