"""Whole runs on the tiny Qwen2, through the command line."""

import contextlib
import dataclasses
import io
import json
import shutil
from pathlib import Path

import filelock
import jax
import pytest
from orbax.checkpoint import v1 as ocp

from jaxmem import Memory
from jaxmem.cli.main import run
from jaxmem.train import loop
from jaxmem.train.associative import task as associative
from jaxmem.train.associative.examples.mixture import batches, training_examples
from jaxmem.train.associative.features import FeatureStore, Frozen
from jaxmem.train.associative.objective import Objective
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.step import train_step
from tests.tiny import write_tiny_qwen
from tests.tiny_training import tiny_config, tiny_flags


@pytest.fixture(scope="module")
def demo(tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert (
            run(["demo", *tiny_flags(tiny_model), f"--out={out}", "--streams=1", "--facts=4"]) == 0
        )
    return out, printed.getvalue()


def fingerprint(folder):
    return Memory.load(folder).describe()["fingerprint"]


def metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def test_the_demo_leaves_a_memory_and_its_evaluations(demo):
    out, printed = demo
    strata = json.loads((out / "strata" / "results.json").read_text())
    srrm = json.loads((out / "srrm" / "results.json").read_text())
    assert [row["age"] for row in strata["ages"]] == [0, *(2**n for n in range(10)), 1000]
    assert strata["state_bytes"] == Memory.load(out / "memory").state_bytes
    assert [row["facts"] for row in srrm["loads"]] == [10, 20]
    assert "1000" in printed
    assert (out / "retention.png").read_bytes().startswith(b"\x89PNG")
    assert "<html" in (out / "report.html").read_text()


def test_both_phases_change_the_weights(demo, tiny_memory):
    out, _ = demo
    assert len({fingerprint(path) for path in (tiny_memory, out / "warmup", out)}) == 3
    assert {"lm", "absorption", "retention"} <= metrics(out)[-1].keys()


def test_the_warm_up_learns_a_stream(demo, tiny_model, tiny_memory, tmp_path):
    config, memory = tiny_config(tiny_model), Memory.load(tiny_memory)
    backbone, basis, learned = memory.backbone, memory.network.basis, memory.network.learned
    examples = training_examples(config, config.warmup, 0, backbone, Sources.open(config))
    objective, losses = Objective.warmup(config), []
    batch = next(
        batches(examples, FeatureStore(backbone, basis, objective, tmp_path).batch, 1, 0, 0)
    )
    start = jax.jit(objective.optimizer().init)
    for _ in range(20):  # The demo's short schedule, over and over, so as to compile nothing.
        opt_state = start(learned)
        for _ in range(config.warmup.steps):
            learned, opt_state, taught = train_step(
                objective,
                backbone.placement,
                learned,
                opt_state,
                Frozen(backbone.decoder, basis),
                batch,
                jax.random.key(0),
            )
            losses.append(taught["keys"])
    assert losses[-1] < losses[0] / 4

    compiled = train_step._cache_size()
    wary = dataclasses.replace(
        objective, loss=dataclasses.replace(objective.loss, unknown=7, margin=2)
    )
    given = learned, opt_state, Frozen(backbone.decoder, basis), batch, jax.random.key(0)
    train_step(wary, backbone.placement, *given)
    assert train_step._cache_size() == compiled  # Other weights are only other data.


@pytest.mark.parametrize("steps_before_stop", [3, 7])
def test_a_stopped_run_ends_with_the_same_weights(
    demo, tiny_model, tmp_path, monkeypatch, steps_before_stop
):
    allowed, step = iter(range(steps_before_stop)), associative.train_step

    def stopping(*arguments):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return step(*arguments)

    command = ["train", *tiny_flags(tiny_model), f"--workdir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(associative, "train_step", stopping)
        assert run(command) == 130
    assert run(command) == 0
    assert fingerprint(tmp_path) == fingerprint(demo[0])
    assert [row["step"] for row in metrics(tmp_path)] == [2, 4, 6, 8, 10, 12]


def test_a_step_is_queued_before_the_one_before_it_is_waited_for(tiny_model, tmp_path, monkeypatch):
    events = []

    class Late:
        def __init__(self):
            self.step = events.count("queued")

        def __float__(self):
            events.append(self.step)
            return 1.0

    def queue(objective, placement, learned, opt_state, *inputs):
        events.append("queued")
        return learned, opt_state, {"loss": Late(), "tokens": 1, "updates": 1}

    monkeypatch.setattr(associative, "train_step", queue)
    loop.train(tiny_config(tiny_model, "train.steps=0", "save_every=3"), tmp_path)
    assert events == ["queued", "queued", 1, "queued", 2, 3, "queued", 4]


def test_checkpoint_errors_show_their_cause(demo, tiny_model, tmp_path, monkeypatch, capsys):
    def failing(*arguments, **options):
        raise ValueError("a barrier failed")

    monkeypatch.setattr(ocp, "load_checkpointables", failing)
    monkeypatch.setattr(ocp.training.Checkpointer, "save_checkpointables", failing)
    for workdir in (demo[0], tmp_path):
        assert run(["train", *tiny_flags(tiny_model), f"--workdir={workdir}"]) == 2
        message = capsys.readouterr().err
        assert "ValueError: a barrier failed" in message and "disk" not in message


def test_a_workdir_of_format_1_goes_on(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(tiny_model)
    workdir = shutil.copytree(Path(__file__).parent / "samples" / "v1", tmp_path / "run")
    small = [f"memory.{name}=8" for name in ("key_dim", "value_dim", "context_dim", "width")]
    steps = ["warmup.steps=2", "train.steps=0", "memory.state_bytes=512"]
    monkeypatch.setattr(
        associative, "train_step", None
    )  # The weights can only be the checkpoint's.
    loop.train(tiny_config("model", *small, *steps), workdir)
    assert fingerprint(workdir) == "f7fe48027bdad5ae"
    assert [row["step"] for row in metrics(workdir)] == [2]


def test_training_on_from_the_warm_up_equals_one_run(demo, tiny_model, tmp_path):
    options = [f"--config.init_from={demo[0] / 'warmup'}", "--config.warmup.steps=0"]
    assert run(["train", *tiny_flags(tiny_model), *options, f"--workdir={tmp_path}"]) == 0
    assert fingerprint(tmp_path) == fingerprint(demo[0])


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.steps=9", "train.steps was 8"),
        ("--wordkir=x", "wordkir"),
        ("--config.memory.widht=8", "did you mean 'memory.width'"),
        ("--config.memory.state_bytes=-1", "state_bytes must be at least 1"),
        ("--config.memory.state_bytes=5", "fits in 5 bytes"),
        ("--config.memory.rule=slots --config.memory.state_bytes=999", "can take one chunk"),
        ("--config.memory.taps=9", "memory.taps reaches 9"),
        ("--config.data.prose=nowhere.txt", "nowhere.txt"),
    ],
)
def test_mistakes_get_one_line(demo, tiny_model, capsys, flag, message):
    assert run(["train", *tiny_flags(tiny_model), *flag.split(), f"--workdir={demo[0]}"]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_run_that_failed_to_start_leaves_its_workdir_free(tiny_model, tmp_path, capsys):
    steps = ["--config.warmup.steps=0", "--config.train.steps=0"]
    command = ["train", *tiny_flags(tiny_model), *steps, f"--workdir={tmp_path}"]
    assert run([*command, "--config.init_from=nowhere"]) == 2
    assert "no memory at nowhere" in capsys.readouterr().err
    assert run(command) == 0


def test_a_teacher_with_another_tokenizer_is_refused_before_the_warm_up(
    tiny_model, tmp_path, capsys
):
    path = write_tiny_qwen(tmp_path / "teacher") / "tokenizer.json"
    path.write_text(path.read_text().replace("<tool_call>", "<tool>"))
    teacher = ["--config.loss.arm=distill", f"--config.loss.teacher={path.parent}"]
    assert run(["train", *tiny_flags(tiny_model), *teacher, f"--workdir={tmp_path / 'run'}"]) == 2
    assert "has another tokenizer" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_busy_or_foreign_folder_is_refused(tiny_model, tmp_path, capsys):
    command = ["train", *tiny_flags(tiny_model), f"--workdir={tmp_path}"]
    with filelock.FileLock(tmp_path / ".lock"):
        assert run(command) == 2
    assert "another run" in capsys.readouterr().err
    (tmp_path / "features").mkdir()
    assert run(command) == 2
    assert "holds other files" in capsys.readouterr().err


@pytest.mark.real
def test_the_smoke_config_runs_on_real_weights(tmp_path):
    assert run(["train", "--config=smoke", f"--workdir={tmp_path}"]) == 0
    assert metrics(tmp_path)[-1]["step"] == 12
