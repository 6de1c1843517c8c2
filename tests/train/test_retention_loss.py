"""`retention_loss` on a model small enough to work out by hand, and the history beneath it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxmem import InputError, ops, retention_loss
from jaxmem.train import Arm, load_config
from jaxmem.train.history import history, in_turn

LENGTH = 150
BORN, LAST = np.array([1, 10, 60, 100, 150]), np.array([150, 11, 90, -1, 150])
CLOCK_ARM = Arm(lambda facts: jnp.square(facts.current).mean(), lambda anchor, current: current)


def fading(rate, key, **options):
    """The state is a clock, and a fact's score falls by `rate` with each update."""
    options = {"born": BORN, "last": LAST, "key": key, "retained_facts": 3} | options
    return retention_loss(
        jnp.add, lambda now, born: -1 - rate * (now - born), 0.0, np.ones(LENGTH), BORN, **options
    )


def over_keys(**options):
    run = jax.value_and_grad(
        lambda *x: ((found := fading(*x, **options)).loss, found), has_aux=True
    )
    (_, found), slopes = jax.jit(jax.vmap(run, (None, 0)))(
        0.5, jax.random.split(jax.random.key(0), 64)
    )
    return found, slopes, found.metrics.get("replay_age")


def test_gmr_is_the_fall_past_the_margin_and_no_retired_fact_is_asked_for():
    found, slopes, ages = over_keys(margin=0.25)
    assert_allclose(found.anchors, -1)
    assert_allclose(found.state, LENGTH)
    assert_allclose(found.loss, 0.5 * ages - 0.25, rtol=1e-5)
    assert_allclose(slopes, ages, rtol=1e-5)
    # Each of the three facts that outlive an update is drawn once, at an age up to 149, 1 and 30.
    assert 1 <= ages.min() < 20 < 50 < ages.max() <= (149 + 1 + 30) / 3


def test_the_arms_choose_differently_from_one_pool():
    options = {"retained_facts": 1, "pool": 3}
    arms = ("gmr", "uniform", f"{__name__}:CLOCK_ARM")
    (_, _, oldest), (replay, _, drawn), (own, _, youngest) = (
        over_keys(arm=x, **options) for x in arms
    )
    assert (oldest >= drawn).all() and (oldest > drawn).any()
    assert_allclose(replay.loss, 1 + 0.5 * drawn)
    assert_allclose(youngest, 1)
    assert_allclose(own.loss, 1.5**2)


def test_distill_scores_the_chosen_by_the_teacher_and_no_old_fact_gives_no_loss():
    run = jax.jit(
        lambda last: fading(
            0.5, jax.random.key(0), arm="distill", last=last, replay_score=lambda *_: -7.0
        )
    )
    assert (run(LAST).loss, run(BORN).loss) == (7, 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arm": "grm"}, "did you mean 'gmr'"),
        ({"arm": "distill"}, "needs a replay_score"),
        ({"arm": "math:pi"}, "must be a jaxmem.train.Arm, not float"),
        ({"born": BORN[:2]}, r"must have the shape \(5,\)"),
        ({"pool": 2}, "above the pool"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        jax.eval_shape(functools.partial(fading, **options), 0.5, jax.random.key(0))


def test_a_config_may_name_an_arm_of_its_own():
    assert load_config("smoke", [f"loss.arm={__name__}:CLOCK_ARM"]).loss.arm.endswith("CLOCK_ARM")
    with pytest.raises(InputError, match="no module 'absent'"):
        load_config("smoke", ["loss.arm=absent:arm"])


@pytest.mark.parametrize(("length", "span"), [(9, 0), (101, 0), (101, 48), (9, 3)])
def test_the_history_has_the_states_and_gradients_of_a_plain_loop(length, span):
    rng = np.random.default_rng(length)
    chunks, weights = rng.normal(size=length).astype("f"), rng.normal(size=6).astype("f")
    times = np.array([0, length, 5, 5, *rng.integers(1, length, 2)])

    def total(chunks):
        states = history(in_turn(lambda state, x: 0.99 * state + x), 2.0, chunks, times, span)
        return weights @ jax.vmap(states.at)(times)

    ages = times[:, None] - np.arange(1, length + 1)
    shares = (ages >= 0) * 0.99**ages
    reached = np.arange(length) // (span or length) == (times[:, None] - 1) // (span or length)
    value, slopes = jax.jit(jax.value_and_grad(total))(chunks)
    assert_allclose(value, weights @ (2 * 0.99**times + shares @ chunks), rtol=1e-4)
    assert_allclose(slopes, weights @ (shares * reached), atol=1e-5)


def test_1024_chunks_of_a_4_mib_state_need_under_2_gb():
    rule = ops.Delta(8192, 192, 128)

    def loss(chunks, facts):
        def score(state, query):
            return rule.read(state, query).values.sum()

        options = {"born": 32 * np.arange(1, 33), "key": jax.random.key(0)}
        found = retention_loss(rule.write, score, rule.init(), chunks, facts, **options)
        return found.loss - found.anchors.mean()

    shapes = ((1024, 16, 192), (1024, 16, 128), (1024, 16), (1024, 16), (32, 1, 192))
    *chunks, facts = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes)
    program = jax.jit(jax.grad(loss)).lower(ops.Writes(*chunks), facts).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2e9
