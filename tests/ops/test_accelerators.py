"""The XLA form for accelerators, run on the CPU by giving it the CPU form's place."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from jaxmem.ops.carry import carry_by_scan
from numpy.testing import assert_array_equal

from jaxmem import ops
from jaxmem.ops import chunked
from tests.ops.accelerator_cases import CASES, largest_error
from tests.ops.gated_cases import assert_close, inputs, results_and_gradients

RECORD = Path(__file__).parents[2] / "docs/results/gated-delta-loop.json"


def for_accelerators(**arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
        # Unwrapped, or jit's cache would mix this trace up with the CPU's.
        return ops.gated_delta.__wrapped__(**arguments, implementation="xla")


def operations(jaxpr):
    """With calls opened up, and loops left whole."""
    for equation in jaxpr.eqns:
        inner = [] if equation.primitive.name == "scan" else [*jaxprs_in_params(equation.params)]
        yield from (x for each in inner for x in operations(each)) if inner else [equation]


def loops(function, *arguments):
    """For each loop, its body's operations and the matrix products among them."""
    found = operations(jax.make_jaxpr(function)(*arguments).jaxpr)
    bodies = (next(jaxprs_in_params(x.params)) for x in found if x.primitive.name == "scan")
    names = ([x.primitive.name for x in operations(body)] for body in bodies)
    return [[len(each), each.count("dot_general")] for each in names]


@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_equal_the_reference(case):
    assert largest_error(for_accelerators, case) <= 2e-5


@pytest.mark.parametrize(("per_channel", "decay"), [(False, "head"), (True, "key channel")])
def test_the_loop_holds_only_the_products_with_the_state(per_channel, decay):
    arrays = inputs(per_channel=per_channel)
    forward, backward = loops(functools.partial(results_and_gradients, for_accelerators), arrays)
    assert (forward[1], backward[1]) == (2, 4)
    recorded = json.loads(RECORD.read_text())["figures"][f"Accelerators / {decay}"]
    assert forward[0] <= recorded["Forward"][0]
    assert backward[0] <= recorded["Backward"][0]


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_it_is_the_default_on_accelerators(platform):
    text = ops.gated_delta.trace(**inputs()).lower(lowering_platforms=(platform,)).as_text()
    assert "tensor<3x2x3x8x5xf32>" in text  # A state for each chunk, which the CPU's form lacks.
    assert "jaxmem_gated_delta" not in text


@pytest.mark.slow
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_strong_decay_has_an_accurate_gradient(per_channel):
    arrays = inputs(per_channel=per_channel)
    arrays["log_decay"][:, ::2] = -60
    actual, expected = (
        results_and_gradients(function, arrays)[1]["log_decay"][:, ::2] * np.exp(60)
        for function in (for_accelerators, ops.gated_delta_reference)
    )
    assert np.abs(expected).max() > 1
    assert_close(actual, expected)


def test_without_queries_it_gives_the_state_alone_and_padding_leaves_that():
    @jax.jit
    def run(q, k, v, log_decay, beta, state):
        gates = (log_decay[..., None], beta[..., None])
        operands = chunked.Operands(q[:, :, :0], k, v, *gates, state, np.ones(2, np.float32))
        return chunked.scan_chunks(operands, 7, 0, carry_by_scan)

    arrays = inputs(20, decay=0)
    arrays["beta"][0] = 0
    out, state = run(**arrays)
    assert out.shape == (2, 20, 0, 5)
    assert_array_equal(state[0], arrays["state"][0])
    assert_close(state, jax.jit(ops.gated_delta_reference)(**arrays)[1])
