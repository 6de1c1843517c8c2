"""The TPU kernel, as far as a CPU can take it: interpreted, and lowered for its device."""

import functools
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

from jaxmem import ops
from jaxmem.errors import InputError
from tests.ops.accelerator_cases import CASES, one_head
from tests.ops.gated_cases import assert_close, exact, in_bfloat16, inputs, results_and_gradients

CALL = "custom_call @tpu_custom_call"
QUICK = ("slow decay", "near-equal keys")

interpreted = functools.partial(ops.gated_delta, implementation="tpu_interpreted")


@pytest.fixture
def races(monkeypatch):
    """Gives, for each launch so far, whether it raced. The interpreter keeps only the last."""
    from jax._src.pallas.mosaic.interpret import interpret_pallas_call as interpreter

    make, detectors = interpreter.RaceDetectionState, []

    def watched(*arguments, **named):
        if "on_race" in named:  # Later JAX would raise in a callback, and spoil the tests after it.
            named["on_race"] = "warn"
        detectors.append(make(*arguments, **named))
        return detectors[-1]

    monkeypatch.setattr(interpreter, "RaceDetectionState", watched)
    return lambda: jax.effects_barrier() or [each.races_found for each in detectors]


def lowered(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()


def both_passes(arrays, **options):
    run = functools.partial(ops.gated_delta, implementation="tpu", **options)
    results, pull_back = jax.vjp(lambda arrays: run(**arrays), arrays)
    return results, pull_back(results)


def by_row(arrays, mesh):
    sharding = NamedSharding(mesh, P("x"))
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arrays)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=() if case in QUICK else pytest.mark.slow)
        for case in CASES
        if case != "a decay for each channel"
    ],
)
def test_both_passes_equal_the_reference_without_a_race(case, races):
    arrays, options = CASES[case]()
    actual = results_and_gradients(interpreted, arrays, **options, precision="highest")
    assert_close(actual, results_and_gradients(exact, arrays, **options))
    assert races() == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize("key_spread", [10, 0], ids=["random", "equal"])
def test_bfloat16_inputs_give_bfloat16_factors(key_spread):
    arrays = in_bfloat16(inputs(300, 0.01, key_spread, batch=1, heads=1, widths=(64, 32)))
    actual, expected = (results_and_gradients(f, arrays) for f in (interpreted, exact))
    assert_close(actual, expected, 3e-2)
    assert np.abs(actual[0][1] - expected[0][1]).max() > 1e-4


@pytest.mark.slow
def test_the_detector_sees_a_race_if_chunks_run_side_by_side(races, monkeypatch):
    from jax.experimental.pallas import tpu as pltpu

    wrong = pltpu.CompilerParams(("parallel",) * 3)
    monkeypatch.setattr(pltpu, "CompilerParams", lambda _: wrong)
    arrays = inputs(256, batch=1, heads=1)
    jax.block_until_ready(ops.gated_delta.__wrapped__(**arrays, implementation="tpu_interpreted"))
    assert races() == [True]


@pytest.mark.usefixtures("races")  # It shares its compiled kernel with the tests above.
def test_a_strong_decay_a_beta_up_to_two_and_padding_that_holds_nan():
    arrays, _ = one_head()
    arrays["log_decay"][:, ::2] = -60
    arrays["beta"] *= 2
    for name in ("q", "k", "v", "log_decay", "beta"):
        arrays[name][:, 101] = np.nan if name in "qkv" else 0
    actual = results_and_gradients(interpreted, arrays, precision="highest")
    expected = results_and_gradients(exact, arrays)
    assert_close(actual, expected)
    actual, expected = (x[1]["log_decay"][:, ::2] * np.exp(60) for x in (actual, expected))
    assert np.abs(expected).max() > 1
    assert_close(actual, expected)


@pytest.mark.slow
def test_alone_the_forward_pass_keeps_rows_apart_and_padding_exact():
    arrays = inputs(140, decay=0, batch=3, heads=1)
    arrays["beta"][0], arrays["v"][1] = 0, np.nan
    out, state = interpreted(**arrays)
    assert_array_equal(state[0], arrays["state"][0])
    expected = jax.tree.map(lambda x: x[::2], ops.gated_delta_reference(**arrays))
    assert_close((out[::2], state[::2]), expected)


@pytest.mark.parametrize(
    "case",
    ["wide bfloat16", *(pytest.param(x, marks=pytest.mark.slow) for x in ("a layer", "one token"))],
)
def test_both_passes_lower_for_the_device(case):
    arrays, options = CASES[case]()
    assert lowered(functools.partial(both_passes, **options), arrays).count(CALL) == 2


@pytest.mark.slow
def test_they_lower_under_vmap_and_shard_map_and_over_time():
    arrays = inputs(140)
    stacked = jax.tree.map(lambda x: np.stack([x, x]), arrays)
    assert lowered(jax.vmap(both_passes), stacked).count(CALL) == 2

    mesh = AbstractMesh((2,), ("x",), axis_types=(AxisType.Auto,))
    for options in ({}, {"axis_name": "x"}):
        run = functools.partial(both_passes, **options)
        each = jax.shard_map(run, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
        assert lowered(each, by_row(arrays, mesh)).count(CALL) == 2


def test_no_tokens_need_no_kernel():
    arrays = inputs(0)
    out, state = interpreted(**arrays)
    assert out.shape == arrays["v"].shape
    assert_array_equal(state, arrays["state"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "runs on TPUs only.*'tpu_interpreted'"),
        ({"per_channel": True}, "a decay for each head, not each channel"),
        ({"widths": (8, 257)}, "widths up to 256, not 257"),
    ],
)
def test_what_it_cannot_do_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        ops.gated_delta(**inputs(2, **changes), implementation="tpu")


def test_open_sizes_a_divided_array_and_a_missing_pallas_are_refused(monkeypatch):
    arrays = inputs(3)
    with pytest.raises(InputError, match="needs fixed sizes"):
        jax.eval_shape(both_passes, jax.export.symbolic_args_specs(arrays, "b, ..."))
    mesh = AbstractMesh((2,), ("x",), axis_types=(AxisType.Explicit,))
    with (
        jax.sharding.use_abstract_mesh(mesh),
        pytest.raises(InputError, match=r"in jax\.shard_map"),
    ):
        jax.eval_shape(both_passes, by_row(arrays, mesh))
    monkeypatch.setitem(sys.modules, "jaxmem.ops.kernels.tpu.gated_delta", None)
    with pytest.raises(InputError, match="cannot use the Pallas of JAX"):
        jax.eval_shape(both_passes, arrays)


@pytest.mark.slow
def test_pallas_is_not_imported_until_it_is_asked_for():
    check = "import sys, jaxmem.ops; assert 'jax.experimental.pallas' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
