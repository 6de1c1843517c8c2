"""The GPU kernel, as far as a CPU can take it: emulated, compiled, and on a mock driver."""

import functools
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxmem import InputError, ops
from jaxmem.ops.kernels import accelerators
from jaxmem.ops.kernels.gpu import compilers, launcher, plan
from tests.ops.accelerator_cases import (
    ROUNDED_CASES,
    rounded,
    rounding_error,
    rounding_limit,
)
from tests.ops.gated_cases import assert_close, exact, results_and_gradients

A100, L4 = plan.Gpu("sm_80", 163 * 1024, 108), plan.Gpu("sm_89", 99 * 1024, 58)
H100 = launcher.STAND_IN
UNUSED = itertools.count(1)
EMULATED = {"implementation": "gpu_interpreted"}
MARKS = {
    **dict.fromkeys(("width 128", "keys 90 and values 150 wide", "width 256"), pytest.mark.slow),
    "many heads": (pytest.mark.slow, pytest.mark.long),
}


@pytest.fixture(scope="module", autouse=True)
def _strict_compiler():
    if not compilers.LAUNCHER.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the launcher was not built")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXXFLAGS", "-Wall -Wextra -Werror")
        yield


def traced_anew():
    """For a test that changes what tracing reads, which jit's cache does not know of."""
    return functools.partial(ops.gated_delta.__wrapped__)


def both_passes(arrays, **options):
    results, pull_back = jax.vjp(lambda x: ops.gated_delta(**x, **options), arrays)
    return results, pull_back(results)[0]


def lowered(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def kernels(key_width, value_width, heads, gpu):
    keys, values, slices = plan.widths(key_width, value_width, gpu)
    forward, backward = (
        plan.carrying(name, keys, values, heads * slices, gpu) for name in ("forward", "backward")
    )
    return plan.solve(keys), forward._replace(keep=True), backward, plan.gradients(keys, values)


@pytest.mark.parametrize("case", [pytest.param(x, marks=MARKS.get(x, ())) for x in ROUNDED_CASES])
def test_both_passes_equal_the_reference(case):
    assert rounding_error(ops.gated_delta, case, **EMULATED) <= rounding_limit(case)


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "width", "stages"), [(A100, 128, 3), (L4, 256, 1)])
def test_so_they_do_with_four_carriers_and_less_shared_memory(gpu, width, stages, monkeypatch):
    gpu, case = gpu._replace(processors=1), f"width {width}"
    assert {(x.carriers, x.stages) for x in kernels(width, width, 1, gpu)} == {(0, 0), (4, stages)}
    monkeypatch.setattr(launcher, "STAND_IN", gpu)
    assert rounding_error(traced_anew(), case, **EMULATED) <= rounding_limit(case)


def test_a_strong_decay_has_an_accurate_gradient_and_a_reset_has_none():
    arrays = rounded()
    arrays["log_decay"][:], arrays["log_decay"][:, 1::10] = -60, -np.inf
    actual = results_and_gradients(ops.gated_delta, arrays, **EMULATED)[1]["log_decay"]
    expected = results_and_gradients(exact, arrays)[1]["log_decay"]
    assert_close(actual * np.exp(60), expected * np.exp(60), 0.02)
    assert np.abs(expected * np.exp(60)).max() > 1
    assert not actual[:, 1::10].any()


def test_a_scale_of_zero_has_a_gradient():
    at_zero, elsewhere = (
        results_and_gradients(ops.gated_delta, rounded() | {"scale": np.float32(x)}, **EMULATED)
        for x in (0, 0.7)
    )
    assert at_zero[1]["scale"] == elsewhere[1]["scale"] != 0


def test_padding_is_exact_and_a_real_nan_stays_in_its_row():
    arrays = rounded(70, batch=3, decay=0)
    arrays["beta"][0], arrays["k"][0], arrays["v"][1, 5] = 0, np.nan, np.nan
    out, state = ops.gated_delta(**arrays, **EMULATED)
    assert_array_equal(state[0], arrays["state"][0])
    assert jnp.isnan(state[1]).all()
    expected = jax.tree.map(lambda x: x[::2], ops.gated_delta_reference(**arrays))
    assert_close((out[::2], state[::2]), expected, 0.01)


def test_vmap_and_checkpoint_change_nothing():
    def run(arrays, v):
        return both_passes(arrays | {"v": v}, **EMULATED)

    def recomputed(arrays, v):
        forward = jax.checkpoint(lambda x: ops.gated_delta(**x, **EMULATED))
        results, pull_back = jax.vjp(forward, arrays | {"v": v})
        return results, pull_back(results)[0]

    arrays = rounded(70, batch=2)
    values = np.stack([arrays["v"], arrays["v"][:, ::-1]])
    mapped = jax.jit(jax.vmap(recomputed, (None, 0)))(arrays, values)
    for index, v in enumerate(values):
        expected = jax.tree.leaves(jax.jit(run)(arrays, v))
        for a, b in zip(jax.tree.leaves(mapped), expected, strict=True):
            np.testing.assert_allclose(np.float32(a[index]), np.float32(b), rtol=1e-5)


@pytest.mark.parametrize(
    ("changes", "options", "launches"),
    [
        ({}, {}, 4),
        ({"widths": (256, 512)}, {"normalize_qk": True}, 4),
        ({"widths": (257, 8)}, {}, 0),
        ({"per_channel": True}, {}, 0),
        ({}, {"precision": "highest"}, 0),
    ],
)
def test_it_lowers_for_a_gpu_and_leaves_the_rest_to_xla(changes, options, launches):
    run = functools.partial(both_passes, implementation="gpu", **options)
    assert lowered(run, rounded(1, **changes)).count(f"@{launcher.ON_GPU}(") == launches


def test_float32_is_left_to_xla():
    arrays = rounded(1)
    arrays["v"] = np.float32(arrays["v"])
    assert launcher.ON_GPU not in lowered(lambda x: ops.gated_delta(**x, **EMULATED), arrays)


@pytest.mark.parametrize("gpu", [A100, L4, H100])
def test_every_width_fits_in_shared_memory(gpu):
    for widths in itertools.product(range(1, 257, 15), range(1, 600, 23), (1, 1000)):
        keys, values, slices = plan.widths(*widths[:2], gpu)
        assert 0 <= keys - widths[0] < 32
        assert 0 <= slices * values - widths[1] < 32 * slices
        assert all(0 < x.shared_bytes <= gpu.shared_bytes for x in kernels(*widths, gpu))


@pytest.mark.parametrize(
    ("capability", "expected"),
    [("8.0", "sm_80"), ("12.0", "sm_120"), ("7.5", None), ("gfx942", None)],
)
def test_only_ampere_and_later_are_taken(capability, expected, monkeypatch):
    sizes = {"shared_memory_per_block_optin": 101376, "core_count": 58}
    device = types.SimpleNamespace(platform="gpu", compute_capability=capability, **sizes)
    assert accelerators.kernel_for(device) == (expected and "gpu")
    traced = ops.gated_delta.trace(**rounded(1), implementation="gpu")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert [x.architecture for x in launcher.local_gpus()] == [expected] * bool(expected)
    if not expected:
        with pytest.raises(InputError, match="Ampere and later GPUs only"):
            traced.lower(lowering_platforms=("cuda",))


def test_a_cpu_and_a_missing_compiler_are_refused(monkeypatch):
    with pytest.raises(InputError, match=r"GPUs only.*'gpu_interpreted'"):
        ops.gated_delta(**rounded(1), implementation="gpu")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(InputError, match=r"needs a C\+\+17 compiler.*no-such-compiler"):
        compilers.emulated(plan.solve(32))


@pytest.fixture
def sources(tmp_path, monkeypatch):
    """A copy of the kernels to change."""
    folder = shutil.copytree(compilers.SOURCES, tmp_path / "sources")
    monkeypatch.setattr(compilers, "SOURCES", folder)
    return folder


def test_a_cubin_is_kept_until_anything_that_made_it_changes(sources, monkeypatch, caplog):
    made = (b"%d" % count for count in itertools.count())
    monkeypatch.setattr(compilers, "_by_nvrtc", lambda *_: next(made))
    monkeypatch.setattr(compilers, "_nvrtc_version", lambda: "12.9")
    monkeypatch.setenv("JAXMEM_CACHE", str(sources / "cache"))
    cubin = functools.partial(compilers.cubin, plan.solve(32), "sm_80")
    assert [cubin(), cubin()] == [b"0", b"0"]
    assert compilers.cubin(plan.solve(64), "sm_80") == b"1"
    assert compilers.cubin(plan.solve(32), "sm_90") == b"2"
    (sources / "tiles.h").write_text("")
    assert cubin() == b"3"
    monkeypatch.setattr(compilers, "_nvrtc_version", lambda: "13.0")
    assert [cubin(), cubin()] == [b"4", b"4"]
    monkeypatch.setenv("JAXMEM_CACHE", str(sources / "tiles.h"))  # Not a folder.
    assert cubin() == b"5"
    assert "anew" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "right", "wrong", "fault"),
    [
        ("solve.cu", "sync_block();", "", None),
        ("chunk.h", "await_copy_groups<0>();", "", None),
        ("solve.cu", "sync_block();", "if (warp()) sync_block();", "missed a barrier"),
        ("solve.cu", "earlier = warp();", "earlier = thread() % 4;", "lanes diverged"),
    ],
)
def test_the_emulator_shows_a_race(name, right, wrong, fault, sources):
    (sources / name).write_text((sources / name).read_text().replace(right, wrong))
    kernel = plan.solve(32)._replace(stages=next(UNUSED))  # Or it would replace the right one.
    q, k, _, log_decay, beta, _, _ = rounded(128).values()
    arguments = (q, k, log_decay, beta, np.ones(1, np.float32))
    solved = np.empty((2, plan.SOLVED_BYTES // 2), jnp.bfloat16)
    run = functools.partial(launcher.launch, heads=1, epsilon=0, interpreted=True)
    if fault:
        with pytest.raises(jax.errors.JaxRuntimeError, match=fault):
            jax.block_until_ready(run(kernel, arguments, [solved]))
    else:
        assert jnp.isnan(run(kernel, arguments, [solved])[0][:, :2560]).any()


needs_wheels = pytest.mark.skipif(
    not importlib.util.find_spec("nvidia") and not os.environ.get("CI"),
    reason="NVIDIA's wheels are in the `peers` extra",
)


@pytest.mark.peers
@needs_wheels
@pytest.mark.parametrize(
    ("gpu", "shape"), [(A100, (96, 192, 8)), (L4, (256, 256, 64)), (H100, (128, 128, 32))]
)
def test_nvrtc_compiles_it_without_a_warning(gpu, shape, caplog):
    for kernel in kernels(*shape, gpu):
        binary = compilers.cubin(kernel, gpu.architecture)
        assert binary.startswith(b"\x7fELF")
        assert f".text.{kernel.name}\0".encode() in binary
        assert int(gpu.architecture[3:]) in binary[48:50]  # The ELF header's flags.
    assert not caplog.text


@pytest.mark.peers
@needs_wheels
def test_nvrtc_says_why_it_failed():
    with pytest.raises(RuntimeError, match=r"(?s)solve\.cu.*static assertion failed"):
        compilers.cubin(plan.solve(32)._replace(shared_bytes=16), "sm_80")


@pytest.mark.peers
@needs_wheels
def test_the_launcher_drives_two_mock_gpus(tmp_path):
    subprocess.run([sys.executable, "-m", "tests.ops.mock_gpus", tmp_path], check=True)
