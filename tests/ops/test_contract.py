"""What every rule promises."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmem import ops
from jaxmem.errors import InputError
from jaxmem.ops import contract
from jaxmem.ops.contract import KEY_DIM, VALUE_DIM, part, queries_for, recalled, stream, written

DIFFERENTIABLE = {name: rule(24, KEY_DIM, VALUE_DIM) for name, rule in ops.RULES.items()}
ALL = DIFFERENTIABLE | {"slots-int8": ops.Slots(24, KEY_DIM, VALUE_DIM, storage="int8")}

every_rule = pytest.mark.parametrize("rule", ALL.values(), ids=ALL)


@pytest.mark.parametrize("name", ops.RULES)
@pytest.mark.parametrize("steep", [None, -16, -np.inf])
def test_values_and_gradients_equal_the_reference(name, steep):
    def results(function, writes, queries):
        values, pull_back = jax.vjp(functools.partial(function, ALL[name]), writes, queries)
        to_writes, to_queries = pull_back(jnp.cos(values))
        # At a gate of exactly 0 the derivative is one-sided, and a rule may give 0 instead.
        to_writes = to_writes._replace(gates=to_writes.gates * (writes.gates > 0))
        return values, *to_writes, to_queries

    writes = stream()
    if steep:  # On a third of the tokens, but not on the last few, or nothing would be left.
        writes.log_decay.flat[2:42:3] = steep
    actual = results(recalled, writes, queries_for(writes))
    expected = results(getattr(ops, f"{name}_reference"), writes, queries_for(writes))
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b, atol=1e-4 * np.abs(b).max(), equal_nan=False)
    _, to_keys, to_values, *_, to_queries = actual
    assert min(np.abs(x).max() for x in (to_keys, to_values, to_queries)) > 0.01


@every_rule
@pytest.mark.parametrize("promise", contract.PROMISES)
def test_the_contract(rule, promise):
    promise(rule)


@every_rule
def test_one_write_is_recalled_whole(rule):
    writes = stream()
    writes.gates[:] = writes.log_decay[:] = 0
    writes.gates[5, 0] = 1
    values, confidence = jax.jit(rule.read)(written(rule, writes), writes.keys[5])
    assert_allclose(values[0], writes.values[5, 0], atol=0.05)
    assert confidence[0] > 1.3 * confidence[1:].max()


def test_the_contract_names_the_promise_that_a_rule_breaks():
    class Leaky(ops.Ridge):
        def write(self, state, writes):
            state = super().write(state, writes)
            return state._replace(weights=0.99 * state.weights)

    with pytest.raises(AssertionError, match=r"Leaky.* that a chunk of padding changes no bit"):
        contract.check_rule(Leaky, penalty=0.01)


@pytest.mark.parametrize("rule", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_huge_padding_changes_neither_values_nor_gradients(rule):
    total = jax.jit(jax.value_and_grad(lambda w: recalled(rule, w, queries_for(stream())).sum()))
    writes, other = stream(), stream()
    other.keys[1, 5:], other.values[1, 5:] = 1e20, -3e38
    (expected, slopes), (actual, other_slopes) = total(writes), total(other)
    assert actual == expected
    assert np.isfinite(other_slopes.gates).all()
    assert_array_equal(other_slopes.keys, slopes.keys)
    assert_array_equal(other_slopes.values, slopes.values)


@every_rule
def test_a_table_fills_up(rule):
    shares = [rule.occupancy(state) for state in (rule.init(), written(rule, stream()))]
    assert shares in ([None, None], [0, 1])


@every_rule
def test_the_largest_rule_within_a_budget(rule):
    budget = sum(x.nbytes for x in rule.init())
    assert ops.state_bytes(rule) == budget
    assert ops.largest_within(dataclasses.replace(rule, size=1), budget) == rule
    assert ops.largest_within(rule, budget - 1).size == rule.size - 1
    for too_few in (-1, 0, 10):
        with pytest.raises(InputError, match=f"fits in {too_few} bytes; the smallest takes"):
            ops.largest_within(rule, too_few)


@every_rule
@pytest.mark.parametrize("field", ["size", "key_dim", "value_dim"])
@pytest.mark.parametrize("value", [0, -3, 2.5])
def test_a_bad_dimension_is_refused(rule, field, value):
    with pytest.raises(InputError, match=f"{field} must be a positive whole number, not {value}"):
        dataclasses.replace(rule, **{field: value})


@every_rule
def test_bad_shapes_are_refused(rule):
    chunk = part(stream(), 0)
    with pytest.raises(InputError, match="expected one chunk"):
        rule.write(rule.init(), stream())
    with pytest.raises(InputError, match=r"values of shape \(8, 5\), got \(8, 1\)"):
        rule.write(rule.init(), chunk._replace(values=chunk.values[:, :1]))
    with pytest.raises(InputError, match="expected queries"):
        rule.read(rule.init(), chunk.keys[0])


@every_rule
def test_the_state_of_another_size_or_rule_is_refused(rule):
    chunk = part(stream(), 0)
    for other in {*ALL.values(), dataclasses.replace(rule, size=23)} - {rule}:
        with pytest.raises(InputError, match="expected a state like"):
            rule.read(other.init(), chunk.keys)
        with pytest.raises(InputError, match="expected a state like"):
            rule.write(other.init(), chunk)


def test_a_subclass_may_add_to_the_state():
    class Counting(ops.Ridge):
        def init(self):
            return {"fit": super().init(), "writes": 0}

        def write(self, state, writes):
            return {"fit": super().write(state["fit"], writes), "writes": state["writes"] + 1}

    assert written(Counting(24, KEY_DIM, VALUE_DIM), stream())["writes"] == 6
