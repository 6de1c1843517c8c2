"""What a study leaves on disk."""

import copy
import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from jaxmem import InputError, settings
from jaxmem.report.study import write_study_report
from jaxmem.study.config import build_study, inert_keys, load_study
from jaxmem.study.run import UNTUNED, _job, run_study
from jaxmem.study.runner import Job, Runner

SAMPLE = Path(__file__).parent / "samples" / "v1"
ROOT = Path(__file__).parents[2]


def stored_study(values):
    settings.take(values := copy.deepcopy(values), inert_keys(values))
    return build_study(values)


@pytest.fixture
def stored(tmp_path):
    """A study with one finished run: its runner, that run's job, and its file."""
    shutil.copy(SAMPLE / "study.json", tmp_path)
    (tmp_path / "runs").mkdir()
    path = Path(shutil.copy(next(SAMPLE.glob("validation-*")), tmp_path / "runs"))
    config = stored_study(json.loads((SAMPLE / "study.json").read_text())["config"])
    job = Job("uniform", config.training(49152, 0, arm="uniform", retention=0.3), "validation")
    return Runner(config, tmp_path), job, path


def test_a_run_of_format_1_is_found_and_not_repeated(stored):
    runner, job, path = stored
    assert runner.finish([job]) == [json.loads(path.read_text())]
    assert (
        runner.found(job._replace(config=dataclasses.replace(job.config, dtype="bfloat16"))) is None
    )


def test_an_episodic_study_of_format_1_keeps_its_runs(tmp_path):
    """Their names depend on its `loss.lm` and `study.rows`, which never acted."""
    folder = shutil.copytree(SAMPLE.with_name("v1-episodic"), tmp_path / "study")
    study = stored_study(json.loads((folder / "study.json").read_text())["config"])
    record = json.loads(next(folder.glob("runs/test-*")).read_text())
    for _ in range(2):  # Its backbone is nowhere, so no run can be repeated.
        assert run_study(study, folder)["runs"][0]["ages"] == record["scores"]["ages"]


@pytest.mark.parametrize(
    ("name", "arm", "digest"),
    [("study-natural", "none", "a3a85487"), ("study-episodic", "fifo", "d2732c4a")],
)
def test_an_untuned_arm_s_run_has_its_name_of_format_1(name, arm, digest, tmp_path):
    study = load_study(name)
    job = _job(study, arm, study.design.sizes[0].state_bytes, 1, UNTUNED)
    assert Runner(study, tmp_path)._name(job).endswith(f"seed1-{digest}")


def test_a_damaged_run_is_named(stored):
    runner, job, path = stored
    path.write_text(path.read_text().replace('"scores"', '"score"'))
    with pytest.raises(InputError, match="lacks scores"):
        runner.found(job)


@pytest.mark.parametrize("name", ["study-recurrent", "study-natural", "study-episodic"])
def test_the_docs_give_the_results_of_the_shipped_config(name, tmp_path):
    results = json.loads((ROOT / "docs" / "results" / f"{name}.json").read_text())
    assert stored_study(results["settings"]) == load_study(name)
    scores = next(x for x in write_study_report(results, tmp_path).split("\n\n") if "| " in x)
    # tests/test_docs.py holds every cell to the record; this holds the report to the page.
    page = (ROOT / "docs" / "study.md").read_text().replace("`", "")
    rows = [[cell.strip() for cell in row.split("|")] for row in scores.splitlines()[2:]]
    assert len(rows) == len(results["arms"])
    assert all(f"| {arm} | {main} |" in page for _, _, arm, main, *_ in rows)
