"""Every form of the C++ kernel that this processor runs. `.ci/kernel` adds sanitizers."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmem.ops.dense import FEATURE_EPSILON, key_features
from jaxmem.ops.kernels.cpu import native, primitive
from jaxmem.ops.linalg import QK_EPSILON
from jaxmem.ops.operands import Operands, Options
from tests.ops.gated_cases import assert_close, exact, inputs, results_and_gradients

pytestmark = pytest.mark.usefixtures("needs_kernel")


@functools.cache
def kernel(instructions, threads=0, queries=True, highest=True):
    def run(q, k, v, log_decay, beta, state, scale=1.0, normalize_qk=False):
        epsilon = QK_EPSILON * normalize_qk
        options = Options(32, epsilon, True, instructions, threads, highest=highest)
        gates = (x.reshape(*beta.shape, -1) for x in (log_decay, beta))
        q = q if queries else q[:, :, :0]
        operands = Operands(q, k, v, *gates, state, jnp.full(len(k), scale, jnp.float32))
        out, state = primitive.gated_delta(operands, options)
        return (out, state) if queries else state

    return run


def exact_state(**arrays):
    return exact(**arrays)[1]


@pytest.mark.parametrize("seed", range(16))
def test_values_and_gradients_on_odd_shapes(seed):
    rng = np.random.default_rng(seed)
    arrays = inputs(
        length=[1, 2, 15, 16, 17, 64, 65, 150][seed % 8],
        decay=rng.choice([0, 0.1, 8]),
        key_spread=[10, 1e-3, 0][seed % 3],
        batch=rng.integers(1, 3),
        heads=rng.integers(1, 3),
        groups=rng.integers(1, 4),
        widths=(rng.choice([1, 3, 16, 37, 70, 131]), rng.choice([1, 7, 16, 48, 61, 128, 150])),
        per_channel=rng.random() < 0.5,
        resets=rng.choice([0, 0.05]),
        seed=seed,
    )
    for name in "qkv":
        arrays[name] = arrays[name].astype(rng.choice([np.float32, jnp.bfloat16], p=[0.7, 0.3]))
    options = {"scale": 0.7, "normalize_qk": seed % 4 == 1}
    expected = results_and_gradients(exact, arrays, **options)
    for instructions in native.instruction_sets():
        for threads in (1, 7):  # More threads than heads divides each head.
            actual = results_and_gradients(kernel(instructions, threads), arrays, **options)
            assert_close(actual, expected)


@pytest.mark.parametrize("widths", [(16, 32), (7, 21)])
def test_teams_of_heads_take_turns(widths):
    arrays = inputs(600, decay=0.002, batch=3, widths=widths)  # The last team is short of a head.
    arrays["beta"] *= 0.01  # So that the state lasts from one turn to the next.
    actual = results_and_gradients(kernel("", 2), arrays)
    assert_close(actual, results_and_gradients(exact, arrays))


def in_bfloat16(arrays, names="qkv"):
    return arrays | {name: arrays[name].astype(jnp.bfloat16) for name in names}


@pytest.mark.parametrize(
    ("length", "widths", "per_channel", "normalize_qk"),
    [
        (150, (64, 64), False, False),
        (33, (131, 150), False, True),
        (75, (37, 7), True, False),
        (18, (1, 48), False, False),
    ],
)
def test_bfloat16_factors_cost_a_step_or_two(length, widths, per_channel, normalize_qk):
    arrays = inputs(length, key_spread=1, widths=widths, per_channel=per_channel, resets=0.01)
    arrays, options = in_bfloat16(arrays), {"normalize_qk": normalize_qk}
    actual = results_and_gradients(kernel("", 7, highest=False), arrays, **options)
    assert_close(actual, results_and_gradients(exact, arrays, **options), 2**-7)


def test_factors_are_rounded_only_if_all_are_bfloat16_and_the_processor_gains():
    def rounds(names, highest):
        arrays = in_bfloat16(inputs(40), names)
        state = kernel("", highest=highest)(**arrays)[1]
        return not np.allclose(state, exact_state(**arrays), rtol=0, atol=2e-5)

    assert not any([rounds("qkv", True), *(rounds(two, False) for two in ("qk", "qv", "kv"))])
    processor = Path("/proc/cpuinfo")
    if processor.exists():
        assert rounds("qkv", False) == ("avx512_bf16" in processor.read_text())


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("zero_keys", [False, True])
def test_the_state_alone_with_padding_at_the_end(per_channel, zero_keys):
    arrays = inputs(140, batch=5, heads=1, widths=(300, 40), per_channel=per_channel)
    for row, used in enumerate([0, 5, 64, 70, 140]):
        for name in ("beta", "log_decay", *["k"] * zero_keys):
            arrays[name][row, used:] = 0
    expected = results_and_gradients(exact_state, arrays)
    for instructions in native.instruction_sets():
        assert_close(results_and_gradients(kernel(instructions, 3, False), arrays), expected)


@pytest.mark.parametrize(
    ("length", "width", "size", "columns"),
    [(1, 2, 1, 16), (31, 7, 21, 48), (64, 37, 301, 32), (75, 16, 100, 144), (20, 9, 30, 5)],
)
@pytest.mark.parametrize("key_spread", [10, 1e-3], ids=["random", "near_equal"])
def test_keys_that_are_products_of_the_given_ones(length, width, size, columns, key_spread):
    def by_kernel(instructions, threads, q, k, v, log_decay, beta, state):
        options = Options(32, FEATURE_EPSILON, True, instructions, threads, products=True)
        gates = log_decay[..., None], beta[..., None]
        return primitive.gated_delta(
            Operands(q[:, :, :0], k, v, *gates, state, jnp.ones(3)), options
        )[1]

    def by_reference(q, k, **rest):
        return exact_state(q=(features := key_features(k, size)), k=features, **rest)

    shape = {"batch": 3, "heads": 1, "resets": 0.02}
    arrays = inputs(length, key_spread=key_spread, widths=(width, columns), **shape)
    arrays["state"] = inputs(widths=(size, columns), **shape)["state"]
    for name in ("beta", "log_decay"):
        arrays[name][0] = arrays[name][1, length // 3 :] = 0
    spoilt, _ = spoil(arrays, "kv")
    arrays["beta"] = spoilt["beta"]
    expected = results_and_gradients(by_reference, arrays)
    for instructions in native.instruction_sets():
        run = functools.partial(by_kernel, instructions)
        assert_close(jax.jit(run, static_argnums=0)(7, **spoilt), expected[0])
        assert_close(results_and_gradients(functools.partial(run, 1), arrays), expected)


def spoil(arrays, names="qkv"):
    """With some betas 0, and in those tokens entries that count as zero. Also says where."""
    rng, spoilt, wild = np.random.default_rng(0), dict(arrays), {}
    idle = rng.random(arrays["beta"].shape[:2]) < 0.3
    spoilt["beta"] = np.where(idle[..., None], 0, arrays["beta"])
    for name in names:
        x = arrays[name]
        wild[name] = idle[..., None, None] & (rng.random(x.shape) < 0.5)
        junk = rng.choice([np.nan, np.inf, -np.inf, 3e38, -(2.0**33)], x.shape)
        spoilt[name] = np.where(wild[name], junk.astype(x.dtype), x)
    return spoilt, wild


@pytest.mark.parametrize("per_channel", [False, True])
def test_wild_entries_count_as_zero_where_beta_is_zero(per_channel):
    def tamed(**arrays):
        return exact(**arrays | {x: jnp.where(wild[x], 0, arrays[x]) for x in wild})

    arrays, wild = spoil(inputs(70, groups=2, widths=(19, 21), per_channel=per_channel))
    expected = results_and_gradients(tamed, arrays)
    for instructions in native.instruction_sets():
        assert_close(results_and_gradients(kernel(instructions), arrays), expected)


def test_beta_up_to_two():
    arrays = inputs(150, decay=0.01, key_spread=0.3, widths=(16, 16))
    arrays["beta"] *= 2
    expected = results_and_gradients(exact, arrays)
    for instructions in native.instruction_sets():
        assert_close(results_and_gradients(kernel(instructions), arrays), expected)


def test_a_spoilt_row_leaves_nothing_behind_for_the_next():
    arrays = in_bfloat16(inputs(71, widths=(5, 5)))
    spoilt = {name: np.stack([np.full_like(x[0], np.nan), x[1]]) for name, x in arrays.items()}
    for instructions in native.instruction_sets():
        run = kernel(instructions, 1, highest=False)
        both = (results_and_gradients(run, x) for x in (spoilt, arrays))
        for actual, expected in zip(*map(jax.tree.leaves, both), strict=True):
            assert jnp.isnan(actual[0]).any()
            assert_array_equal(actual[1], expected[1])


def test_the_exponential_is_good_to_a_unit_or_two_in_the_last_place():
    logs = -np.append(np.geomspace(1e-9, 86, 997), [0, 200, np.inf]).astype(np.float32)
    arrays = inputs(1, batch=1, heads=1, widths=(1000, 1), per_channel=True)
    arrays["log_decay"][:], arrays["beta"][:], arrays["state"][:] = logs, 0, 1
    for instructions in native.instruction_sets():
        decays = kernel(instructions)(**arrays)[1].ravel()
        assert_allclose(decays, np.exp(logs), rtol=2.4e-7)
        assert decays[-3:].tolist() == [1, 0, 0]


@pytest.mark.parametrize("index", range(10))
@pytest.mark.parametrize("damage", ["axis", "size", "type", "missing"])
def test_the_handler_refuses_buffers_that_do_not_fit(index, damage):
    def call(q, k, v, log_decay, beta, state, scale, *results):
        given = [x for x in (q, k, v, log_decay, beta, state, scale) if x is not None]
        results = [x for x in results if x is not None]
        return jax.block_until_ready(native.call(given, results, backward=False, epsilon=0))

    q, k, v, log_decay, beta, state = inputs(70).values()
    arrays = [q, k, v, log_decay[..., None], beta[..., None], state, np.ones(2, np.float32)]
    arrays += [v, state, state[:, :, None]]
    native.instruction_sets()
    assert len(call(*arrays)) == 3
    x = arrays[index]
    arrays[index] = {"axis": x[0], "size": x[:1], "type": x.astype(np.int8), "missing": None}[
        damage
    ]
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="buffers that do not fit"):
        call(*arrays)


def test_an_instruction_set_that_is_not_there_is_refused():
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="cannot run mmx"):
        jax.block_until_ready(kernel("mmx")(**inputs(3)))
