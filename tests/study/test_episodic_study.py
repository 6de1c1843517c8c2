"""The study of what an episodic memory keeps, on the tiny Qwen2."""

import json

import pytest

from jaxmem import InputError
from jaxmem.cli.main import run
from jaxmem.study.config import load_study
from tests.tiny_training import EPISODIC_SHAPE, write_squad

SETTINGS = [
    *("warmup.steps=2", "warmup.rows=48", "warmup.chunks=8", "loss.retained_facts=2"),
    *("loss.pool=4", "data.prose=", "data.interleave=0.5", "study.seeds=0", "study.arms=fifo,gmr"),
    *("study.streams=1", "study.chunks=48", "study.ages=0,32", "study.sizes.0.main_ages=32"),
    "study.sizes.0.state_bytes=4096",  # Some 24 slots.
]


@pytest.mark.slow
def test_a_queue_recalls_what_is_new_and_has_evicted_what_is_old(tiny_model, tmp_path):
    config = tmp_path / "tiny.toml"
    config.write_text('extends = "study-episodic"\nstudy.trials = [{ retention = 1.0 }]\n')
    squad = f"data.sources.0.path={write_squad(tmp_path / 'squad', sentences=24)}"
    settings = [f"memory.backbone={tiny_model}", *EPISODIC_SHAPE, *SETTINGS, squad]
    flags = [f"--config={config}", *(f"--config.{x}" for x in settings)]
    assert run(["study", *flags, f"--workdir={tmp_path / 'study'}"]) == 0
    fifo, gmr = json.loads((tmp_path / "study" / "results.json").read_text())["runs"]
    for origin in ("natural", "generated"):
        new, old = (row["accuracy"] for row in fifo[origin]["ages"])
        assert (new > 0.8, old) == (True, 0)
    assert fifo["first_weights"] == gmr["first_weights"]
    assert (fifo["cost"]["facts_scored"], gmr["cost"]["facts_scored"]) == (0, 8)


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("study-episodic", "study.controls=true", "must be false for an episodic"),
        ("study-episodic", "warmup.steps=0", "warmup.steps must be at least 1"),
        ("study-episodic", "study.rows=8", "study.rows has no effect on an episodic"),
        ("study-episodic", "loss.lm=0", "loss.lm has no effect on an episodic"),
        ("study-natural", "study.pilot_arm=fifo", "which is for episodic"),
    ],
)
def test_what_suits_the_other_kind_of_memory_is_refused(name, setting, message):
    with pytest.raises(InputError, match=message):
        load_study(name, [setting])
