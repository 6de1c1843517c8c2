"""The chunked scan against the token-by-token reference."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmem.errors import InputError
from jaxmem.ops import chunked, gated_delta, gated_delta_reference
from jaxmem.ops.linalg import invert_unit_lower

reference = jax.jit(gated_delta_reference)


def inputs(length=75, decay=0.1, key_spread=10.0, first_state=1.0):
    rng = np.random.default_rng(0)
    shape = (2, length, 3)
    k = rng.normal(size=8) + key_spread * rng.normal(size=(*shape, 8))
    arrays = {
        "q": rng.normal(size=(*shape, 8)),
        "k": k / np.linalg.norm(k, axis=-1, keepdims=True),
        "v": rng.normal(size=(*shape, 5)),
        "log_decay": -decay * rng.random(shape),
        "beta": np.minimum(1, 2 * rng.random(shape)),
        "state": first_state * rng.normal(size=(2, 3, 8, 5)),
    }
    return {name: x.astype(np.float32) for name, x in arrays.items()}


def span(arrays, tokens):
    return {name: x if name == "state" else x[:, tokens] for name, x in arrays.items()}


def assert_close(actual, expected):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max(initial=1), equal_nan=False)


@functools.partial(jax.jit, static_argnums=0)
def results_and_gradients(function, arrays):
    results, pull_back = jax.vjp(lambda arrays: function(**arrays), arrays)
    return results, pull_back(jax.tree.map(jnp.cos, results))


@pytest.mark.parametrize("decay", [0, 0.1, 8])
@pytest.mark.parametrize("key_spread", [10, 1e-3, 0], ids=["random", "near_equal", "equal"])
@pytest.mark.parametrize("first_state", [0, 1])
def test_outputs_state_and_gradients_equal_the_reference(decay, key_spread, first_state):
    arrays = inputs(decay=decay, key_spread=key_spread, first_state=first_state)
    assert_close(
        results_and_gradients(gated_delta, arrays),
        results_and_gradients(gated_delta_reference, arrays),
    )


@pytest.mark.parametrize(("length", "chunk_size"), [(0, 32), (1, 32), (128, 64), (75, 19)])
def test_any_length_and_chunk_size_from_no_state(length, chunk_size):
    arrays = inputs(length) | {"state": None}
    assert_close(gated_delta(**arrays, chunk_size=chunk_size), reference(**arrays))


def test_the_reference_overwrites_a_key_and_decays_first():
    ones = np.ones((1, 3, 1, 1), np.float32)
    out, state = reference(
        q=2 * ones,
        k=ones,
        v=np.float32([3, 8, 0]).reshape(ones.shape),
        log_decay=np.log(np.float32([1, 1, 0.5])).reshape(1, 3, 1),
        beta=np.float32([1, 1, 0.25]).reshape(1, 3, 1),
    )
    assert_allclose(out.ravel(), [6, 16, 6])
    assert_allclose(state.ravel(), [3])


def test_two_calls_equal_one():
    arrays = inputs(150)
    first, state = gated_delta(**span(arrays, slice(75)))
    second, state = gated_delta(**span(arrays, slice(75, None)) | {"state": state})
    assert_close((np.concatenate([first, second], axis=1), state), gated_delta(**arrays))


def test_batch_rows_do_not_touch_each_other():
    arrays = inputs()
    spoilt = {name: np.stack([np.full_like(x[0], np.nan), x[1]]) for name, x in arrays.items()}
    for actual, expected in zip(gated_delta(**spoilt), gated_delta(**arrays), strict=True):
        assert_array_equal(actual[1], expected[1])


def test_padding_leaves_the_state_as_it_was():
    arrays = inputs(decay=0)
    arrays["beta"][:] = 0
    assert_array_equal(gated_delta(**arrays)[1], arrays["state"])


def test_infinite_decay_resets_the_state():
    arrays = inputs()
    arrays["log_decay"][:, 40] = -np.inf
    assert_close(gated_delta(**arrays), reference(**arrays))


def test_bfloat16_inputs_keep_a_float32_state():
    arrays = {name: jnp.asarray(x, jnp.bfloat16) for name, x in inputs().items()}
    out, state = gated_delta(**arrays)
    assert (out.dtype, state.dtype) == (jnp.bfloat16, jnp.float32)
    assert_close(state, reference(**arrays)[1])


def test_the_scan_for_accelerators_equals_the_reference():
    arrays = inputs(24)
    *tokens, state = arrays.values()
    chunks = tuple(x.reshape(2, 3, 8, 3, -1) for x in tokens)
    state, out = jax.jit(chunked._scan_rows_together, static_argnums=0)(
        0, np.ones(2), state, chunks
    )
    assert_close((out.reshape(arrays["v"].shape), state), reference(**arrays))


def test_a_scale_equals_scaled_queries():
    arrays = inputs()
    assert_close(gated_delta(**arrays, scale=0.25), reference(**arrays | {"q": arrays["q"] / 4}))


def test_it_lowers_for_accelerators():
    exported = jax.export.export(gated_delta, platforms=["tpu", "cuda"])(**inputs())
    assert exported.mlir_module().count("stablehlo.while") == 1


def test_the_inverse_is_exact_when_all_keys_are_equal():
    inverse = jax.jit(invert_unit_lower)(np.tri(100, k=-1, dtype=np.float32))
    assert_array_equal(inverse, np.eye(100) - np.eye(100, k=-1))


@pytest.mark.parametrize("name", ["q", "v", "log_decay", "beta", "state"])
def test_a_shape_that_would_broadcast_is_refused(name):
    arrays = inputs()
    with pytest.raises(InputError, match=rf"expected {name} of shape \(2, .*got \(1, "):
        gated_delta(**arrays | {name: arrays[name][:1]})


def test_a_missing_axis_and_an_empty_chunk_are_refused():
    arrays = inputs()
    with pytest.raises(InputError, match=r"expected k \[B, T, H, K\]"):
        gated_delta(**arrays | {"k": arrays["k"][0]})
    with pytest.raises(InputError, match="chunk_size must be positive"):
        gated_delta(**arrays, chunk_size=0)
