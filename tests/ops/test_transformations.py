"""The default implementation under JAX's transformations, and where the kernel runs in them."""

import functools
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmem import ops
from jaxmem.errors import InputError
from jaxmem.ops.gated import default_implementation
from jaxmem.ops.kernels.cpu import native
from tests.ops.gated_cases import assert_close, inputs

pytestmark = pytest.mark.usefixtures("needs_kernel")

ARRAYS = inputs(70, heads=2, widths=(4, 3))
DIRECTION = inputs(70, heads=2, widths=(4, 3), seed=1)


def loss(function, arrays):
    return sum(jnp.sin(x).sum() for x in function(**arrays))


def slope(f):
    return lambda arrays: jax.jvp(f, (arrays,), (DIRECTION,))[1]


def along(f):
    return lambda arrays: sum(jnp.vdot(x, DIRECTION[name]) for name, x in f(arrays).items())


def over(name, f):
    def mapped(arrays):
        both = jnp.stack([arrays[name], DIRECTION[name]], axis=1)
        return jax.vmap(lambda x: f(arrays | {name: x}), 1)(both)

    return mapped


def through_beta(transform, f):
    return lambda arrays: transform(lambda b: f(arrays | {"beta": b * arrays["beta"]}))(1.0)


TRANSFORMATIONS = {
    "jvp": slope,
    "linearize": lambda f: lambda arrays: jax.linearize(f, arrays)[1](DIRECTION),
    "jvp of grad": lambda f: slope(jax.grad(f)),
    "grad of grad": lambda f: jax.grad(along(jax.grad(f))),
    "grad of jvp": lambda f: jax.grad(slope(f)),
    "hessian": lambda f: through_beta(jax.hessian, f),
    "grad of checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
    "vmap of grad": lambda f: over("v", jax.grad(f)),
    "grad of vmap": lambda f: jax.grad(lambda arrays: over("state", f)(arrays).sum()),
}


def kernel_calls(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().as_text().count('="jaxmem_gated_delta"')


@pytest.mark.parametrize("transform", TRANSFORMATIONS.values(), ids=TRANSFORMATIONS)
def test_a_transformation_gives_the_references_result(transform):
    quick_to_compile = functools.partial(ops.gated_delta, chunk_size=2)
    actual, expected = (
        jax.jit(transform(functools.partial(loss, function)))(ARRAYS)
        for function in (quick_to_compile, ops.gated_delta_reference)
    )
    assert_close(actual, expected, tolerance=1e-4)


def test_linear_transposes():
    def transposes(function):
        def of_values(v):
            return function(**ARRAYS | {"v": v, "state": None})[0]

        pull_back = jax.vjp(of_values, ARRAYS["v"])[1]
        linear = (of_values, lambda x: pull_back(x)[0])
        return [jax.linear_transpose(f, ARRAYS["v"])(DIRECTION["v"])[0] for f in linear]

    forward = functools.partial(ops.gated_delta_reference, **ARRAYS | {"state": None})
    expected = [jax.vjp(lambda v: forward(v=v)[0], ARRAYS["v"])[1](DIRECTION["v"])[0]]
    assert_close(transposes(ops.gated_delta), [*expected, forward(v=DIRECTION["v"])[0]])


def test_it_runs_without_jit_and_in_other_types():
    expected = ops.gated_delta_reference(**ARRAYS)
    with jax.disable_jit():
        assert_close(ops.gated_delta(**ARRAYS), expected)
    with jax.enable_x64():
        out, state = ops.gated_delta(**jax.tree.map(np.float64, ARRAYS))
    assert out.dtype == np.float64
    assert_close((np.float32(out), state), expected)


def test_the_kernel_is_the_default_in_both_passes_and_in_a_rules_scan():
    f = functools.partial(loss, ops.gated_delta)
    assert default_implementation() == f"native ({native.instruction_sets()[0]})"
    assert [kernel_calls(g, ARRAYS) for g in (f, jax.grad(f), over("v", jax.grad(f)))] == [1, 2, 2]

    rule, gates = ops.Delta(6, 4, 3), ARRAYS["beta"][..., 0]
    writes = ops.Writes(ARRAYS["k"][:, :, 0], ARRAYS["v"][:, :, 0], gates, 0 * gates)
    assert kernel_calls(functools.partial(ops.scan_writes, rule), rule.init(), writes) == 1


def test_a_scan_copies_its_state_once_for_all_its_chunks():
    rule = ops.Delta(77, 16, 16)
    writes = ops.Writes(*np.ones((2, 3, 8, 16), np.float32), *np.ones((2, 3, 8), np.float32))
    scan = jax.jit(ops.scan_writes, static_argnums=0)
    compiled = scan.lower(rule, rule.init(), writes).compile().as_text()
    assert len(re.findall(r"77,16\]\S* copy\(", compiled)) == 1


def test_an_export_needs_no_kernel_and_may_leave_sizes_open():
    gradient = jax.jit(jax.grad(functools.partial(loss, ops.gated_delta)))
    specs = dict.fromkeys(ARRAYS, "b, t, ...") | {"state": "b, ..."}
    shapes = jax.export.symbolic_args_specs(ARRAYS, specs)
    exported = jax.export.export(gradient, platforms=["cpu", "tpu", "cuda"])(shapes)
    assert "jaxmem_gated_delta" not in exported.mlir_module()
    assert_close(exported.call(ARRAYS), gradient(ARRAYS))


def test_insisting_on_the_kernel_off_the_cpu_is_refused():
    with pytest.raises(InputError, match="runs on CPUs only"):
        jax.export.export(ops.gated_delta, platforms=["tpu"])(**ARRAYS, implementation="native")


def test_without_the_library_xla_runs_and_says_so_once(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(native, "LIBRARY", tmp_path / "missing.so")
    for name in ("instruction_sets", "available"):
        monkeypatch.setattr(native, name, functools.cache(getattr(native, name).__wrapped__))
    run = ops.gated_delta.__wrapped__  # A trace without the kernel must not stay in jit's cache.
    for _ in range(2):
        assert_close(run(**ARRAYS), ops.gated_delta_reference(**ARRAYS))
    assert default_implementation() == "xla"
    assert caplog.text.count("install jaxmem again with a C++17 compiler") == 1
    with pytest.raises(InputError, match="the native kernel is missing"):
        run(**ARRAYS, implementation="native")


@pytest.mark.slow
def test_meshes():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    script = "from tests.ops.test_transformations import on_meshes; on_meshes()"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def on_meshes():
    gradient = jax.grad(functools.partial(loss, ops.gated_delta))
    expected = jax.jit(gradient)(ARRAYS)
    mesh = jax.make_mesh((2,), ("x",), axis_types=(AxisType.Auto,))
    by_row = jax.device_put(ARRAYS, NamedSharding(mesh, P("x")))
    assert_close(jax.jit(gradient)(by_row), expected)
    assert kernel_calls(gradient, by_row) == 0
    assert_close(ops.gated_delta(**by_row, implementation="native"), ops.gated_delta(**ARRAYS))

    # The first state does not vary over the mesh, as the other operands do.
    def from_empty(arrays):
        return ops.gated_delta(**arrays | {"state": None})

    each = jax.shard_map(from_empty, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    sharded, whole = (jax.grad(lambda x, f=f: jnp.sin(f(x)[0]).sum()) for f in (each, from_empty))
    assert_close(jax.jit(sharded)(by_row), jax.jit(whole)(ARRAYS))
    assert kernel_calls(sharded, by_row) == 2

    with jax.set_mesh(jax.make_mesh((2,), ("x",), axis_types=(AxisType.Explicit,))):
        for tokens, state in [(P("x"), P("x")), (P(None, None, "x"), P(None, "x"))]:
            specs = dict.fromkeys(ARRAYS, tokens) | {"state": state}
            actual = jax.jit(gradient)(jax.device_put(ARRAYS, specs))
            assert_close(actual, expected)
            assert actual["state"].sharding.shard_shape((2, 2, 4, 3)) != (2, 2, 4, 3)
