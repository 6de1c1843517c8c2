"""A training run's folder: its config, its Orbax checkpoints and its metrics."""

import contextlib
import dataclasses
import errno
import functools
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
from jaxmem.sharding import failing_together
from jaxmem.train.config import TrainingConfig
from jaxmem.train.kinds import build_config, config_class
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


def is_first_process() -> bool:
    """By the distributed id, as Orbax counts. On a TPU slice that is not `jax.process_index()`."""
    return ocp.multihost.process_index() == 0


def _in_first_process(method: Callable[..., Any]) -> Callable[..., Any]:
    """The others wait for it, and fail if it does."""

    @functools.wraps(method)
    def wrapped(*arguments: Any) -> Any:
        with failing_together():
            return method(*arguments) if is_first_process() else None

    return wrapped


class Workdir(contextlib.ExitStack):
    """Every process calls each method, and the first alone touches the folder."""

    def __init__(self, workdir: str | os.PathLike[str]) -> None:
        super().__init__()
        self._bucket = Bucket(workdir) if is_bucket(workdir) else None
        self.path = (self._bucket.copy if self._bucket else user_path(workdir)).resolve()
        self._publish: Callable[[], None] = lambda: None  # Called when there is news to keep.
        self._checkpoints = self.path / CHECKPOINTS
        self._board: Any = None

    @_in_first_process
    def claim(self, config: TrainingConfig, digests: Mapping[str, str]) -> None:
        """The folder must be new, or hold a run of the same config and inputs.

        Args:
            digests: Of the inputs that can change while the config stays the same, by name.
        """
        shown, path = self._bucket.url if self._bucket else self.path, self.path / CONFIG
        try:
            self.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
        except filelock.Timeout:
            raise InputError(f"another run is using {shown}") from None
        if self._bucket:
            self._publish = Mirror(self._bucket).update
        if not path.exists() and any(self.path.glob("[!.]*")):
            raise InputError(f"{shown} holds other files; give training a folder of its own")
        given = dataclasses.asdict(config)
        record = read_record(path, "a training config", "config") if path.exists() else {}
        # A run that failed before its first checkpoint has nothing to protect.
        if any(self._checkpoints.glob("*")) or (self.path / "memory").exists():
            settings.take(values := record["config"], config_class(values).inert)
            refuse_change(shown, dataclasses.asdict(build_config(values)), given)
            for name, now in digests.items():
                if record.get("digests", {}).get(name, now) != now:
                    raise InputError(
                        f"the {name} has changed since the run in {shown} began; "
                        "restore it, or use a new workdir"
                    )
        else:
            write_json(
                path, {"format_version": FORMAT_VERSION, "config": given, "digests": digests}
            )
        self._publish()

    @_in_first_process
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
                f"no checkpoint in {self.path} can be read; restore one, or use a new workdir. "
                f"({causes[max(causes)]})"
            )
        step = max(sound)
        for damaged, cause in causes.items():
            logger.warning(
                "Checkpoint %d is damaged; falling back to %d. (%s)", damaged, step, cause
            )
            shutil.rmtree(self.path / "damaged", ignore_errors=True)
            (self._checkpoints / str(damaged)).rename(self.path / "damaged")
        kept = (row for row in read_metrics(self.path) if row["step"] <= step)
        write_atomically(self.path / METRICS, "".join(f"{json.dumps(row)}\n" for row in kept))
        self._publish()
        return step, fill(like, sound[step], self.path)

    @_in_first_process
    def save(self, step: int, state: Any) -> None:
        # By name, so that what is missing or misshapen in a checkpoint can be named.
        arrays = named_arrays(state)
        content = {"state": arrays | {"checksum": _checksum(arrays)}}
        with self._writing(f"checkpoint {step}"), _first_process_alone():
            self._checkpoints.mkdir(exist_ok=True)
            # Orbax meets a full disk with a thousand lines of tracebacks, so try for room first.
            with tempfile.TemporaryFile(dir=self.path) as trial:
                trial.writelines(array.tobytes() for array in arrays.values())
            keep = ocp.training.preservation_policies.LatestN(2)
            with ocp.training.Checkpointer(
                self._checkpoints, preservation_policy=keep, cleanup_tmp_directories=True
            ) as checkpointer:
                checkpointer.save_checkpointables(step, content, force=True)
        self._publish()

    @_in_first_process
    def log(self, record: dict[str, Any]) -> None:
        from tensorboardX import SummaryWriter

        step, phase = record["step"], record["phase"]
        with self._writing("the metrics"):
            with (self.path / METRICS).open("a") as file:
                file.write(json.dumps(record) + "\n")
            # Purging hides what an earlier attempt logged beyond its last checkpoint.
            first = step - record["steps"] + 1
            if self._board is None:
                self._board = SummaryWriter(self.path / "tensorboard", purge_step=first)
                self.callback(self._board.close)
            for name in record.keys() - {"step", "steps", "phase"}:
                self._board.add_scalar(f"{phase}/{name}", record[name], step)
            self._board.flush()

    @_in_first_process
    def export(self, name: str, memory: Memory) -> None:
        with self._writing(f"the folder {name}"):
            memory.save(self.path / name)
        self._publish()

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
                f"cannot write {what} in {self.path}{'; is the disk full?' if is_full else '.'} "
                "The last checkpoint is intact, and the same command goes on from it. "
                f"({_cause(error)})"
            ) from error


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The rows of a run's log, less one that a kill cut short."""
    lines = (folder / METRICS).read_text().splitlines(True) if (folder / METRICS).exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def read_record(path: Path, what: str, group: str) -> dict[str, Any]:
    """A JSON file of a run or a study, which must have the table `group`."""
    record = read_json(path)
    if not isinstance(record, dict) or record.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path} is not {what} of format version {FORMAT_VERSION}")
    if not isinstance(record.get(group), dict):
        raise InputError(f"{path} is damaged: it lacks {group}")
    return record


def refuse_change(
    folder: object,
    recorded: Mapping[str, Any],
    given: Mapping[str, Any],
    free: Sequence[str] = FREE_SETTINGS,
) -> None:
    before, now = settings.flatten(recorded), settings.flatten(given)
    differing = (key for key in now | before if now.get(key) != before.get(key))
    if changed := [f"{key} was {before.get(key, 'unset')}" for key in differing if key not in free]:
        raise InputError(
            f"{folder} holds a run with another config ({'; '.join(changed)}); "
            "use that config or a new workdir"
        )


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
