"""GMR on its own, and through a state."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError, gmr_loss, ops
from jaxmem.train.associative.examples.arrays import Probes
from jaxmem.train.associative.history import sample_retained, state_history
from jaxmem.train.associative.likelihood import (
    mean_log_likelihood,
    scored_together,
    token_log_likelihood,
)


def test_the_value_is_the_mean_hinge():
    loss = gmr_loss(jnp.array([-1.0, -1.0, -1.0, -2.0]), jnp.array([-3.0, -1.2, -0.5, -3.0]), 0.5)
    assert loss == pytest.approx((1.5 + 0 + 0 + 0.5) / 4)


def test_scores_of_different_shapes_are_refused():
    with pytest.raises(InputError, match=r"\(3,\) and \(3, 1\)"):
        gmr_loss(jnp.zeros(3), jnp.zeros((3, 1)), 0.1)


@given(st.integers(0, 2**31), st.floats(0, 2))
def test_only_facts_past_the_margin_get_a_gradient_and_anchors_get_none(seed, margin):
    anchor, current = np.random.default_rng(seed).normal(size=(2, 8)).astype(np.float32)
    to_anchor, to_current = jax.grad(gmr_loss, (0, 1))(anchor, current, margin)
    np.testing.assert_array_equal(to_anchor, 0)
    np.testing.assert_allclose(to_current, -1 / 8 * (anchor - margin > current))


@pytest.mark.parametrize("name", ["delta", "ridge", "slots"])
def test_through_a_state_the_gradient_is_replay_s_and_reaches_the_write(name):
    """One fact a chunk. Later chunks' keys resemble the first's, and wear it down."""
    rng = np.random.default_rng(0)
    keys = rng.normal(size=(4, 1, 16))
    keys[1:3] = keys[0] + 0.8 * keys[1:3]
    keys = jnp.asarray(keys / np.linalg.norm(keys, axis=-1, keepdims=True), jnp.float32)
    head = jnp.asarray(rng.normal(size=(10, 8)), jnp.float32)
    rule = ops.RULES[name](32, 16, 8, **({"sharpness": 3.0} if name == "slots" else {}))
    answers = jnp.arange(4)[:, None]

    def scores(values, times):
        history = state_history(rule, ops.Writes(keys, values, jnp.ones((4, 1)), jnp.zeros((4, 1))))
        states = jax.tree.map(lambda stacked: stacked[times], history)
        return mean_log_likelihood(4 * jax.vmap(rule.read)(states, keys).values, head, answers)

    values, born, now = head[answers] / 4, jnp.arange(1, 5), jnp.full(4, 4)
    drop = scores(values, born) - scores(values, now)
    margin = float(drop[0]) / 2
    past = np.asarray(drop > margin)
    assert margin > 0 and past[0] and not past[3]

    gmr = jax.jit(jax.grad(lambda v: gmr_loss(scores(v, born), scores(v, now), margin)))(values)
    replay = jax.jit(jax.grad(lambda v: -jnp.mean(past * scores(v, now))))(values)
    np.testing.assert_allclose(gmr, replay, atol=1e-6)
    assert np.abs(gmr[0]).max() > 1e-5


def test_facts_are_sampled_only_while_they_are_true():
    born, last = np.array([1, 2, 3, 9, 0]), np.array([9, 4, -1, 9, -1])
    facts = Probes(None, None, None, jnp.asarray(born), jnp.asarray(last), None, None)
    keys = jax.random.split(jax.random.key(0), 200)
    chosen, times = jax.vmap(lambda key: sample_retained(facts, key, 3))(keys)
    drawn = set(zip(chosen.ravel().tolist(), times.ravel().tolist(), strict=True))
    assert drawn == {(0, time) for time in range(2, 10)} | {(1, 3), (1, 4)}


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_blockwise_likelihood_equals_log_softmax(share):
    rng = np.random.default_rng(1)
    hidden = jnp.asarray(rng.normal(size=(7, 23, 8)), jnp.float32)
    head = jnp.asarray(rng.normal(size=(50, 8)), jnp.float32)
    targets = jnp.asarray(np.where(rng.random((7, 23)) < share, rng.integers(50, size=(7, 23)), -1))
    weights = jnp.asarray(rng.normal(size=(7, 23)), jnp.float32)

    def plain(hidden, head, targets):
        return jnp.sum(jax.nn.log_softmax(hidden @ head.T) * jax.nn.one_hot(targets, 50), axis=-1)

    ours, theirs = (
        jax.value_and_grad(lambda h, f=f: jnp.sum(weights * f(h, head, targets)))(hidden)
        for f in (token_log_likelihood, plain)
    )
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-4)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4)


def test_an_answer_is_likeliest_only_if_each_of_its_tokens_is():
    rng = np.random.default_rng(2)
    hidden, head = (jnp.asarray(rng.normal(size=x), jnp.float32) for x in [(3, 4, 8), (50, 8)])
    targets = np.array(jnp.argmax(hidden @ head.T, axis=-1))
    targets[1, 2], targets[2, :2] = (targets[1, 2] + 1) % 50, -1
    [scored] = scored_together((hidden,), head, (jnp.asarray(targets),))
    assert scored.is_likeliest.tolist() == [True, False, True]
