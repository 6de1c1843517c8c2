"""What a memory and its trainer rely on in every rule, as a test for a rule of your own.

>>> def test_my_rule():
...     check_rule(MyRule)
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.testing import assert_, assert_allclose, assert_array_equal, assert_equal

from jaxmem.ops.registry import check_rule_class
from jaxmem.ops.rule import (
    Recall,
    Rule,
    Writes,
    for_training,
    initial_params,
    jit_for_rule,
    largest_within,
    params_of,
    scan_states,
    scan_writes,
    state_bytes,
    static_part,
    traits_of,
    with_params,
)

__all__ = ["check_rule"]

SIZE, KEY_DIM, VALUE_DIM = 24, 16, 5
_REPEATS = 64


def check_rule(rule: type[Rule[Any]], **options: Any) -> None:
    """Raises an `AssertionError` that names the first promise that `rule` breaks.

    The rule is tried at a small size, both as a memory would make it and as training would.
    One that learns is tried with its initial parameters.
    """
    check_rule_class(rule)
    fields = {"size": 1, "key_dim": KEY_DIM, "value_dim": VALUE_DIM, **traits_of(rule).options}
    smallest = static_part(rule(**fields | options))
    used = dataclasses.replace(smallest, size=min(SIZE, smallest.max_size))
    for each in dict.fromkeys([used, for_training(used, SIZE)]):
        ready = with_params(each, initial_params(each, jax.random.key(0)))
        for promise in PROMISES:
            try:
                promise(ready)
            except Exception as error:
                words = promise.__name__.replace("_", " ")
                raise AssertionError(f"{each} breaks the promise that {words}") from error


def stream(seed: int = 0) -> Any:
    """Six chunks of eight tokens, in NumPy: more than fit, with padding and repeated keys."""
    rng = np.random.default_rng(seed)
    keys = rng.normal(size=(6, 8, KEY_DIM))
    keys[4, 2] = keys[4, 6] = keys[3, 1] + 0.01 * keys[0, 0]
    keys /= np.linalg.norm(keys, axis=-1, keepdims=True)
    gates, log_decay = rng.uniform(0.01, 1, (6, 8)), -0.05 * rng.random((6, 8))
    gates[1, 5:] = log_decay[1, 5:] = gates[2] = log_decay[2] = 0
    arrays: list[Any] = [keys, rng.uniform(-1, 1, (6, 8, VALUE_DIM)), gates, log_decay]
    return Writes(*(x.astype(np.float32) for x in arrays))


def queries_for(writes: Writes) -> Float[Any, "Q K"]:
    """Between two stored keys each, so that the softmax of a table has a gradient."""
    mixed = writes.keys[4] + writes.keys[5]
    return mixed / np.linalg.norm(mixed, axis=-1, keepdims=True)


def part(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


def written(rule: Rule[Any], writes: Writes) -> Any:
    return scan_writes(rule, rule.init(), writes)


def recalled(rule: Rule[Any], writes: Writes, queries: Float[Array, "Q K"]) -> Float[Array, "Q V"]:
    return _read(rule, written(rule, writes), queries).values


def the_state_keeps_its_shapes_and_types(rule: Rule[Any]) -> None:
    def shapes(dtype: Any) -> Writes:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, dtype), stream())

    def form(state: Any) -> list[Any]:
        return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(state)]

    for dtype in (jnp.float32, jnp.bfloat16):
        after = jax.eval_shape(functools.partial(written, rule), shapes(dtype))
        assert_equal(form(after), form(jax.eval_shape(rule.init)))


def an_empty_state_recalls_zeros_with_finite_gradients(rule: Rule[Any]) -> None:
    queries = queries_for(stream())
    queries[0] = 0
    values, confidence = _read(rule, rule.init(), queries)
    assert_array_equal(values, np.zeros((8, VALUE_DIM), np.float32), strict=True)
    assert_array_equal(confidence, np.zeros(8, np.float32), strict=True)
    _assert_finite(jax.jit(jax.grad(lambda at: _total(rule.read(rule.init(), at))))(queries))


def what_is_written_often_is_recalled_with_more_confidence(rule: Rule[Any]) -> None:
    """How many writes that takes, and at what length the value comes back, is up to the rule."""
    chunk = part(stream(), 5)._replace(gates=np.eye(8, dtype="f")[0], log_decay=np.zeros(8, "f"))
    states = scan_states(rule, rule.init(), jax.tree.map(lambda x: np.stack([x] * _REPEATS), chunk))
    read = jax.jit(jax.vmap(lambda state: rule.read(state, chunk.keys)))
    values, confidence = jax.device_get(read(states))
    found, wanted = values[:, 0], chunk.values[0]
    alike = found @ wanted > 0.95 * np.linalg.norm(found, axis=-1) * np.linalg.norm(wanted)
    assert_(alike.any(), f"{_REPEATS} writes of {wanted} gave {found[-1]}")
    assert_((confidence[:, 0] > confidence[:, 1:].max(axis=-1))[alike].any(), str(confidence[-1]))


def a_chunk_of_padding_changes_no_bit(rule: Rule[Any]) -> None:
    padding = stream(1)._replace(gates=np.zeros((6, 8), "f"), log_decay=np.zeros((6, 8), "f"))
    for state in (rule.init(), written(rule, stream())):
        _assert_same_bits(scan_writes(rule, state, padding), state)


def what_padding_holds_does_not_matter(rule: Rule[Any]) -> None:
    writes, other = stream(), stream()
    for keys, values in ((writes.keys[1, :3], 1), (1e20, -3e38)):
        other.keys[1, 5:], other.values[1, 5:] = keys, values
        _assert_same_bits(written(rule, other), written(rule, writes))


def training_gets_finite_gradients_whatever_padding_holds(rule: Rule[Any]) -> None:
    trained, writes = for_training(rule, SIZE), stream()
    writes.keys[1, 5:], writes.values[1, 5:], writes.keys[2] = 1e20, -3e38, 0
    queries = stream().keys
    queries[2] = 0

    def total(params: Any, chunk: Writes, queries: Float[Array, "Q K"]) -> Float[Array, ""]:
        bound = with_params(trained, params)
        # Twice, since a rule with momentum may show a write only after the next.
        return _total(bound.read(bound.write(bound.write(bound.init(), chunk), chunk), queries))

    slopes_of = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (None, 0, 0)))
    _assert_finite(slopes := slopes_of(params_of(rule), writes, queries))
    assert_(slopes[1].values.any(), "no gradient reaches the values; see Traits.training_options")


def the_scan_equals_a_loop_that_compiles_once(rule: Rule[Any]) -> None:
    traces = []

    @jax.jit
    def write(state: Any, chunk: Writes) -> Any:
        traces.append(chunk)
        return rule.write(state, chunk)

    state, writes = rule.init(), stream()
    for index in range(6):
        state = write(state, part(writes, index))
    assert_equal(len(traces), 1)
    jax.tree.map(functools.partial(assert_allclose, atol=1e-5), state, written(rule, writes))


def states_under_vmap_do_not_touch_each_other(rule: Rule[Any]) -> None:
    streams = jax.tree.map(lambda *rows: np.stack(rows), stream(0), stream(1))
    together = jax.jit(jax.vmap(functools.partial(recalled, rule)))(streams, streams.keys[:, 5])
    for row in range(2):
        alone = recalled(rule, part(streams, row), streams.keys[row, 5])
        assert_allclose(together[row], alone, atol=1e-5)


def occupancy_is_a_share_or_none(rule: Rule[Any]) -> None:
    empty, used = (rule.occupancy(state) for state in (rule.init(), written(rule, stream())))
    assert_(empty is None if used is None else empty == 0 and 0 < used <= 1, f"{empty}, {used}")


def the_state_grows_with_its_size(rule: Rule[Any]) -> None:
    smallest = dataclasses.replace(static_part(rule), size=1)
    assert_equal(largest_within(smallest, state_bytes(rule)).size, rule.size)


PROMISES = (
    the_state_keeps_its_shapes_and_types,
    an_empty_state_recalls_zeros_with_finite_gradients,
    what_is_written_often_is_recalled_with_more_confidence,
    a_chunk_of_padding_changes_no_bit,
    what_padding_holds_does_not_matter,
    training_gets_finite_gradients_whatever_padding_holds,
    the_scan_equals_a_loop_that_compiles_once,
    states_under_vmap_do_not_touch_each_other,
    occupancy_is_a_share_or_none,
    the_state_grows_with_its_size,
)


@jit_for_rule
def _read(rule: Rule[Any], state: Any, queries: Float[Array, "Q K"]) -> Recall:
    return rule.read(state, queries)


def _total(recall: Recall) -> Float[Array, ""]:
    return recall.values.sum() + recall.confidence.sum()


def _assert_finite(tree: Any) -> None:
    assert_(all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)), "not finite")


def _assert_same_bits(ours: Any, theirs: Any) -> None:
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_(np.asarray(a).tobytes() == np.asarray(b).tobytes(), "the states differ")
