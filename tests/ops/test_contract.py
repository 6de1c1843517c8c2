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

KEY_DIM, VALUE_DIM = 16, 5
DIFFERENTIABLE = {name: rule(24, KEY_DIM, VALUE_DIM) for name, rule in ops.RULES.items()}
ALL = DIFFERENTIABLE | {"slots-int8": ops.Slots(24, KEY_DIM, VALUE_DIM, storage="int8")}

every_rule = pytest.mark.parametrize("rule", ALL.values(), ids=ALL)


def stream(seed=0):
    """Six chunks of eight tokens: more than fit, with padding and repeated keys."""
    rng = np.random.default_rng(seed)
    keys = rng.normal(size=(6, 8, KEY_DIM))
    keys[4, 2] = keys[4, 6] = keys[3, 1] + 0.01 * keys[0, 0]
    keys /= np.linalg.norm(keys, axis=-1, keepdims=True)
    gates, log_decay = rng.uniform(0.01, 1, (6, 8)), -0.05 * rng.random((6, 8))
    gates[1, 5:] = log_decay[1, 5:] = gates[2] = log_decay[2] = 0
    arrays = keys, rng.uniform(-1, 1, (6, 8, VALUE_DIM)), gates, log_decay
    return ops.Writes(*(x.astype(np.float32) for x in arrays))


def part(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


def queries_for(writes):
    """Between two stored keys each, so that the softmax of a table has a gradient."""
    mixed = writes.keys[4] + writes.keys[5]
    return mixed / np.linalg.norm(mixed, axis=-1, keepdims=True)


def written(rule, writes):
    return ops.scan_writes(rule, rule.init(), writes)


@functools.partial(jax.jit, static_argnums=0)
def read(rule, state, queries):
    return rule.read(state, queries)


def recalled(rule, writes, queries):
    return read(rule, written(rule, writes), queries).values


def assert_same_bits(a, b):
    for x, y in zip(a, b, strict=True):
        assert np.asarray(x).tobytes() == np.asarray(y).tobytes()


@pytest.mark.parametrize("name", ops.RULES)
def test_values_and_gradients_equal_the_reference(name):
    def results(function, writes, queries):
        values, pull_back = jax.vjp(functools.partial(function, ALL[name]), writes, queries)
        to_writes, to_queries = pull_back(jnp.cos(values))
        # At a gate of exactly 0 the derivative is one-sided, and a rule may give 0 instead.
        to_writes = to_writes._replace(gates=to_writes.gates * (writes.gates > 0))
        return values, *to_writes, to_queries

    writes = stream()
    actual = results(recalled, writes, queries_for(writes))
    expected = results(getattr(ops, f"{name}_reference"), writes, queries_for(writes))
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b, atol=1e-4 * np.abs(b).max(), equal_nan=False)
    _, to_keys, to_values, *_, to_queries = actual
    assert min(np.abs(x).max() for x in (to_keys, to_values, to_queries)) > 0.01


@every_rule
def test_an_empty_state_recalls_zeros_with_finite_gradients(rule):
    def total(queries):
        return sum(x.sum() for x in rule.read(rule.init(), queries))

    queries = queries_for(stream())
    queries[0] = 0
    values, confidence = read(rule, rule.init(), queries)
    assert_array_equal(values, np.zeros((8, VALUE_DIM), np.float32), strict=True)
    assert_array_equal(confidence, np.zeros(8, np.float32), strict=True)
    assert np.isfinite(jax.jit(jax.grad(total))(queries)).all()


@pytest.mark.parametrize("rule", DIFFERENTIABLE.values(), ids=DIFFERENTIABLE)
def test_padding_of_zeros_has_finite_gradients_under_vmap(rule):
    def total(writes):
        state = rule.write(rule.init(), writes)
        return sum(x.sum() for x in rule.read(state, writes.keys))

    writes = stream()
    writes.keys[writes.gates == 0] = 0
    assert all(np.isfinite(x).all() for x in jax.jit(jax.vmap(jax.grad(total)))(writes))


@every_rule
def test_what_was_written_is_recalled_with_more_confidence(rule):
    writes = stream()
    writes.gates[:] = writes.log_decay[:] = 0
    writes.gates[5, 0] = 1
    recall = read(rule, written(rule, writes), writes.keys[5])
    assert_allclose(recall.values[0], writes.values[5, 0], atol=0.05)
    assert recall.confidence[0] > 1.3 * recall.confidence[1:].max()


@every_rule
def test_a_chunk_of_padding_changes_no_bit(rule):
    padding = stream(1)._replace(gates=np.zeros((6, 8), "f"), log_decay=np.zeros((6, 8), "f"))
    for state in (rule.init(), written(rule, stream())):
        assert_same_bits(ops.scan_writes(rule, state, padding), state)


@every_rule
def test_what_padding_holds_does_not_matter(rule):
    writes, other = stream(), stream()
    other.keys[1, 5:], other.values[1, 5:] = writes.keys[1, :3], 1
    assert_same_bits(written(rule, other), written(rule, writes))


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
def test_the_scan_equals_a_loop_that_compiles_once(rule):
    traces = []

    @jax.jit
    def write(state, chunk):
        traces.append(None)
        return rule.write(state, chunk)

    state, writes = rule.init(), stream()
    for index in range(6):
        state = write(state, part(writes, index))
    assert len(traces) == 1
    for a, b in zip(state, written(rule, writes), strict=True):
        assert_allclose(a, b, atol=1e-5)


@every_rule
def test_states_under_vmap_do_not_touch_each_other(rule):
    streams = jax.tree.map(lambda *rows: np.stack(rows), stream(0), stream(1))
    together = jax.jit(jax.vmap(functools.partial(recalled, rule)))(streams, streams.keys[:, 5])
    for row in range(2):
        alone = recalled(rule, part(streams, row), streams.keys[row, 5])
        assert_allclose(together[row], alone, atol=1e-5)


@every_rule
def test_the_state_keeps_its_types_given_bfloat16(rule):
    writes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, jnp.bfloat16), stream())
    assert jax.eval_shape(functools.partial(written, rule), writes) == jax.eval_shape(rule.init)


@every_rule
def test_occupancy_is_a_share_or_none(rule):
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


@pytest.mark.parametrize("name", ["ridge", "slots", "slots-int8"])
def test_the_state_of_another_size_or_rule_is_refused(name):
    rule, chunk = ALL[name], part(stream(), 0)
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
