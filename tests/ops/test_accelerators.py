"""What is particular to the forms for accelerators. test_gated.py holds them to the reference."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from benchmarks.steps import loops
from jaxmem import ops
from jaxmem.ops import batched, contract, delta, ridge
from jaxmem.ops.platforms import accelerator_forms
from jaxmem.ops.rule import scan_states
from tests.ops.gated_cases import (
    assert_close,
    exact,
    for_accelerators,
    in_bfloat16,
    inputs,
    results_and_gradients,
)

RULES = {name: rule(24, contract.KEY_DIM, contract.VALUE_DIM) for name, rule in ops.RULES.items()}


def lowered(function, *arguments, platform="cuda"):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_the_default_there_takes_two_products_a_step(platform):
    text = lowered(lambda arrays: ops.gated_delta(**arrays), inputs(150), platform=platform)
    assert "tensor<3x2x3x8x5xf32>" in text  # A state for each chunk, which the CPU's form lacks.
    assert "jaxmem_gated_delta" not in text
    with accelerator_forms():
        innermost = loops(lambda arrays: ops.gated_delta(**arrays), inputs(150))[-1]
    assert (innermost.steps, innermost.products) == (3, 2)


def test_blocks_carry_the_state_and_its_gradient(monkeypatch):
    def in_five_blocks(**arrays):
        return for_accelerators(**arrays, chunk_size=7)

    monkeypatch.setattr(batched, "BLOCK_ENTRIES", 1600)
    arrays = inputs(131, resets=0.01)
    assert [each.steps for each in loops(lambda x: in_five_blocks(**x), arrays)] == [5, 20]
    assert_close(*(results_and_gradients(f, arrays) for f in (in_five_blocks, exact)))


@pytest.mark.parametrize("channels", [(), pytest.param((128,), marks=pytest.mark.slow)])
def test_a_long_sequence_needs_under_256_mib(channels):
    x, gates = (jax.ShapeDtypeStruct((1, 32768, 32, *n), jnp.float32) for n in ((128,), ()))
    log_decay = gates.update(shape=gates.shape + channels)
    with accelerator_forms():
        program = ops.gated_delta.lower(q=x, k=x, v=x, log_decay=log_decay, beta=gates)
    assert program.compile().memory_analysis().temp_size_in_bytes < 256 * 2**20


@pytest.mark.parametrize("key_spread", [10, 1e-3, 0], ids=["random", "near_equal", "equal"])
def test_bfloat16_factors_cost_little_accuracy(key_spread):
    arrays = in_bfloat16(inputs(300, 0.01, key_spread, batch=1, heads=1, widths=(64, 32)))
    assert_close(*(results_and_gradients(f, arrays) for f in (for_accelerators, exact)), 3e-2)


def test_factors_follow_the_inputs_in_both_passes():
    def factors_with_the_state(arrays, **options):
        run = functools.partial(results_and_gradients, ops.gated_delta, **options)
        products = re.findall(r"dot_general.*: \((.*)\) ->", lowered(run, arrays))
        with_state = (each for each in products if re.search("x40x5x|x5x40x", each))
        return {x for each in with_state for x in re.findall(r"x(b?f\d+)>", each)}

    arrays = inputs(widths=(40, 5))
    assert factors_with_the_state(in_bfloat16(arrays)) == {"bf16"}
    assert factors_with_the_state(in_bfloat16(arrays), precision="highest") == {"f32"}
    assert factors_with_the_state(in_bfloat16(arrays) | {"v": arrays["v"]}) == {"f32"}


@pytest.mark.parametrize("name", RULES)
def test_a_rules_scans_equal_the_cpus(name, monkeypatch):
    rule, writes = RULES[name], jax.tree.map(lambda x: x[:5], contract.stream(2))
    writes.log_decay[3, 2] = -np.inf if name == "delta" else -3
    first = contract.written(rule, contract.stream(1))

    def results(writes):
        states = ops.scan_writes(rule, first, writes), scan_states(rule, first, writes)
        # A fit has many square roots.
        states = [x._replace(root=x.root @ x.root.mT) if name == "ridge" else x for x in states]
        return sum(jnp.sin(x[0]).sum() for x in states), states

    expected = jax.jit(jax.grad(results, has_aux=True))(writes)
    for module in (delta, ridge):  # Three steps of two chunks, the last half padding.
        monkeypatch.setattr(module, "STEP_TOKENS", 16)
    with accelerator_forms():
        assert_close(jax.jit(jax.grad(results, has_aux=True))(writes), expected, 1e-4)


@pytest.mark.parametrize("name", RULES)
def test_padding_changes_no_bit_there_either(name):
    with accelerator_forms():
        contract.a_chunk_of_padding_changes_no_bit(RULES[name])
        contract.what_padding_holds_does_not_matter(RULES[name])


@pytest.mark.parametrize(("name", "steps"), [("delta", 32), ("ridge", 32), ("slots", 256)])
def test_a_rule_writes_8192_tokens_in_one_loop_of_known_length(name, steps):
    rule = ops.RULES[name](64, 16, 8)
    writes = ops.Writes(*(np.zeros((256, 32, *width), "f") for width in ([16], [8], [], [])))
    with accelerator_forms():
        *solving, writing = loops(functools.partial(ops.scan_writes, rule), rule.init(), writes)
    assert [each.steps for each in solving] in ([], [1])
    assert writing.steps == steps
    assert name != "delta" or writing.products == 3


def test_a_subclass_with_its_own_write_is_not_passed_over():
    class Frozen(ops.Delta):
        def write(self, state, writes):
            return state

    rule = Frozen(24, contract.KEY_DIM, contract.VALUE_DIM)
    with accelerator_forms():
        assert_array_equal(contract.written(rule, contract.stream()).weights, 0)
