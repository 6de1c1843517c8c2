"""What the table keeps, replaces and evicts."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxmem import ops
from jaxmem.errors import InputError
from jaxmem.ops.reference import _fill_table

FACT, NAME, PROSE = 1.0, 0.15, 0.01
TOKENS = 3

# Keys are angles on a circle, in degrees: those up to 25 apart match, those from 26 do not.
A, B, C, D, E, F = range(0, 360, 60)


@pytest.fixture(params=["float32", "int8"])
def rule(request):
    return ops.Slots(4, 2, 1, storage=request.param)


def keys_at(degrees):
    radians = np.radians(degrees)
    return np.stack([np.cos(radians), np.sin(radians)], axis=-1).astype(np.float32)


def as_writes(chunks):
    """Chunks of (angle, value, gate), where a value is a whole number that int8 holds exactly."""
    padded = np.float32([chunk + [(0, 0, 0)] * (TOKENS - len(chunk)) for chunk in chunks])
    angles, values, gates = np.moveaxis(padded, -1, 0)
    return ops.Writes(keys_at(angles), values[..., None] / 127, gates, 0 * gates)


def held(rule, *chunks):
    """The values in the table after these chunks."""
    state, writes = rule.init(), as_writes(chunks)
    for index in range(len(chunks)):
        state = ops.scan_writes(rule, state, ops.Writes(*(x[index : index + 1] for x in writes)))
    values = np.asarray(state.values)[np.asarray(state.expiry) > 0, 0]
    return sorted(round(127 * float(value) / rule.value_scale) for value in values)


def test_a_matching_key_replaces_its_slot(rule):
    assert held(rule, [(A, 1, FACT), (B, 2, FACT)], [(A + 20, 3, FACT)]) == [2, 3]
    assert held(rule, [(A, 1, FACT), (B, 2, FACT)], [(A + 30, 3, FACT)]) == [1, 2, 3]


def test_the_later_of_two_tokens_wins(rule):
    assert held(rule, [(A, 1, FACT), (B, 2, FACT), (A + 5, 3, FACT)]) == [2, 3]
    assert held(rule, [(A, 1, FACT)], [(A - 20, 2, FACT), (A + 20, 3, FACT)]) == [3]


def test_nothing_is_dropped_while_there_is_room(rule):
    chunks = [(A, 1, 1e-30)], [(B, 2, PROSE)], [(C, 3, FACT)], [(D, 4, FACT)]
    assert held(rule, *chunks) == [1, 2, 3, 4]


def test_prose_goes_first_and_in_order(rule):
    full = [(A, 1, FACT)], [(B, 2, PROSE)], [(C, 3, PROSE)], [(D, 4, FACT)]
    assert held(rule, *full, [(E, 5, PROSE)]) == [1, 3, 4, 5]
    assert held(rule, *full, [(E, 5, FACT), (F, 6, FACT)]) == [1, 4, 5, 6]


def test_facts_go_oldest_first_whatever_their_gates(rule):
    full = [(A, 1, 1.0)], [(B, 2, 0.61)], [(C, 3, 0.9)], [(D, 4, 0.7)]
    assert held(rule, *full, [(E, 5, FACT)]) == [2, 3, 4, 5]


def test_a_slot_matched_by_the_chunk_is_not_evicted(rule):
    full = [(A, 1, FACT)], [(B, 2, FACT)], [(C, 3, FACT)], [(D, 4, FACT)]
    assert held(rule, *full, [(E, 5, FACT), (A, 6, FACT)]) == [3, 4, 5, 6]


def test_a_replacement_keeps_the_later_expiry(rule):
    rest = [(B, 3, NAME)], [(C, 4, NAME), (D, 5, NAME)], [(E, 6, NAME)]
    assert held(rule, [(A, 1, FACT)], [(A, 2, NAME)], *rest) == [2, 4, 5, 6]
    assert held(rule, [(A, 1, FACT), (A, 2, NAME)], *rest) == [2, 4, 5, 6]


def test_decay_widens_what_a_token_replaces_in_the_table_alone(rule):
    writes = as_writes([[(A, 1, FACT)], [(A + 40, 2, FACT), (A + 80, 3, FACT)]])
    writes = writes._replace(log_decay=np.full_like(writes.gates, np.log(0.7)))
    state = ops.scan_writes(rule, rule.init(), writes)
    assert_allclose(state.values[:, 0] / rule.value_scale * 127, [2, 3, 0, 0], atol=1e-4)


def test_prose_replaces_nothing(rule):
    assert held(rule, [(A, 1, FACT), (A, 2, PROSE)], [(A, 3, PROSE)]) == [1, 2, 3]
    assert held(rule, [(A, 1, PROSE)], [(A, 2, FACT)]) == [2]


def test_order_survives_a_clock_beyond_float32(rule):
    state = rule.init()._replace(clock=np.int32(2**30))
    chunks = [[(angle, value, FACT)] for value, angle in enumerate((A, B, C, D, E, F))]
    state = ops.scan_writes(rule, state, as_writes(chunks))
    assert_allclose(state.values[:, 0] / rule.value_scale * 127, [4, 5, 2, 3], atol=1e-4)


def test_one_token_and_one_query_at_a_time(rule):
    writes = as_writes([[(A, 1, FACT)], [(D, 2, FACT)], [(A, 127, FACT)]])
    state = ops.scan_writes(rule, rule.init(), ops.Writes(*(x[:, :1] for x in writes)))
    assert_allclose(jax.jit(rule.read)(state, keys_at([A])).values, [[1]], atol=1e-6)
    assert rule.occupancy(state) == 0.5


def test_empty_slots_take_no_part_in_a_read(rule):
    state = ops.scan_writes(rule, rule.init(), as_writes([[(A, 127, FACT)]]))
    recall = jax.jit(rule.read)(state, keys_at([0, 60, 180]))
    assert_allclose(recall.values, 1, atol=1e-6)
    assert_allclose(recall.confidence, [1, 0.5, -1], atol=1e-6)
    assert rule.occupancy(state) == 0.25


# No key lies midway between two that it matches, where rounding would pick the slot.
angles = st.sampled_from([0, 3, 12, 19, 41, 55, 90, 108, 180, 270])
tokens = st.tuples(angles, st.integers(-127, 127), st.sampled_from([0, PROSE, NAME, 0.3, FACT]))


@given(st.lists(st.lists(tokens, min_size=TOKENS, max_size=TOKENS), min_size=6, max_size=6))
def test_the_table_holds_what_the_reference_holds(chunks):
    rule, writes = ops.Slots(4, 2, 1), as_writes(chunks)
    table = _fill_table(rule, writes)
    assert held(rule, *chunks) == sorted(chunks[chunk][token][1] for chunk, token in table)


def test_int8_recalls_what_the_reference_does_at_real_widths():
    rng = np.random.default_rng(0)
    rule = ops.Slots(100, 192, 128, storage="int8")
    keys = rng.standard_normal((5, 32, 192), np.float32)
    keys[4, :8] = keys[3, :8] + 0.2 * keys[0, :8]
    keys /= np.linalg.norm(keys, axis=-1, keepdims=True)
    gates = 0.1 + 0.9 * rng.random((5, 32), np.float32)  # All of them may replace.
    writes = ops.Writes(keys, rng.uniform(-1, 1, (5, 32, 128)).astype("f"), gates, 0 * gates)
    recall = jax.jit(rule.read)(ops.scan_writes(rule, rule.init(), writes), keys[4])
    assert_allclose(recall.values, ops.slots_reference(rule, writes, keys[4]), atol=0.51 / 127)
    assert_allclose(recall.confidence, 1, atol=0.005)


def test_a_chunk_longer_than_the_table_is_refused(rule):
    rule = dataclasses.replace(rule, size=2)
    with pytest.raises(InputError, match="3 tokens does not fit in 2 slots"):
        held(rule, [(A, 1, FACT)])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"storage": "int"}, "did you mean 'int8'"),
        ({"match": 0}, "match must be"),
        ({"horizon": -1}, "horizon must be"),
        ({"sharpness": float("nan")}, "sharpness must be"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    with pytest.raises(InputError, match=message):
        ops.Slots(4, 2, 1, **setting)
