"""The kernel's decoding operations against float64, in every form that this processor runs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmem.ops.kernels.cpu import decoding, native

pytestmark = pytest.mark.usefixtures("needs_kernel")

HIDDEN = -1e30
DTYPES = (jnp.float32, jnp.bfloat16)


def wrong_product(x, weight):
    """So that a test fails if the kernel is passed over."""
    return jnp.full((*x.shape[:-1], len(weight)), jnp.nan)


def wrong_attention(queries, *_):
    return (queries[..., :1] * jnp.nan, queries[..., :1] * jnp.nan, queries * jnp.nan)


def product(x, weight):
    return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=jnp.float32)


def normal(rng, dtype, *shape):
    return jnp.asarray(rng.standard_normal(shape).astype(dtype))


@pytest.mark.parametrize("rows", range(1, 9))
def test_projections(rows):
    rng = np.random.default_rng(rows)
    outputs, width = rng.choice([1, 7, 130, 1031]), rng.choice([16, 48, 576])
    for dtype in DTYPES:
        x, weight = normal(rng, dtype, rows, 1, width), normal(rng, dtype, outputs, width)
        expected = np.float64(x) @ np.float64(weight).T
        for form in native.instruction_sets():
            run = functools.partial(decoding.project, wrong_product, instructions=form)
            assert_allclose(jax.jit(run)(x, weight), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_attention_reads_only_what_is_visible(seed):
    rng = np.random.default_rng(seed)
    groups, count, size = rng.integers(1, 4), rng.choice([1, 3, 16]), rng.choice([16, 48, 128])
    slots = [1, 15, 16, 33, 200, 1000][seed]
    queries = normal(rng, np.float32, 3, groups, count, size) * rng.choice([0.1, 5])
    keys, values = (
        normal(rng, dtype, 3, groups, slots, size) for dtype in (np.float32, DTYPES[seed % 2])
    )
    visible = rng.random((3, slots)) < np.array([[1], [0.5], [0]])
    visible[1, -1] = True
    scores = np.float64(queries) @ np.float64(keys).swapaxes(2, 3)
    scores = np.where(visible[:, None, None], scores, HIDDEN)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    expected = weights @ np.float64(values) / weights.sum(axis=-1, keepdims=True)
    spoilt = [jnp.where(visible[:, None, :, None], x, jnp.nan) for x in (keys, values)]
    for form in native.instruction_sets():
        peak, weight, total = jax.jit(
            lambda *x, form=form: decoding.attend(wrong_attention, *x, HIDDEN, form)
        )(queries, *spoilt, visible)
        assert_allclose(peak[..., 0], scores.max(axis=-1), rtol=1e-5, atol=1e-4)
        assert_allclose((total / weight)[:2], expected[:2], atol=2e-4)
        assert_array_equal((total / weight)[2], 0)


def test_derivatives_and_batches_are_those_of_the_plain_form():
    rng = np.random.default_rng(0)
    x, weight = normal(rng, np.float32, 3, 2, 32), normal(rng, np.float32, 5, 32)

    def gradients(project):
        each = jax.grad(lambda x, weight: jnp.sin(project(x, weight)).sum(), (0, 1))
        return jax.vmap(project, (0, None))(x, weight), *jax.vmap(each, (0, None))(x, weight)

    ours = gradients(functools.partial(decoding.project, product))
    for actual, expected in zip(ours, gradients(product), strict=True):
        assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(9, 32), (1, 24)])
def test_other_sizes_take_the_plain_form(shape):
    run = jax.jit(functools.partial(decoding.project, wrong_product))
    assert jnp.isnan(run(jnp.ones(shape), jnp.ones(shape))).all()


def test_exports_and_programs_for_accelerators_have_no_foreign_call():
    run, given = jax.jit(functools.partial(decoding.project, product)), [jnp.ones((2, 32))] * 2
    assert_array_equal(jax.export.export(run)(*given).call(*given), 32)
    traced = run.trace(*given)
    assert native.PROJECT in traced.lower().as_text()
    assert native.PROJECT not in traced.lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.parametrize("start", [0, 3, 9])
def test_rows_are_put_and_taken_as_xla_does(start):
    rng = np.random.default_rng(start)
    given = [normal(rng, jnp.bfloat16, 2, 3, length, 16) for length in (7, 2)]

    def moved(slots, new):
        return decoding.rows(decoding.put(slots, new, start).reshape(-1, 16), jnp.arange(0, 42, 2))

    def results(*arrays):
        return moved(*arrays), *jax.grad(lambda *x: moved(*x).sum(), (0, 1))(*arrays)

    wide = [array.astype(jnp.float32) for array in given]
    for actual, expected in zip(jax.jit(results)(*given), results(*wide), strict=True):
        assert_array_equal(actual.astype(jnp.float32), expected)
    plain = jax.lax.dynamic_update_slice_in_dim(*wide, start, 2)
    assert_array_equal(jax.jit(decoding.put)(*wide, start), plain)
    assert_array_equal(given[0].astype(jnp.float32), wide[0])
