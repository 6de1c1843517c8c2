"""What each arm picks from one pool, and what it pulls on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem import ops
from jaxmem.ops.contract import stream, written
from jaxmem.study.costs import count_flops
from jaxmem.train.associative.likelihood import mean_shift, score_answers
from jaxmem.train.retention import Anchors, Pool, RetentionConfig, retention_term

POOL, BUDGET = 8, 3
FACTS = np.array([4, 11, 0, 9, 2, 8, 10, 5])
# High numbers score best now, and have fallen furthest. Those below 7 were wrong at age 0.
ANCHORS = Anchors(5.0 * np.arange(12), np.arange(12) >= 7, np.arange(12))


def asked(arm, **settings):
    """The (fact, time) pairs of each call for scores, and the metrics."""
    calls = []

    def score(facts, times):
        calls.append(list(zip(facts.tolist(), times.tolist(), strict=True)))
        return facts / 12 - 1

    config = RetentionConfig(**{"arm": arm, "retained_facts": BUDGET, "pool": POOL} | settings)
    pool = Pool(FACTS, FACTS + 6, np.linspace(0.1, 0.8, POOL))
    return calls, retention_term(
        config, score, ANCHORS, jax.tree.map(lambda x: x[: config.pool], pool)
    )


def test_all_arms_choose_from_one_pool():
    (pool, by_drop), gmr = asked("gmr")
    (same_pool, by_loss), _ = asked("prioritized")
    assert pool == same_pool and len(set(pool)) == POOL
    assert by_drop == sorted(pool, reverse=True)[:BUDGET]
    assert by_loss == sorted(pool)[:BUDGET]
    assert (gmr["overlap"], gmr["replay_age"]) == (0, 6)
    assert gmr["retention"] == pytest.approx(50 - 0.1 - (10 / 12 - 1))
    for arm in ("uniform", "distill", "masked"):
        assert asked(arm)[0] == [pool[:BUDGET]]
    assert asked("gmr", pool=BUDGET)[0] == [pool[:BUDGET]]
    assert asked("none")[0] == []


@pytest.mark.parametrize(
    ("arm", "settings", "count"),
    [
        ("gmr", {"margin": 0.0}, BUDGET),
        ("gmr", {"margin": 999.0}, 0),
        ("masked", {"mask_rate": 0.0}, 0),
        ("masked", {"mask_rate": 0.25}, 2),
        ("distill", {}, BUDGET),
    ],
)
def test_it_counts_the_facts_that_get_a_gradient(arm, settings, count):
    assert asked(arm, **settings)[1]["active_share"] == pytest.approx(count / BUDGET)


def test_it_counts_the_gradients_that_go_to_facts_that_were_never_learnt():
    assert asked("prioritized")[1]["unlearnt_share"] == 1
    assert asked("gmr")[1]["unlearnt_share"] == 0
    assert asked("masked", mask_rate=0.0, retained_facts=POOL)[1]["unlearnt_share"] == 0


def test_the_teacher_s_mean_row_gives_the_cross_entropy():
    rng = np.random.default_rng(0)
    hidden, head = (jnp.asarray(rng.normal(size=size), "float32") for size in ((3, 4, 8), (20, 8)))
    teacher, targets = rng.dirichlet(np.ones(20), (3, 4)), jnp.array([[-1, -1, 3, 7]] * 3)
    [(gold, _)] = score_answers(head, (hidden, targets))
    ours = gold + mean_shift(hidden, head, targets, teacher @ head)
    plain = np.sum(teacher * jax.nn.log_softmax(hidden @ head.T), axis=-1)[:, 2:].mean(axis=1)
    np.testing.assert_allclose(ours, plain, rtol=1e-4)


def test_flops_count_every_step_of_a_scan():
    def products(x, weights):
        return jax.lax.scan(lambda x, weight: (jax.jit(jnp.matmul)(x, weight), None), x, weights)

    jaxpr = jax.make_jaxpr(products)(jnp.ones((3, 4)), jnp.ones((7, 4, 4))).jaxpr
    assert count_flops(jaxpr) == 7 * 2 * 3 * 4 * 4


def test_flops_count_the_head_s_loop_on_no_platform():
    answer = jnp.ones((3, 4, 8)), jnp.zeros((3, 4), int)
    assert count_flops(jax.make_jaxpr(score_answers)(jnp.ones((50, 8)), answer).jaxpr) == 0


def test_flops_count_the_products_of_the_delta_rule():
    rule = ops.Delta(24, 16, 5)
    jaxpr = jax.make_jaxpr(lambda writes: written(rule, writes))(stream()).jaxpr
    assert count_flops(jaxpr) >= 6 * 8 * 2 * (2 * 24 * 5)  # Each token reads and writes the state.
