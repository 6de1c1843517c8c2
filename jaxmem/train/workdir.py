"""A training run's folder: its config, its Orbax checkpoints and its metrics."""

import contextlib
import dataclasses
import errno
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from absl.testing import flagsaver
from orbax.checkpoint import v1 as ocp

from jaxmem import settings
from jaxmem.buckets import Bucket, is_bucket
from jaxmem.errors import InputError
from jaxmem.files import read_json, user_path, write_atomically, write_json
from jaxmem.memory import Memory
from jaxmem.memory.storage import Arrays, digest, fill, named_arrays
from jaxmem.train.config import TrainingConfig, build_config
from jaxmem.train.mirror import CHECKPOINTS, CONFIG, Mirror

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
METRICS = "metrics.jsonl"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# These change where and how a run computes, and its weights only by rounding.
FREE_SETTINGS = (
    *("save_every", "shard_weights", "warmup.accumulate", "train.accumulate"),
    *("data.feature_cache", "data.cache_gib"),
)


class Bystander:
    """The workdir of every process but the first, which alone touches the folder."""

    def restore(self, like: Any) -> tuple[int, Any] | None:
        return None

    def save(self, step: int, state: Any) -> None: ...

    def log(self, record: dict[str, Any]) -> None: ...

    def export(self, name: str, memory: Memory) -> None: ...


class Workdir(Bystander):
    def __init__(self, path: Path, publish: Callable[[], None]) -> None:
        """`publish` is called whenever the folder holds something new that must not be lost."""
        self._path, self._checkpoints, self._publish = path, path / CHECKPOINTS, publish
        self._board: Any = None

    def restore(self, like: Any) -> tuple[int, Any] | None:
        """The newest sound checkpoint. A damaged one is set aside, and later metrics dropped."""
        steps = [int(x.name) for x in self._checkpoints.glob("*") if x.name.isdecimal()]
        if not steps:
            return None
        sound, causes = {}, {}
        for step in sorted(steps):
            try:
                sound[step] = self._load(step)
            except Exception as error:  # Orbax and TensorStore raise many kinds.
                causes[step] = _cause(error)
        if not sound:
            raise InputError(
                f"no checkpoint in {self._path} can be read; restore one, or use a new workdir. "
                f"({causes[max(causes)]})"
            )
        step = max(sound)
        for damaged, cause in causes.items():
            logger.warning(
                "Checkpoint %d is damaged; falling back to %d. (%s)", damaged, step, cause
            )
            shutil.rmtree(self._path / "damaged", ignore_errors=True)
            (self._checkpoints / str(damaged)).rename(self._path / "damaged")
        kept = (row for row in read_metrics(self._path) if row["step"] <= step)
        write_atomically(self._path / METRICS, "".join(f"{json.dumps(row)}\n" for row in kept))
        self._publish()
        return step, fill(like, sound[step], self._path)

    def save(self, step: int, state: Any) -> None:
        # By name, so that what is missing or misshapen in a checkpoint can be named.
        arrays = named_arrays(state)
        content = {"state": arrays | {"checksum": _checksum(arrays)}}
        with self._writing(f"checkpoint {step}"), _first_process_alone():
            self._checkpoints.mkdir(exist_ok=True)
            # Orbax meets a full disk with a thousand lines of tracebacks, so try for room first.
            with tempfile.TemporaryFile(dir=self._path) as trial:
                trial.writelines(array.tobytes() for array in arrays.values())
            keep = ocp.training.preservation_policies.LatestN(2)
            with ocp.training.Checkpointer(
                self._checkpoints, preservation_policy=keep, cleanup_tmp_directories=True
            ) as checkpointer:
                checkpointer.save_checkpointables(step, content, force=True)
        self._publish()

    def log(self, record: dict[str, Any]) -> None:
        from tensorboardX import SummaryWriter

        step, phase = record["step"], record["phase"]
        with self._writing("the metrics"):
            with (self._path / METRICS).open("a") as file:
                file.write(json.dumps(record) + "\n")
            # Purging hides what an earlier attempt logged beyond its last checkpoint.
            first = step - record["steps"] + 1
            self._board = self._board or SummaryWriter(self._path / "tensorboard", purge_step=first)
            for name in record.keys() - {"step", "steps", "phase"}:
                self._board.add_scalar(f"{phase}/{name}", record[name], step)
            self._board.flush()

    def export(self, name: str, memory: Memory) -> None:
        with self._writing(f"the folder {name}"):
            memory.save(self._path / name)
        self._publish()

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _load(self, step: int) -> Arrays:
        with _first_process_alone():
            arrays = ocp.load_checkpointables(self._checkpoints / str(step))["state"]
        if not np.array_equal(arrays.pop("checksum"), _checksum(arrays)):
            raise ValueError("its checksum does not match")
        return arrays

    @contextlib.contextmanager
    def _writing(self, what: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            is_full = any(os.strerror(number) in str(error) for number in _NO_ROOM)
            raise InputError(
                f"cannot write {what} in {self._path}{'; is the disk full?' if is_full else '.'} "
                "The last checkpoint is intact, and the same command goes on from it. "
                f"({_cause(error)})"
            ) from error


def is_first_process() -> bool:
    """By the distributed id, as Orbax counts. On a TPU slice that is not `jax.process_index()`."""
    return ocp.multihost.process_index() == 0


def local_folder(workdir: str | os.PathLike[str]) -> Path:
    """Where a run's files are on this host: the workdir itself, or the copy of a bucket."""
    return Bucket(workdir).copy if is_bucket(workdir) else user_path(workdir)


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The rows of a run's log, less one that a kill cut short."""
    lines = (folder / METRICS).read_text().splitlines(True) if (folder / METRICS).exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


@contextlib.contextmanager
def open_workdir(
    workdir: str | os.PathLike[str], config: TrainingConfig, digests: Mapping[str, str]
) -> Iterator[Bystander]:
    """Claims `workdir` for this run. It must be new, or hold a run of the same config and inputs.

    Args:
        digests: Of the inputs that can change while the config stays the same, by name.
    """
    if not is_first_process():
        yield Bystander()
        return
    path = local_folder(workdir).resolve()
    shown = workdir if is_bucket(workdir) else path
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path / ".lock", blocking=False))
        except filelock.Timeout:
            raise InputError(f"another run is using {shown}") from None
        publish = Mirror(Bucket(workdir)).update if is_bucket(workdir) else lambda: None
        try:
            _record_config(path, config, digests)
        except InputError as error:
            raise InputError(str(error).replace(str(path), str(shown))) from error
        publish()
        yield stack.enter_context(contextlib.closing(Workdir(path, publish)))


@contextlib.contextmanager
def _first_process_alone() -> Iterator[None]:
    """Keeps Orbax from waiting for the others.

    Its newer half goes by the distributed id, and its older half, unless this flag is set, by
    `jax.process_index()`.
    """
    context = ocp.Context()
    context.multiprocessing.active_processes = {0}
    with flagsaver.as_parsed(experimental_orbax_use_distributed_process_id="true"), context:
        yield


def _cause(error: Exception) -> str:
    """Without TensorStore's pages of context."""
    first_line = str(error).partition(" [")[0].partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _checksum(arrays: Arrays) -> np.ndarray:
    return np.frombuffer(digest(arrays, {}).encode(), np.uint8)


def _record_config(folder: Path, config: TrainingConfig, digests: Mapping[str, str]) -> None:
    path = folder / CONFIG
    if not path.exists():
        if any(not file.name.startswith(".") for file in folder.iterdir()):
            raise InputError(f"{folder} holds other files; give training a folder of its own")
    else:
        record = read_json(path)
        if not isinstance(record, dict) or record.get("format_version") != FORMAT_VERSION:
            raise InputError(f"{path} is not a training config of format version {FORMAT_VERSION}")
        # A run that failed before its first checkpoint has nothing to protect.
        if any(folder.glob(f"{CHECKPOINTS}/*")) or (folder / "memory").exists():
            refuse_change(folder, build_config(record.get("config")), config)
            for name, now in digests.items():
                if record.get("digests", {}).get(name, now) != now:
                    raise InputError(
                        f"the {name} has changed since the run in {folder} began; "
                        "restore it, or use a new workdir"
                    )
            return
    record = {"config": dataclasses.asdict(config), "digests": digests}
    write_json(path, {"format_version": FORMAT_VERSION, **record})


def follow_move(folder: Path, init_from: str) -> None:
    """Tells an unfinished run, if there is one, where the weights that it began from are now."""
    if (folder / CONFIG).exists():
        record = read_json(folder / CONFIG)
        if isinstance(record, dict) and isinstance(record.get("config"), dict):
            record["config"]["init_from"] = init_from
            write_json(folder / CONFIG, record)


def refuse_change(
    folder: Path, recorded: Any, config: Any, free: Sequence[str] = FREE_SETTINGS
) -> None:
    before, now = (settings.flatten(dataclasses.asdict(each)) for each in (recorded, config))
    differing = (key for key in now | before if now.get(key) != before.get(key))
    if changed := [f"{key} was {before.get(key, 'unset')}" for key in differing if key not in free]:
        raise InputError(
            f"{folder} holds a run with another config ({'; '.join(changed)}); "
            "use that config or a new workdir"
        )
