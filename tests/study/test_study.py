"""A whole study on the tiny Qwen2, with every step that it takes on record."""

import collections
import contextlib
import hashlib
import io
import json
import shutil

import jax
import numpy as np
import pytest

from jaxmem.cli.main import run
from jaxmem.ops.gated import default_implementation
from jaxmem.study.config import ARMS
from jaxmem.train import loop
from jaxmem.train.associative import features
from tests.tiny_training import tiny_flags

CONTROLS = ["gmr_unpooled", "masked", "uniform_equal_flops"]
SETTINGS = [
    *("warmup.steps=1", "train.steps=2", "loss.retained_facts=1", "loss.pool=6"),
    "loss.teaching=0",
    *("study.seeds=0,1", "study.ages=0,1,2", "study.streams=1", "study.chunks=8", "study.rows=4"),
    *("study.sizes.0.state_bytes=16384", "study.sizes.0.main_ages=1,2", "study.updated_age=1"),
]


def command(model, folder, *more):
    flags = [f"--config.{setting}" for setting in SETTINGS]
    return ["study", *tiny_flags(model), *flags, f"--workdir={folder}", *more]


def digest(tree):
    return hashlib.sha256(b"".join(x.tobytes() for x in jax.tree.leaves(tree))).hexdigest()


@pytest.fixture(scope="module")
def study(tiny_model, tmp_path_factory):
    folder, steps, computed = tmp_path_factory.mktemp("study"), [], []
    take_step, compute = loop.train_step, features._features

    def watched_step(objective, placement, learned, opt_state, frozen, batch, key, step):
        if objective.through_head:
            seen = (
                learned,
                batch._replace(teacher=None),
                (jax.random.key_data(key), np.array(step)),
            )
            steps.append((objective.loss, *map(digest, seen)))
        return take_step(objective, placement, learned, opt_state, frozen, batch, key, step)

    def watched_features(frozen, rows):
        if not isinstance(rows.ids, jax.core.Tracer):
            computed.append((frozen.depth, digest(rows)))
        return compute(frozen, rows)

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        patch.setattr(loop, "train_step", watched_step)
        patch.setattr(features, "_features", watched_features)
        assert run(command(tiny_model, folder)) == 0
    return folder, json.loads((folder / "results.json").read_text()), steps, computed


@pytest.mark.slow
def test_every_arm_and_control_runs_for_every_seed(study):
    folder, results, *_ = study
    found = [(run["seed"], run["arm"]) for run in results["runs"]]
    assert found == [(seed, arm) for seed in (0, 1) for arm in (*ARMS, *CONTROLS)]
    assert [row["age"] for row in results["runs"][0]["ages"]] == [0, 1, 2]
    assert [len(row["by_seed"]) for row in results["differences"]] == [2] * 8
    assert results["teacher"]["n"] > 0
    assert {run["implementation"] for run in results["runs"]} == {default_implementation()}
    assert "uniform_equal_flops" in (folder / "report.html").read_text()


@pytest.mark.slow
def test_arms_of_a_seed_share_weights_streams_pools_steps_and_budget(study):
    """That equal batches and keys give equal pools is in tests/train/test_arms.py."""
    _, _, steps, _ = study
    groups = collections.defaultdict(list)
    for first, second in zip(steps[::2], steps[1::2], strict=True):
        assert first[0] == second[0]
        groups[*first[1:], *second[2:]].append(first[0])
    tuning, *seeds = groups.values()
    assert [loss.arm for loss in tuning] == list(ARMS[1:])
    assert len(seeds) == len({shared[0] for shared in groups}) == 2
    for losses in seeds:
        assert len(losses) == 8
        equal = {loss.arm for loss in losses if (loss.retained_facts, loss.pool) == (1, 6)}
        assert equal == {*ARMS, "masked"}


@pytest.mark.slow
def test_features_are_computed_once(study):
    *_, computed = study
    assert len(computed) == len(set(computed)) > 0


@pytest.mark.slow
def test_the_costs_tell_the_arms_apart(study):
    runs = {run["arm"]: run for run in study[1]["runs"] if run["seed"] == 0}
    cost = {arm: run["cost"] for arm, run in runs.items()}
    assert [cost[arm]["facts_scored"] for arm in ARMS] == [0, 2, 12, 2, 12]
    assert [cost[arm]["facts_given_gradient"] for arm in ARMS[:4]] == [0, 2, 2, 2]
    assert [cost[arm]["teacher_tokens"] > 0 for arm in ARMS] == [False, False, False, True, False]
    assert cost["prioritized"]["overlap"] == 1
    assert runs["masked"]["loss"]["mask_rate"] == cost["gmr_unpooled"]["active_share"]
    none, uniform, gmr, raised = (cost[arm]["flops"] for arm in (*ARMS[:2], "gmr", CONTROLS[2]))
    assert none < uniform < gmr
    assert abs(raised - gmr) < abs(uniform - gmr)


@pytest.mark.slow
def test_records_carry_a_study_to_another_machine(study, tiny_model, tmp_path, monkeypatch):
    folder, results, *_ = study
    shutil.copytree(folder / "runs", tmp_path / "runs")
    next(tmp_path.glob("runs/test-none-*-seed1-*")).unlink()
    assert run(command(tiny_model, tmp_path, "--seeds=0")) == 0
    assert json.loads((tmp_path / "results.json").read_text())["seeds"] == [0]
    assert not (tmp_path / "unfinished").exists()

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("jaxmem.study.probes.scores.tally", killed)
        assert run(command(tiny_model, tmp_path)) == 130
    monkeypatch.setattr(loop, "train_step", None)  # Its training is done, and is not repeated.
    moved = tmp_path.rename(tmp_path.with_name(f"{tmp_path.name}-moved"))
    assert run(command(tiny_model, moved)) == 0
    again = json.loads((moved / "results.json").read_text())
    assert [run["ages"] for run in again["runs"]] == [run["ages"] for run in results["runs"]]


@pytest.mark.slow
def test_the_main_metric_cannot_change_once_a_run_is_done(study, tiny_model, capsys):
    assert run(command(tiny_model, study[0], "--config.study.sizes.0.main_ages=2")) == 2
    assert "study.sizes was" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.study.arms=gmr,unifrom", "did you mean 'uniform'"),
        ("--config.loss.retained_facts=7", "(B) is 7, above the pool (P) of 6"),
        ("--config.study.sizes.0.state_bytes=5", "fits in 5 bytes"),
        ("--config.study.sizes.0.main_ages=", "fix the main_ages"),
        ("--config.study.sizes.0.main_ages=3", "not among the ages"),
        ("--config.study.arms=none,gmr", "controls need"),
        ("--seeds=4", "seed 4 is not among"),
    ],
)
def test_mistakes_are_refused_before_any_training(tiny_model, tmp_path, capsys, flag, message):
    assert run(command(tiny_model, tmp_path, flag)) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
