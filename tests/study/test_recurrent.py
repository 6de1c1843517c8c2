"""The study on a recurrent model: its task, its probes, its comparison, and a short whole run."""

import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxmem.cli.main import run
from jaxmem.study.config import Design
from jaxmem.study.recurrent import training
from jaxmem.study.recurrent.probes import Probes
from jaxmem.study.recurrent.task import Task, draw_stream
from jaxmem.study.summary import at_initial_accuracy

TASK = Task(keys=12, values=64, fillers=4)
SHORT = [
    *("warmup.steps=400", "warmup.chunks=8", "warmup.updates=2"),
    *("train.steps=20", "train.chunks=8", "train.updates=2", "train.batch=8"),
    *("loss.retained_facts=2", "loss.pool=8", "study.arms=none,uniform,gmr", "study.seeds=0,1"),
    *("study.ages=0,2,8", "study.updated_age=2", "study.chunks=16", "study.streams=8"),
]


def test_a_fact_ends_its_chunk_and_lasts_until_its_key_comes_again():
    chunks, facts, learnable, last = jax.device_get(draw_stream(TASK, 400, 3, jax.random.key(0)))
    assert (chunks[:, -2:] == np.stack([facts.key, facts.stated], axis=1)).all()
    assert facts.stated.max() < facts.key.min() <= facts.key.max() < chunks[:, :-2].min()
    assert chunks.max() == TASK.vocabulary - 1
    keys = facts.key.tolist()
    assert last.tolist() == [[*keys, key].index(key, n + 1) for n, key in enumerate(keys)]
    assert (facts.answer == facts.stated)[learnable].all()
    assert (facts.answer != facts.stated).mean() == pytest.approx(TASK.unlearnable, abs=0.06)


class Window(nnx.Module):
    """Knows the last five updates perfectly, and nothing else."""

    def empty(self):
        return jnp.full(10, -1)

    def write(self, state, tokens):
        return jnp.concatenate([state, tokens])[-10:]

    def ask(self, state, key):
        recency = (state[::2] == key) * jnp.arange(1, 6)
        return jax.nn.one_hot(jnp.where(recency.any(), state[1::2][recency.argmax()], 99), 100)


def test_ages_count_single_updates_and_only_true_learnable_facts_are_asked():
    design = Design(ages=(0, 1, 4, 5), chunks=120, streams=4, updated_age=4)
    found = Probes(TASK, 3, design, jax.random.key(0)).score(Window())
    assert [row["accuracy"] for row in found["ages"]] == [1, 1, 1, 0]
    assert found["updated"]["accuracy"] == 1 and found["updated"]["stale"] < 0.1


@pytest.mark.parametrize(
    ("least", "initial", "main"), [(0.85, 0.85, 0.25), (0.5, 0.8, 0.4), (0.95, 0.9, 0.1)]
)
def test_an_arm_is_taken_at_its_best_point_with_enough_initial_accuracy(least, initial, main):
    rest = {"ages": [{"age": 4, "accuracy": 1.0}], "late": None, "updated": None, "cost": None}
    curve = [
        {"loss": {"retention": weight}, "initial_accuracy": first, "main": later, **rest}
        for weight, first, later in [(1, 0.9, 0.1), (9, 0.6, 0.3), (3, 0.8, 0.4)]
    ]
    found = at_initial_accuracy(curve, least)
    assert (found["initial_accuracy"], found["main"]) == pytest.approx((initial, main))


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    config = tmp_path_factory.mktemp("config") / "short.toml"
    config.write_text(
        'extends = "study-recurrent"\n[study]\n'
        "sizes = [{ state_bytes = 512, main_ages = [8], initial_accuracy = 0.5 }]\n"
        "trials = [{ retention = 1.0 }, { retention = 3.0 }]\n"
    )
    flags = [f"--config={config}", *(f"--config.{setting}" for setting in SHORT)]
    return lambda folder, *more: run(["study", *flags, f"--workdir={folder}", *more])


@pytest.fixture(scope="module")
def study(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    assert command(folder) == 0
    return folder, json.loads((folder / "results.json").read_text())


@pytest.mark.slow
def test_every_trial_runs_learns_and_is_accounted_for(study):
    folder, results = study
    arms = ["none", *2 * ["uniform"], *2 * ["gmr"], *2 * ["uniform_equal_flops"]]
    assert [(x["seed"], x["arm"]) for x in results["runs"]] == [
        (n, x) for n in (0, 1) for x in arms
    ]
    assert len({x["first_weights"] for x in results["runs"]}) == 2
    assert min(x["initial_accuracy"] for x in results["runs"]) > 0.25  # Chance is 1 in 16.
    assert [len(row["by_seed"]) for row in results["differences"]] == [2, 2, 2]
    assert [point["retention"] for point in results["curves"]] == [0, 1, 3, 1, 3, 1, 3]
    none, uniform, gmr, raised = (arm["cost"] for arm in results["arms"])
    assert none["flops"] < uniform["flops"] < gmr["flops"]
    assert abs(raised["flops"] - gmr["flops"]) < (gmr["flops"] - uniform["flops"]) / 2
    assert uniform["on_unlearnt"] == pytest.approx(0.25 * 15 / 16, abs=0.07)
    assert "Every weight" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_it_resumes_run_by_run_and_reports_only_whole_seeds(study, command, tmp_path, monkeypatch):
    folder, results = study
    shutil.copytree(folder / "runs", tmp_path / "runs")
    next(tmp_path.glob("runs/test-gmr-*-seed1-*")).unlink()
    trained, train = [], training.train
    monkeypatch.setattr(training, "train", lambda *x: trained.append(x) or train(*x))
    assert command(tmp_path, "--seeds=0") == 0
    assert json.loads((tmp_path / "results.json").read_text())["seeds"] == [0]
    assert command(tmp_path) == 0
    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert len(trained) == 1


@pytest.mark.slow
def test_the_pilot_shares_nothing_with_the_test_and_the_measure_is_fixed(study, command, capsys):
    folder, results = study
    assert command(folder, "--pilot") == 0
    pilots = [json.loads(path.read_text()) for path in folder.glob("runs/validation-*")]
    starts = {x["first_weights"] for x in results["runs"]}
    assert len(pilots) == 7 and not starts & {x["first_weights"] for x in pilots}
    assert command(folder, "--config.study.sizes.0.initial_accuracy=0.6") == 2
    assert "study.sizes was" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("study.sizes.0.state_bytes=100", "not a multiple of a row's"),
        ("study.chunks=17", "a multiple of train.updates"),
        ("study.rows=4", "no effect on a recurrent model"),
        ("study.arms=fifo,gmr,uniform", "for episodic memories"),
        ("study.sizes.0.initial_accuracy=80", "at most 1"),
    ],
)
def test_mistakes_are_refused_before_any_training(command, tmp_path, capsys, flag, message):
    assert command(tmp_path, f"--config.{flag}") == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
