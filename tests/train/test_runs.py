"""Whole runs on the tiny Qwen2, through the command line."""

import contextlib
import inspect
import io
import json
import shutil
import signal
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

from jaxmem import Memory
from jaxmem.cli.main import run
from jaxmem.digests import digest
from jaxmem.train import load_config, loop
from jaxmem.train.step import train_step
from jaxmem.train.workdir import read_metrics as metrics
from tests.tiny import write_tiny_qwen
from tests.tiny_training import stopped_after, tiny_config, tiny_flags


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


def test_the_warm_up_learns_a_stream_in_the_step_that_other_weights_compiled(
    demo, tiny_model, tmp_path
):
    compiled = train_step._cache_size()
    settings = (
        "warmup.steps=80",
        "train.steps=0",
        "save_every=99",
        "loss.unknown=7",
        "loss.margin=2",
    )
    loop.train(tiny_config(tiny_model, *settings, "warmup.learning_rate=0.01"), tmp_path)
    assert metrics(tmp_path)[-1]["keys"] < metrics(demo[0])[0]["keys"] / 4
    assert train_step._cache_size() == compiled


def test_a_run_that_is_stopped_again_and_again_ends_with_the_same_weights(
    demo, tiny_model, tmp_path
):
    command = ["train", *tiny_flags(tiny_model), f"--workdir={tmp_path}"]

    def saved():
        return max(int(path.name) for path in tmp_path.glob("checkpoints/*"))

    with stopped_after(3):
        assert (run(command), saved()) == (130, 2)
    with stopped_after(2, signal.SIGINT):  # A signal lets its step finish, and saves that.
        assert (run(command), saved()) == (130, 5)
    with stopped_after(1, signal.SIGTERM), pytest.raises(SystemExit, match="143"):
        run(command)
    assert saved() == 7
    assert run(command) == 0
    assert fingerprint(tmp_path) == fingerprint(demo[0])
    assert [row["step"] for row in metrics(tmp_path)] == [2, 4, 5, 6, 7, 8, 10, 12]


def test_a_damaged_checkpoint_falls_back_to_the_one_before(demo, tiny_model, tmp_path, caplog):
    shutil.copytree(demo[0], tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "memory")
    files = (path for path in tmp_path.glob("checkpoints/12/**/*") if path.is_file())
    largest = max(files, key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    loop.train(tiny_config(tiny_model), tmp_path)
    assert "Checkpoint 12 is damaged; falling back to 10" in caplog.text
    assert fingerprint(tmp_path) == fingerprint(demo[0])


def test_a_loss_that_is_not_finite_stops_the_run(demo, tiny_model, tmp_path, capsys):
    flags = "--config.warmup.learning_rate=1e30", f"--workdir={tmp_path}"
    assert run(["train", *tiny_flags(tiny_model), *flags]) == 2
    assert "not finite" in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["0"]


def test_a_cache_with_no_room_is_named(tiny_model, tmp_path, monkeypatch, capsys):
    def failing(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", failing)
    assert run(["train", *tiny_flags(tiny_model), f"--workdir={tmp_path}"]) == 2
    assert "cannot cache features" in capsys.readouterr().err


def test_metrics_go_to_tensorboard_with_rates(demo):
    [events] = demo[0].glob("tensorboard/events.*")
    assert b"train/updates_per_second" in events.read_bytes()
    row = metrics(demo[0])[-1]
    assert row["tokens_per_second"] == pytest.approx(row["tokens"] / row["step_seconds"])


def test_a_profile_has_later_steps_of_each_phase_and_changes_nothing(demo, tiny_model, tmp_path):
    assert run(["train", *tiny_flags(tiny_model), "--profile", f"--workdir={tmp_path}"]) == 0
    for phase, steps in {"warmup": [2, 3], "train": [4, 5, 6, 7]}.items():
        [path] = tmp_path.glob(f"profile/{phase}/**/*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(path)).planes
        events = (x for plane in planes for line in plane.lines for x in line.events)
        assert [dict(x.stats)["step_num"] for x in events if x.name == phase] == steps
    assert fingerprint(tmp_path) == fingerprint(demo[0])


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

    monkeypatch.setattr(loop, "train_step", queue)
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
    monkeypatch.setattr(loop, "train_step", None)  # The weights can only be the checkpoint's.
    loop.train(tiny_config("model", *small, *steps), workdir)
    assert fingerprint(workdir) == "f7fe48027bdad5ae"
    assert [row["step"] for row in metrics(workdir)] == [2]


@pytest.mark.slow
def test_an_episodic_workdir_of_format_1_goes_on(tiny_model, tmp_path, monkeypatch):
    """Its config holds settings that never acted, and which are now refused."""
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(tiny_model)
    workdir = shutil.copytree(Path(__file__).parent / "samples" / "v1-episodic", tmp_path / "run")
    config = load_config(str(Path(__file__).parent / "samples" / "v1-episodic.toml"))
    restored, take_step = [], loop.train_step

    def noting(*arguments):
        given = inspect.signature(take_step).bind(*arguments).arguments
        leaves = jax.tree.leaves((given["learned"], given["opt_state"]))
        restored.append(digest({str(n): np.asarray(x) for n, x in enumerate(leaves)}, {}))
        return take_step(*arguments)

    monkeypatch.setattr(loop, "train_step", noting)
    loop.train(config, workdir)
    assert restored == ["c2efb508e2f3ff79"]  # The checkpoint's weights and optimiser state.
    assert [row["step"] for row in metrics(workdir)] == [1, 2, 3]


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
