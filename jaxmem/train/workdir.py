"""A training run's folder: its config, its Orbax checkpoints and its metrics."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from orbax.checkpoint import v1 as ocp

from jaxmem import settings
from jaxmem.errors import InputError
from jaxmem.files import read_json, write_atomically, write_json
from jaxmem.memory.storage import fill, named_arrays
from jaxmem.train.config import TrainingConfig

FORMAT_VERSION = 1


class Workdir:
    def __init__(self, path: Path, checkpointer: ocp.training.Checkpointer) -> None:
        self.path = path
        self._checkpointer = checkpointer

    @property
    def last_step(self) -> int | None:
        latest = self._checkpointer.latest
        return None if latest is None else latest.step

    def save(self, step: int, state: Any) -> None:
        # By name, so that what is missing or misshapen in a checkpoint can be named.
        self._checkpointer.save_checkpointables(step, {"state": named_arrays(state)}, force=True)

    def restore(self, like: Any) -> Any:
        """The newest checkpoint. Metrics that were logged after it are dropped."""
        step, metrics = self.last_step, self.path / "metrics.jsonl"
        if metrics.exists():
            whole = [line for line in metrics.read_text().splitlines(True) if line.endswith("\n")]
            write_atomically(metrics, "".join(x for x in whole if json.loads(x)["step"] <= step))
        return fill(like, self._checkpointer.load_checkpointables(step)["state"], self.path)

    def log(self, record: dict[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")


@contextlib.contextmanager
def open_workdir(path: Path, config: TrainingConfig) -> Iterator[Workdir]:
    """Claims `path` for this run. It must be new, or hold a run of the same config."""
    path = path.resolve()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path / ".lock", blocking=False))
        except filelock.Timeout:
            raise InputError(f"another run is using {path}") from None
        _record_config(path, config)
        keep = ocp.training.preservation_policies.LatestN(2)
        checkpointer = ocp.training.Checkpointer(path / "checkpoints", preservation_policy=keep)
        yield Workdir(path, stack.enter_context(checkpointer))


def _record_config(folder: Path, config: TrainingConfig) -> None:
    path = folder / "config.json"
    if not path.exists():
        if any(not file.name.startswith(".") for file in folder.iterdir()):
            raise InputError(f"{folder} holds other files; give training a folder of its own")
    else:
        record = read_json(path)
        if not isinstance(record, dict) or record.get("format_version") != FORMAT_VERSION:
            raise InputError(f"{path} is not a training config of format version {FORMAT_VERSION}")
        # A run that failed before its first checkpoint has nothing to protect.
        if any(folder.glob("checkpoints/*")) or (folder / "memory").exists():
            _refuse_change(folder, settings.build(TrainingConfig, record["config"]), config)
            return
    write_json(path, {"format_version": FORMAT_VERSION, "config": dataclasses.asdict(config)})


def _refuse_change(folder: Path, recorded: TrainingConfig, config: TrainingConfig) -> None:
    before, now = (settings.flatten(dataclasses.asdict(each)) for each in (recorded, config))
    if changed := [f"{key} was {before[key]}" for key in now if now[key] != before[key]]:
        raise InputError(
            f"{folder} holds a run with another config ({'; '.join(changed)}); "
            "use that config or a new workdir"
        )
