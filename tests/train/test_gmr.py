"""GMR on its own, and through a state."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError, gmr_loss, ops
from jaxmem.ops.platforms import accelerator_forms
from jaxmem.ops.rule import scan_states
from jaxmem.train.associative import likelihood
from jaxmem.train.associative.likelihood import score_answers
from jaxmem.train.retention import sample_pool


def test_the_value_is_the_mean_hinge():
    loss = gmr_loss(jnp.array([-1.0, -1.0, -1.0, -2.0]), jnp.array([-3.0, -1.2, -0.5, -3.0]), 0.5)
    assert loss == pytest.approx((1.5 + 0 + 0 + 0.5) / 4)


def test_margins_for_each_fact_a_mask_and_leading_axes():
    anchor, current = np.zeros((2, 3)), np.array([[-1, -1.2, -1.4], [-2, np.nan, 0]])
    assert gmr_loss(anchor[0], current[0], np.array([0.2, 0.3, 0.4])) == pytest.approx(0.9)
    loss, slope = jax.value_and_grad(gmr_loss, 1)(anchor, current, 0.5, ~np.isnan(current))
    assert loss == pytest.approx((0.5 + 0.7 + 0.9 + 1.5) / 5)
    np.testing.assert_allclose(slope, [[-0.2] * 3, [-0.2, 0, 0]])
    with pytest.raises(InputError, match=r"a margin of shape \(3, 1\) for \(3,\) facts"):
        gmr_loss(anchor[0], current[0], np.zeros((3, 1)))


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

    @jax.jit
    def scores(values, times):
        history = scan_states(
            rule, rule.init(), ops.Writes(keys, values, jnp.ones((4, 1)), jnp.zeros((4, 1)))
        )
        states = jax.tree.map(lambda stacked: stacked[times - 1], history)
        return score_answers(head, (4 * jax.vmap(rule.read)(states, keys).values, answers))[0][0]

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
    keys = jax.random.split(jax.random.key(0), 200)
    chosen, times, _ = jax.vmap(lambda key: sample_pool(jnp.array(born), jnp.array(last), key, 3))(
        keys
    )
    drawn = set(zip(chosen.ravel().tolist(), times.ravel().tolist(), strict=True))
    assert drawn == {(0, time) for time in range(2, 10)} | {(1, 3), (1, 4)}


@pytest.mark.parametrize("forms", [contextlib.nullcontext, accelerator_forms])
def test_blockwise_likelihood_equals_log_softmax(forms, monkeypatch):
    monkeypatch.setattr(likelihood, "ACCELERATOR_BLOCK", 64)
    rng = np.random.default_rng(1)
    hidden, head, weights = (
        jnp.asarray(rng.normal(size=x), "float32") for x in [(170, 1, 8), (50, 8), 170]
    )

    def blockwise(hidden, targets):
        return weights @ score_answers(head, (hidden, targets), most=161)[0].log_likelihood

    def plain(hidden, targets):
        chosen = jax.nn.log_softmax(hidden @ head.T) * jax.nn.one_hot(targets, 50)
        return weights @ chosen.sum(axis=(1, 2))

    ours, theirs = (jax.jit(jax.value_and_grad(each)) for each in (blockwise, plain))
    for count in (0, 50, 161):
        targets = np.where(rng.permutation(170) < count, rng.integers(50, size=170), -1)[:, None]
        with forms():
            for pair in zip(ours(hidden, targets), theirs(hidden, targets), strict=True):
                np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def test_an_answer_is_likeliest_only_if_each_of_its_tokens_is():
    rng = np.random.default_rng(2)
    hidden, head = (jnp.asarray(rng.normal(size=x), jnp.float32) for x in [(3, 4, 8), (50, 8)])
    targets = np.array(jnp.argmax(hidden @ head.T, axis=-1))
    targets[1, 2], targets[2, :2] = (targets[1, 2] + 1) % 50, -1
    [scored] = score_answers(head, (hidden, jnp.asarray(targets)))
    assert scored.is_likeliest.tolist() == [True, False, True]
