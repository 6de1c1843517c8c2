"""The Pallas kernels, as far as a CPU can take them: interpreted, and lowered for their devices."""

import functools
import importlib
import subprocess
import sys
import types

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_array_equal

from jaxmem import ops
from jaxmem.errors import InputError
from tests.ops.accelerator_cases import CASES, cases_for, largest_error, one_head
from tests.ops.gated_cases import assert_close, exact, inputs, results_and_gradients

PLATFORMS = {"tpu": "tpu", "gpu": "cuda"}
CALLS = {"tpu": "custom_call @tpu_custom_call", "gpu": "custom_call @mosaic_gpu"}
TOLERANCES = {"tpu": 2e-5, "gpu": 1e-4}  # The GPU's factors keep 16 bits.
QUICK = ("slow decay", "near-equal keys", "a layer")

each_kernel = pytest.mark.parametrize("kernel", PLATFORMS)


def interpreter(kernel):
    backend = {"tpu": "mosaic", "gpu": "mosaic_gpu"}[kernel]
    return importlib.import_module(f"jax._src.pallas.{backend}.interpret.interpret_pallas_call")


@pytest.fixture
def races(kernel, monkeypatch):
    """Gives, for each launch so far, whether it raced. An interpreter keeps only the last."""
    module = interpreter(kernel)
    if kernel == "gpu":
        from jax.experimental.pallas import mosaic_gpu as plgpu

        module, multiply = module.gpu_callbacks, plgpu.wgmma

        def read_and_multiply(total, a, b):
            _ = a[...], b[...]  # The detector sees plain reads, but not a tensor core's.
            plgpu.commit_smem()  # Only plain reads need this fence before a copy overwrites them.
            multiply(total, a, b)

        monkeypatch.setattr(plgpu, "wgmma", read_and_multiply)
    name = (
        "RaceDetectionState" if hasattr(module, "RaceDetectionState") else "GPURaceDetectionState"
    )
    make, detectors = getattr(module, name), []

    def watched(*arguments, **named):
        if "on_race" in named:  # Later JAX would raise in a callback, and spoil the tests after it.
            named["on_race"] = "warn"
        detectors.append(make(*arguments, **named))
        return detectors[-1]

    monkeypatch.setattr(module, name, watched)
    return lambda: jax.effects_barrier() or [each.races_found for each in detectors]


def lowered(kernel, function, *arguments):
    traced = jax.jit(function).trace(*arguments)
    return traced.lower(lowering_platforms=(PLATFORMS[kernel],)).as_text()


def both_passes(implementation, arrays, **options):
    run = functools.partial(ops.gated_delta, implementation=implementation, **options)
    results, pull_back = jax.vjp(lambda arrays: run(**arrays), arrays)
    return results, pull_back(results)


@pytest.mark.parametrize(
    ("kernel", "case"),
    [
        pytest.param(kernel, case, marks=() if case in QUICK else pytest.mark.slow)
        for kernel in PLATFORMS
        for case in cases_for(kernel)
    ],
)
def test_both_passes_equal_the_reference_without_a_race(kernel, case, races):
    error = largest_error(ops.gated_delta, case, implementation=f"{kernel}_interpreted")
    assert error <= TOLERANCES[kernel]
    assert races() == [False, False]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["tpu"])
def test_the_detector_sees_a_race_if_chunks_run_side_by_side(kernel, races, monkeypatch):
    from jax.experimental.pallas import tpu as pltpu

    wrong = pltpu.CompilerParams(("parallel",) * 3)
    monkeypatch.setattr(pltpu, "CompilerParams", lambda _: wrong)
    arrays = inputs(256, batch=1, heads=1)
    jax.block_until_ready(ops.gated_delta.__wrapped__(**arrays, implementation="tpu_interpreted"))
    assert races() == [True]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["gpu"])
def test_the_detector_sees_a_race_if_copies_are_not_waited_for(kernel, races, monkeypatch):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    late, wait, multiply = [], plgpu.barrier_wait, plgpu.wgmma

    def multiply_then_wait(*arguments):
        multiply(*arguments)
        if late:
            wait(late.pop())

    monkeypatch.setattr(plgpu, "barrier_wait", late.append)
    monkeypatch.setattr(plgpu, "wgmma", multiply_then_wait)
    arrays = inputs(64, batch=1, heads=1)
    jax.block_until_ready(ops.gated_delta.__wrapped__(**arrays, implementation="gpu_interpreted"))
    assert races() == [True]


@each_kernel
@pytest.mark.usefixtures("races")  # It shares its compiled kernel with the tests above.
def test_a_strong_decay_has_an_accurate_gradient(kernel):
    arrays, _ = one_head()
    arrays["log_decay"][:, ::2] = -60
    actual = results_and_gradients(ops.gated_delta, arrays, implementation=f"{kernel}_interpreted")
    expected = results_and_gradients(exact, arrays)
    actual, expected = (x[1]["log_decay"][:, ::2] * np.exp(60) for x in (actual, expected))
    assert np.abs(expected).max() > 1
    assert_close(actual, expected, TOLERANCES[kernel])


@pytest.mark.slow
@each_kernel
def test_alone_the_forward_pass_keeps_rows_apart_and_padding_exact(kernel):
    arrays = inputs(140, decay=0, batch=3, heads=1)
    arrays["beta"][0], arrays["v"][1] = 0, np.nan
    out, state = ops.gated_delta(**arrays, implementation=f"{kernel}_interpreted")
    assert_array_equal(state[0], arrays["state"][0])
    expected = jax.tree.map(lambda x: x[::2], ops.gated_delta_reference(**arrays))
    assert_close((out[::2], state[::2]), expected, TOLERANCES[kernel])


@each_kernel
@pytest.mark.parametrize(
    "case",
    ["wide bfloat16", *(pytest.param(x, marks=pytest.mark.slow) for x in ("a layer", "one token"))],
)
def test_both_passes_lower_for_their_device(kernel, case):
    arrays, options = CASES[case]()
    text = lowered(kernel, functools.partial(both_passes, kernel, **options), arrays)
    assert text.count(CALLS[kernel]) == 2


@pytest.mark.slow
@each_kernel
def test_they_lower_under_vmap_and_shard_map(kernel):
    arrays, run = inputs(140), functools.partial(both_passes, kernel)
    stacked = jax.tree.map(lambda x: np.stack([x, x]), arrays)
    assert lowered(kernel, jax.vmap(run), stacked).count(CALLS[kernel]) == 2

    mesh = AbstractMesh((2,), ("x",), axis_types=(AxisType.Auto,))
    each = jax.shard_map(run, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert lowered(kernel, each, by_row(arrays, mesh)).count(CALLS[kernel]) == 2


def by_row(arrays, mesh):
    sharding = NamedSharding(mesh, P("x"))
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arrays)


@each_kernel
def test_no_tokens_need_no_kernel(kernel):
    arrays = inputs(0)
    out, state = ops.gated_delta(**arrays, implementation=f"{kernel}_interpreted")
    assert out.shape == arrays["v"].shape
    assert_array_equal(state, arrays["state"])


@pytest.mark.parametrize(
    ("kernel", "changes", "cause"),
    [
        ("tpu", {}, "runs on TPUs only.*'tpu_interpreted'"),
        ("gpu", {}, "runs on Hopper GPUs .* only.*'gpu_interpreted'"),
        ("tpu", {"per_channel": True}, "a decay for each head, not each channel"),
        ("tpu", {"widths": (8, 257)}, "widths up to 256, not 257"),
        ("gpu", {"widths": (129, 8)}, "keys up to 128 wide, not 129"),
    ],
)
def test_what_a_kernel_cannot_do_is_refused(kernel, changes, cause):
    with pytest.raises(InputError, match=cause):
        ops.gated_delta(**inputs(2, **changes), implementation=kernel)


def test_a_gpu_that_is_not_a_hopper_is_refused(monkeypatch):
    traced = ops.gated_delta.trace(**inputs(2), implementation="gpu")
    a100 = types.SimpleNamespace(platform="gpu", compute_capability="8.0")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "devices", lambda: [a100])
    with pytest.raises(InputError, match="runs on Hopper GPUs"):
        traced.lower(lowering_platforms=("cuda",))


def test_open_sizes_a_divided_array_and_a_missing_pallas_are_refused(monkeypatch):
    arrays, run = inputs(3), functools.partial(both_passes, "tpu")
    with pytest.raises(InputError, match="needs fixed sizes"):
        jax.eval_shape(run, jax.export.symbolic_args_specs(arrays, "b, ..."))
    mesh = AbstractMesh((2,), ("x",), axis_types=(AxisType.Explicit,))
    with (
        jax.sharding.use_abstract_mesh(mesh),
        pytest.raises(InputError, match=r"in jax\.shard_map"),
    ):
        jax.eval_shape(run, by_row(arrays, mesh))
    monkeypatch.setitem(sys.modules, "jaxmem.ops.kernels.tpu", None)
    with pytest.raises(InputError, match="cannot use the Pallas of JAX"):
        jax.eval_shape(run, arrays)


@pytest.mark.slow
def test_pallas_is_not_imported_until_it_is_asked_for():
    check = "import sys, jaxmem.ops; assert 'jax.experimental.pallas' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
