"""Time divided over devices, against the undivided reference."""

import functools
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jaxmem import ops
from jaxmem.ops import segments
from jaxmem.ops.platforms import accelerator_forms
from tests.ops.gated_cases import assert_close, exact, in_bfloat16, inputs, results_and_gradients

DEVICES, TOKENS = 4, 19


def packed(**changes):
    """Segments that change within a device and between two, and a device of only padding."""
    arrays = inputs(DEVICES * TOKENS, decay=0.02, heads=2, groups=2, **changes)
    ids = np.stack([np.arange(DEVICES * TOKENS) // size + 1 for size in (3 * TOKENS, 45)])
    for x in (ids, arrays["beta"], arrays["log_decay"]):
        x[:, TOKENS - 2 : 2 * TOKENS + 1] = 0
    return arrays, {"segment_ids": ids, "normalize_qk": True}


def divided(spread, state, normalize_qk, implementation=None, precision=None, **tokens):
    def each(tokens, state):
        options = {"implementation": implementation, "precision": precision, "axis_name": "time"}
        return ops.gated_delta(**tokens, state=state, normalize_qk=normalize_qk, **options)

    return spread(each)(tokens, state)


def by_vmap(each):
    def run(tokens, state):
        parts = jax.tree.map(lambda x: x.reshape(len(x), DEVICES, -1, *x.shape[2:]), tokens)
        out, state = jax.vmap(each, (1, None), (1, None), axis_name="time")(parts, state)
        return jax.lax.collapse(out, 1, 3), state

    return run


mapped = functools.partial(divided, by_vmap)


@pytest.mark.parametrize("per_channel", [False, True])
def test_results_and_gradients_equal_the_undivided_calls(per_channel):
    arrays, options = packed(per_channel=per_channel)
    assert_close(*(results_and_gradients(f, arrays, **options) for f in (mapped, exact)))


def test_bfloat16_inputs():
    arrays, options = packed()
    arrays = in_bfloat16(arrays)
    expected = exact(**arrays, **options)
    assert_close(mapped(**arrays, **options), expected, 2e-2)
    assert_close(mapped(**arrays, **options, precision="highest"), expected)


def test_devices_find_the_resets_that_one_would():
    rng = np.random.default_rng(0)
    ids, real = rng.integers(0, 3, (500, DEVICES, 3)), rng.random((500, DEVICES, 3)) < 0.4
    apart = jax.vmap(lambda *x: segments.resets(*x, "time"), 1, 1, axis_name="time")
    whole = jax.jit(lambda *x: segments.resets(*x, None))(
        *(x.reshape(500, -1) for x in (ids, real))
    )
    assert whole.any()
    np.testing.assert_array_equal(jax.jit(apart)(ids, real).reshape(500, -1), whole)


@pytest.mark.slow
def test_in_shard_map_only_states_cross_devices():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(DEVICES)}
    script = "from tests.ops.test_over_devices import on_a_mesh; on_a_mesh()"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def on_a_mesh():
    mesh = jax.make_mesh((DEVICES,), ("time",), axis_types=(AxisType.Auto,))
    specs, (arrays, options) = (P(None, "time"), P()), packed()
    expected = results_and_gradients(exact, arrays, **options)
    for checked in (False, True):
        spread = functools.partial(
            jax.shard_map, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=checked
        )
        run = functools.partial(divided, lambda each, spread=spread: spread(each))
        assert_close(results_and_gradients(run, arrays, **options), expected)
    with accelerator_forms():
        assert_close(results_and_gradients(run, arrays, **options), expected)

    program = results_and_gradients.lower(run, arrays, **options).compile().as_text()
    crossing = re.findall(r"= (.*) (?:all-\S+|reduce-scatter|collective-permute)\(", program)
    sizes = {int(size) for shapes in crossing for size in re.findall(r"(?<=[\[,])\d+", shapes)}
    assert 13 in sizes  # The widths of the values and the keys.
    assert max(sizes) < TOKENS
