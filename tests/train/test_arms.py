"""What each arm picks from one pool, and what it pulls on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem import ops
from jaxmem.ops.contract import stream, written
from jaxmem.study.costs import count_flops
from jaxmem.train.associative.examples.arrays import Example, Probes
from jaxmem.train.associative.features import Batch
from jaxmem.train.associative.history import Responses, state_history
from jaxmem.train.associative.likelihood import Scored, mean_log_likelihood, mean_shift
from jaxmem.train.associative.losses import retention_loss
from jaxmem.train.config import LossConfig

FACTS, POOL, BUDGET = 12, 8, 3
UNLEARNT = 7  # The facts below this number were wrong at age 0.
HEAD = jnp.array([[1.0], [-1.0]])
# A fact's score rises with its hidden value. High numbers score best now, and have fallen furthest.
HIDDEN = jnp.linspace(-1, 1, FACTS)
ANCHORS = 5.0 * jnp.arange(FACTS)[None]


def asked(arm, **settings):
    """The (fact, time) pairs of each call of the responder, and the metrics."""
    numbers, calls = jnp.arange(FACTS)[None], []
    places = numbers[..., None]
    facts = Probes(places, 0 * places, None, numbers, numbers + 9, None, None)
    example = Example(*[None] * len(Example._fields))._replace(facts=facts)

    def run(places, times):
        calls.append(list(zip(places.ravel().tolist(), times.ravel().tolist(), strict=True)))
        return Responses(HIDDEN[places][..., None], None)

    config = LossConfig(**{"arm": arm, "retained_facts": BUDGET, "pool": POOL} | settings)
    batch, keys = Batch(example, teacher=jnp.zeros((1, FACTS, 1, 1))), jax.random.key(0)[None]
    return calls, retention_loss(
        run, config, HEAD, batch, Scored(ANCHORS, numbers >= UNLEARNT), keys
    )


def test_all_arms_choose_from_one_pool():
    (pool, by_drop), gmr = asked("gmr")
    (same_pool, by_loss), _ = asked("prioritized")
    assert pool == same_pool and len(set(pool)) == POOL
    assert by_drop == sorted(pool, reverse=True)[:BUDGET]
    assert by_loss == sorted(pool)[:BUDGET]
    assert (gmr["overlap"], gmr["facts_scored"]) == (0, POOL)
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
        ("masked", {"mask_rate": 1.0}, BUDGET),
        ("distill", {}, BUDGET),
    ],
)
def test_the_ledger_counts_the_facts_that_get_a_gradient(arm, settings, count):
    assert asked(arm, **settings)[1]["facts_given_gradient"] == count


def test_it_counts_the_gradients_that_go_to_facts_that_were_never_learnt():
    assert asked("prioritized")[1]["unlearnt_share"] == 1
    assert asked("gmr")[1]["unlearnt_share"] == 0
    assert asked("masked", mask_rate=0.0, retained_facts=POOL)[1]["unlearnt_share"] == 0


def test_the_teacher_s_mean_row_gives_the_cross_entropy():
    rng = np.random.default_rng(0)
    hidden, head = (jnp.asarray(rng.normal(size=size), "float32") for size in ((3, 4, 8), (20, 8)))
    teacher, targets = rng.dirichlet(np.ones(20), (3, 4)), jnp.array([[-1, -1, 3, 7]] * 3)
    ours = mean_log_likelihood(hidden, head, targets) + mean_shift(
        hidden, head, targets, teacher @ head
    )
    plain = np.sum(teacher * jax.nn.log_softmax(hidden @ head.T), axis=-1)[:, 2:].mean(axis=1)
    np.testing.assert_allclose(ours, plain, rtol=1e-4)


@pytest.mark.parametrize(("span", "reached"), [(0, [1, 1, 1, 1, 1]), (3, [0, 0, 0, 1, 1])])
def test_gradients_reach_back_only_within_the_span(span, reached):
    keys = jnp.asarray(np.random.default_rng(0).normal(size=(5, 1, 8)), "float32")

    def last_state(values):
        writes = ops.Writes(keys, values, jnp.full((5, 1), 0.5), jnp.zeros((5, 1)))
        return state_history(ops.Delta(8, 8, 1), writes, span).weights[-1].sum()

    assert (jax.grad(last_state)(jnp.ones((5, 1, 1))).ravel() != 0).tolist() == reached


def test_flops_count_every_step_of_a_scan():
    def products(x, weights):
        return jax.lax.scan(lambda x, weight: (jax.jit(jnp.matmul)(x, weight), None), x, weights)

    jaxpr = jax.make_jaxpr(products)(jnp.ones((3, 4)), jnp.ones((7, 4, 4))).jaxpr
    assert count_flops(jaxpr) == 7 * 2 * 3 * 4 * 4


def test_flops_count_the_products_of_the_delta_rule():
    rule = ops.Delta(24, 16, 5)
    jaxpr = jax.make_jaxpr(lambda writes: written(rule, writes))(stream()).jaxpr
    assert count_flops(jaxpr) >= 6 * 8 * 2 * (2 * 24 * 5)  # Each token reads and writes the state.
