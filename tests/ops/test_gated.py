"""Every implementation of the gated delta rule against the token-by-token reference."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmem import ops
from jaxmem.errors import InputError
from jaxmem.ops import gated_delta_reference
from jaxmem.ops.linalg import invert_unit_lower
from tests.ops.gated_cases import assert_close, for_accelerators, inputs, results_and_gradients

reference = jax.jit(gated_delta_reference)


@pytest.fixture(scope="module", params=["native", "xla", "xla for accelerators"])
def gated_delta(request):
    if request.param == "xla for accelerators":
        return for_accelerators
    if request.param == "native":
        request.getfixturevalue("needs_kernel")
    return functools.partial(ops.gated_delta, implementation=request.param)


def span(arrays, tokens):
    return {name: x if name == "state" else x[:, tokens] for name, x in arrays.items()}


@pytest.mark.parametrize("decay", [0, 0.1, 8])
@pytest.mark.parametrize("key_spread", [10, 1e-3, 0], ids=["random", "near_equal", "equal"])
@pytest.mark.parametrize("first_state", [0, 1])
def test_outputs_state_and_gradients_equal_the_reference(
    gated_delta, decay, key_spread, first_state
):
    arrays = inputs(decay=decay, key_spread=key_spread, first_state=first_state)
    assert_close(
        results_and_gradients(gated_delta, arrays),
        results_and_gradients(gated_delta_reference, arrays),
    )


@pytest.mark.parametrize(("length", "chunk_size"), [(0, 32), (1, 32), (128, 64), (75, 19)])
def test_any_length_and_chunk_size_from_no_state(gated_delta, length, chunk_size):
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


def test_two_calls_equal_one(gated_delta):
    arrays = inputs(150)
    first, state = gated_delta(**span(arrays, slice(75)))
    second, state = gated_delta(**span(arrays, slice(75, None)) | {"state": state})
    assert_close((np.concatenate([first, second], axis=1), state), gated_delta(**arrays))


def test_batch_rows_do_not_touch_each_other(gated_delta):
    arrays = inputs()
    spoilt = {name: np.stack([np.full_like(x[0], np.nan), x[1]]) for name, x in arrays.items()}
    for actual, expected in zip(gated_delta(**spoilt), gated_delta(**arrays), strict=True):
        assert_array_equal(actual[1], expected[1])


def test_padding_leaves_the_state_as_it_was(gated_delta):
    arrays = inputs(decay=0)
    arrays["beta"][:] = 0
    assert_array_equal(gated_delta(**arrays)[1], arrays["state"])


def test_infinite_decay_resets_the_state(gated_delta):
    arrays = inputs()
    arrays["log_decay"][:, 40] = -np.inf
    assert_close(gated_delta(**arrays), reference(**arrays))


def test_bfloat16_inputs_keep_a_float32_state_and_at_highest_precision_its_accuracy(gated_delta):
    arrays = {name: jnp.asarray(x, jnp.bfloat16) for name, x in inputs().items()}
    out, state = gated_delta(**arrays, precision="highest")
    assert (out.dtype, state.dtype) == (jnp.bfloat16, jnp.float32)
    assert_close((out, state), reference(**arrays))


@pytest.mark.parametrize("key_spread", [10, 0], ids=["random", "equal"])
def test_beta_may_reach_two(gated_delta, key_spread):
    arrays = inputs(key_spread=key_spread)
    arrays["beta"] *= 2
    assert_close(
        results_and_gradients(gated_delta, arrays),
        results_and_gradients(gated_delta_reference, arrays),
    )


def test_a_beta_of_two_flips_the_sign_of_what_a_key_holds(gated_delta):
    arrays = inputs(decay=0, key_spread=0)
    arrays["beta"][:], arrays["v"][:] = 2, 0
    held = np.einsum("bhk,bhkv->bhv", arrays["k"][:, 0], arrays["state"])
    signs = (-1) ** np.arange(1, 76, dtype=np.float32).reshape(1, 75, 1, 1)
    assert_close(gated_delta(**arrays | {"q": arrays["k"]})[0], signs * held[:, None], 1e-4)


@pytest.mark.parametrize("filling", [np.nan, -np.inf, 3e38])
def test_what_padding_holds_reaches_no_result_and_no_gradient(gated_delta, filling):
    clean, spoilt, padding = inputs(), inputs(), np.r_[:3, 40:44, 70:75]
    for name in ("q", "k", "v", "log_decay", "beta"):
        clean[name][:, padding] = 0
        spoilt[name][:, padding] = filling if name in "qkv" else 0
    actual, expected = (results_and_gradients(gated_delta, x) for x in (spoilt, clean))
    for _, gradients in (actual, expected):  # An output at the padding still has its own query.
        gradients["q"] = np.delete(gradients["q"], padding, axis=1)
    assert_close(actual, expected)


@pytest.mark.parametrize(
    "ids", ["1 1 1 2 2 0 0", "0 0 1 1 1 1 1", "1 1 0 1 1 0 1", "1 0 2 2 0 1 1", "0 1 1 1 1 1 0"]
)
def test_padding_with_an_id_of_its_own_changes_nothing(gated_delta, ids):
    arrays, ids = inputs(7), np.tile(np.int32(ids.split()), (2, 1))
    real = ids[0] != 0
    arrays["beta"][:, ~real] = arrays["log_decay"][:, ~real] = 0
    out, state = gated_delta(**arrays, segment_ids=ids)
    assert_close((out[:, real], state), reference(**span(arrays, real), segment_ids=ids[:, real]))


def test_a_segment_that_opens_by_only_reading_sees_nothing_of_the_last(gated_delta):
    arrays = inputs(7)
    arrays["beta"][:, 3] = arrays["log_decay"][:, 3] = 0
    out, _ = gated_delta(**arrays, segment_ids=np.tile([1, 1, 1, 2, 2, 2, 2], (2, 1)))
    assert_array_equal(out[:, 3], 0)


def test_a_scale_equals_scaled_queries(gated_delta):
    arrays = inputs()
    assert_close(gated_delta(**arrays, scale=0.25), reference(**arrays | {"q": arrays["q"] / 4}))


def test_the_inverse_is_exact_when_all_keys_are_equal():
    inverse = jax.jit(invert_unit_lower)(np.tri(100, k=-1, dtype=np.float32))
    assert_array_equal(inverse, np.eye(100) - np.eye(100, k=-1))


@pytest.mark.parametrize("name", ["q", "v", "log_decay", "beta", "state"])
def test_a_shape_that_would_broadcast_is_refused(name):
    arrays = inputs()
    with pytest.raises(InputError, match=rf"expected {name} of shape \(2, .*got \(1, "):
        ops.gated_delta(**arrays | {name: arrays[name][:1]})


def test_a_missing_axis_and_an_empty_chunk_are_refused():
    arrays = inputs()
    with pytest.raises(InputError, match=r"expected k \[B, T, H, K\]"):
        ops.gated_delta(**arrays | {"k": arrays["k"][0]})
    with pytest.raises(InputError, match="chunk_size must be positive"):
        ops.gated_delta(**arrays, chunk_size=0)


def test_heads_that_do_not_group_and_other_mistakes_are_refused():
    arrays = inputs()
    with pytest.raises(InputError, match="a multiple of k's 3 heads, got 2"):
        ops.gated_delta(**arrays | {"v": arrays["v"][:, :, :2]})
    with pytest.raises(InputError, match=r"log_decay of shape \(2, 75, 3, 8\), got \(2, 75, 3, 5"):
        ops.gated_delta(**arrays | {"log_decay": arrays["v"]})
    with pytest.raises(InputError, match=r"segment_ids of shape \(2, 75\), got \(75,\)"):
        ops.gated_delta(**arrays, segment_ids=np.zeros(75, int))
    with pytest.raises(InputError, match="unknown implementation 'nativ'; did you mean 'native'"):
        ops.gated_delta(**arrays, implementation="nativ")
    with pytest.raises(InputError, match="precision must be None or 'highest', not 'high'"):
        ops.gated_delta(**arrays, precision="high")
    with pytest.raises(InputError, match=r"scale of shape \(5,\) does not broadcast to q's"):
        ops.gated_delta(**arrays, scale=np.ones(5))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("log_decay", [-16, -60])
def test_a_strong_decay_has_an_accurate_gradient(gated_delta, log_decay, per_channel):
    arrays = inputs(per_channel=per_channel)
    arrays["log_decay"][:, ::2] = log_decay
    actual, expected = (
        results_and_gradients(function, arrays)[1]["log_decay"][:, ::2] * np.exp(-log_decay)
        for function in (gated_delta, gated_delta_reference)
    )
    assert np.abs(expected).max() > 1
    assert_close(actual, expected)


@pytest.mark.parametrize("per_channel", [False, True])
def test_many_resets_cost_no_accuracy(gated_delta, per_channel):
    arrays = inputs(per_channel=per_channel, resets=0.3)
    actual = results_and_gradients(gated_delta, arrays)
    assert_close(actual, results_and_gradients(gated_delta_reference, arrays), tolerance=2e-6)
    assert not actual[1]["log_decay"][np.isinf(arrays["log_decay"])].any()


@pytest.mark.parametrize("length", [1, 45])
@pytest.mark.parametrize("per_channel", [False, True])
def test_all_that_a_layer_needs_at_once(gated_delta, length, per_channel):
    arrays = inputs(length, groups=2, per_channel=per_channel)
    arrays["k"] *= 3
    arrays["k"][:, 7:8] = 0
    ids = np.random.default_rng(0).random((2, length)).cumsum(axis=1).astype(int) // 5
    options = {"segment_ids": ids, "normalize_qk": True, "scale": 0.5}
    assert_close(
        results_and_gradients(gated_delta, arrays, **options),
        results_and_gradients(gated_delta_reference, arrays, **options),
    )


def test_the_reference_packs_segments_as_separate_calls():
    arrays = inputs(20)
    first, _ = reference(**span(arrays, slice(7)))
    second, state = reference(**span(arrays, slice(7, None)) | {"state": None})
    ids = np.tile(np.where(np.arange(20) < 7, 5, 2), (2, 1))
    expected = np.concatenate([first, second], axis=1), state
    assert_close(reference(**arrays, segment_ids=ids), expected)


def test_the_reference_gives_value_head_h_key_head_h_over_g():
    arrays = inputs(9, groups=2)
    ungrouped = {name: arrays[name][:, :, [0, 0, 1, 1, 2, 2]] for name in "qk"}
    assert_close(reference(**arrays), reference(**arrays | ungrouped))


def test_the_reference_decays_each_row_of_the_state_by_its_channel():
    arrays = inputs(1, per_channel=True)
    arrays["beta"][:] = 0
    assert_close(
        reference(**arrays)[1], np.exp(arrays["log_decay"][:, 0, ..., None]) * arrays["state"]
    )


def test_one_token_is_not_padded_to_a_chunk():
    assert "32x" not in ops.gated_delta.lower(**inputs(1), implementation="xla").as_text()


def test_a_scale_has_a_gradient(gated_delta):
    arrays = inputs(20) | {"scale": np.float32(0.5)}
    assert_close(
        results_and_gradients(gated_delta, arrays),
        results_and_gradients(gated_delta_reference, arrays),
    )


@pytest.mark.parametrize("shape", [(5,), (3, 1), (2, 20, 3, 5)])
def test_an_array_scale_multiplies_the_queries_once_they_are_normalised(shape):
    arrays = inputs(20, groups=2, widths=(5, 5))
    scale = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    unit = arrays["q"] / np.linalg.norm(arrays["q"], axis=-1, keepdims=True)
    expected = reference(**arrays | {"q": scale * unit})
    for function in (ops.gated_delta, gated_delta_reference):
        assert_close(function(**arrays, scale=scale, normalize_qk=True), expected)
