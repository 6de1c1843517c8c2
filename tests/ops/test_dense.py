"""What is particular to the delta and ridge rules."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmem import ops
from jaxmem.errors import InputError
from jaxmem.ops.dense import key_features, max_features

features_of = jax.jit(key_features, static_argnums=1)


def unit(x):
    return (x / np.linalg.norm(x, axis=-1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize(("dim", "size"), [(2, 1), (6, 4), (6, 15), (7, 21)])
def test_features_are_shifted_products_and_none_repeats(dim, size):
    keys = unit(np.random.default_rng(0).normal(size=(3, dim)))
    products = np.hstack([keys * np.roll(keys, -shift, axis=1) for shift in range(1, dim)])
    features = np.asarray(features_of(keys, size))
    assert_allclose(features, unit(products[:, :size]), atol=1e-5)
    assert len(set(features[0])) == size


def test_similarity_is_about_the_squared_cosine():
    rng = np.random.default_rng(0)
    keys = unit(rng.normal(size=192) + np.linspace(0, 3, 40)[:, None] * rng.normal(size=(40, 192)))
    features = np.asarray(features_of(keys, 4096))
    assert_allclose(features @ features.T, (keys @ keys.T) ** 2, atol=0.08)


@pytest.mark.parametrize("rule", [ops.Delta, ops.Ridge])
def test_size_is_limited_by_the_width_of_the_keys(rule):
    assert ops.largest_within(rule(1, 8, 4), 2**30).size == max_features(8) == 28
    with pytest.raises(InputError, match="key_dim 8 allows a size of at most 28, not 29"):
        rule(29, 8, 4)


@pytest.mark.parametrize(
    ("rule", "expected"), [(ops.Delta(6, 4, 1), 1.0), (ops.Ridge(6, 4, 1, penalty=1e-3), 0.6)]
)
def test_delta_overwrites_and_ridge_averages(rule, expected):
    keys, ones = np.full((2, 1, 4), 0.5, "f"), np.ones((2, 1), "f")
    writes = ops.Writes(keys, np.float32([[[0.2]], [[1.0]]]), ones, 0 * ones)
    recall = jax.jit(rule.read)(ops.scan_writes(rule, rule.init(), writes), keys[0])
    assert_allclose(recall.values, [[expected]], atol=1e-3)


@pytest.mark.parametrize("key_spread", [10, 0.02], ids=["random", "near_equal"])
def test_ridge_keeps_to_the_float64_fit_over_ten_thousand_chunks(key_spread):
    rng = np.random.default_rng(0)
    rule, shape = ops.Ridge(24, 12, 3), (10_000, 4)
    keys = unit(rng.normal(size=12) + key_spread * rng.normal(size=(*shape, 12)))
    features = np.asarray(features_of(keys.reshape(-1, 12), 24), np.float64)
    values = np.tanh(features @ rng.normal(size=(24, 3)) + rng.normal(size=(len(features), 3)))
    gates = rng.random(shape, np.float32)
    writes = ops.Writes(keys, values.reshape(*shape, 3), gates, 0 * gates)
    state = ops.scan_writes(rule, rule.init(), writes)

    weighted = features.T * gates.ravel()
    gram = rule.penalty * np.eye(24) + weighted @ features
    assert_allclose(state.weights, np.linalg.solve(gram, weighted @ values), atol=1e-3)
    root = np.asarray(state.root, np.float64)
    assert_allclose(root.T @ gram @ root, np.eye(24), atol=1e-3)


@pytest.mark.parametrize("penalty", [0, -1, float("inf"), float("nan")])
def test_a_bad_penalty_is_refused(penalty):
    with pytest.raises(InputError, match="penalty must be positive"):
        ops.Ridge(6, 4, 1, penalty=penalty)
