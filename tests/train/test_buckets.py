"""Workdirs in a bucket, with a stand-in for Cloud Storage that lives in memory."""

import sys
from pathlib import Path

import fsspec
import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

from jaxmem import InputError, Memory
from jaxmem.buckets import Bucket
from jaxmem.cli.main import run
from jaxmem.files import user_path
from jaxmem.train.mirror import Mirror
from tests.tiny_training import tiny_flags

URL = "gs://bucket/run"


@pytest.fixture(autouse=True)
def storage(monkeypatch, tmp_path):
    class Storage(MemoryFileSystem):
        store, pseudo_dirs, cachable = {}, [""], False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("gs://"))

    monkeypatch.setenv("EPATH_USE_TF", "false")
    monkeypatch.setitem(sys.modules, "google.cloud", None)  # epath would ask it about the bucket.
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: Storage())
    monkeypatch.setenv("JAXMEM_CACHE", str(tmp_path / "host"))
    monkeypatch.chdir(tmp_path)
    return Storage()


def killed_after(count, monkeypatch):
    """Stops the program at its next change to a bucket after `count` more."""
    allowed = iter(range(count))
    for name, change in {"send": Bucket.send, "remove": Bucket.remove}.items():

        def changing(bucket, file, change=change):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            change(bucket, file)

        monkeypatch.setattr(Bucket, name, changing)


def test_a_run_goes_on_from_its_bucket_on_another_host(tiny_model, tmp_path, monkeypatch, capsys):
    def train(workdir):
        return run(["train", *tiny_flags(tiny_model), "--config.train.steps=0", workdir])

    assert train("--workdir=local") == 0
    send = Bucket.send

    def stopping(bucket, name):
        if name == "checkpoints/4/commit_success.txt":
            raise KeyboardInterrupt
        send(bucket, name)

    with monkeypatch.context() as patch:
        patch.setattr(Bucket, "send", stopping)
        assert train(f"--workdir={URL}") == 130
    monkeypatch.setenv("JAXMEM_CACHE", str(tmp_path / "another host"))
    assert train(f"--workdir={URL}/") == 0
    assert capsys.readouterr().out.splitlines()[-1] == f"{URL}/memory"
    monkeypatch.setenv("JAXMEM_CACHE", str(tmp_path / "a third"))
    assert Memory.load(URL).describe() == Memory.load("local").describe()
    tops = {name.split("/")[0] for name in Bucket(URL).names()}
    assert tops == {path.name for path in Path("local").glob("[!.]*")}
    assert not Path("gs:").exists()
    assert run(["train", *tiny_flags(tiny_model), f"--workdir={URL}"]) == 2
    assert f"{URL} holds a run with another config" in capsys.readouterr().err


@pytest.mark.parametrize("changes", range(7))
def test_a_kill_at_any_upload_or_deletion_leaves_only_whole_checkpoints(changes, monkeypatch):
    def save(step):
        for name in ("a", "commit_success.txt", "z"):
            (folder := bucket.copy / "checkpoints" / step).mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(step)

    mirror = Mirror(bucket := Bucket(URL))
    save("1")
    (bucket.copy / "config.json").write_text("{}")
    mirror.update()
    save("2")
    (bucket.copy / "checkpoints" / "1").rename(bucket.copy / ".gone")
    with monkeypatch.context() as patch:
        killed_after(changes, patch)
        try:
            mirror.update()
        except KeyboardInterrupt:
            assert changes < 6
    Mirror(bucket).update()
    steps = {folder.name: len(list(folder.iterdir())) for folder in bucket.copy.glob("check*/*")}
    assert steps == dict.fromkeys("1" if changes < 3 else "12" if changes == 3 else "2", 3)
    assert len(bucket.names()) == 1 + 3 * len(steps)


def test_a_bucket_with_other_files_is_left_alone(storage):
    storage.pipe(f"{URL}/checkpoints/7/theirs", b"kept")
    with pytest.raises(InputError, match="holds other files"):
        Mirror(Bucket(URL))
    assert Bucket(URL).names() == ["checkpoints/7/theirs"]


def test_a_missing_driver_or_refusal_is_named(monkeypatch):
    for error, message in (
        (ImportError("gcsfs"), "needs the `gcs` extra"),
        (fsspec.FSTimeoutError("late"), "FSTimeoutError: late"),
    ):

        def failing(name, error=error):
            raise error

        monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", failing)
        with pytest.raises(InputError, match=message):
            Memory.load(URL)


@pytest.mark.parametrize(
    "command",
    [
        "train --config=smoke --workdir=s3://bucket/run",
        "train --config=smoke --workdir=gs:/bucket/run",
        "study --config=study --workdir=gs://bucket/run",
        "srrm --memory=smollm2-135m --out=gs://bucket/run",
        "write --state=https://example.invalid/notes notes.txt",
    ],
)
def test_any_other_url_is_refused(command, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("Bo sings.")
    assert run(command.split()) == 2
    assert "is a URL" in capsys.readouterr().err
    assert not list(tmp_path.glob("*:"))


@pytest.mark.parametrize("path", ["C:/runs", "runs/gs://x", "10:30", "./gs:/bucket"])
def test_a_colon_alone_makes_no_url(path):
    assert user_path(path) == Path(path)
