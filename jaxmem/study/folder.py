"""A study's workdir, which processes may share. A finished run is one small JSON file in it."""

import logging
import os
import platform
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax

import jaxmem
from jaxmem import settings
from jaxmem.errors import InputError
from jaxmem.files import user_path, write_json
from jaxmem.study.config import RecurrentStudy, Study, build_study, inert_keys, settings_of
from jaxmem.train.workdir import FORMAT_VERSION, FREE_SETTINGS, read_record, refuse_change

logger = logging.getLogger(__name__)

FREE = (*FREE_SETTINGS, "study.seeds")
"""What may change while a study is under way."""

VALIDATION_SEEDS = 10**6
"""Added to a seed on validation, so that no run is both chosen and reported."""

Record = dict[str, Any]


class Folder:
    """Claims `workdir` for `study`, or refuses if it holds another."""

    def __init__(self, study: Study | RecurrentStudy, workdir: str | os.PathLike[str]) -> None:
        self._study, self.path = study, user_path(workdir).resolve()
        self.inert = _claim(self.path, study)

    def finish(self, runs: Sequence[tuple[str, Callable[[], Record]]]) -> list[Record]:
        """Does the named runs that no one else is doing, then waits for the rest."""
        for blocking in (False, True):
            for name, run in runs:
                try:
                    with filelock.FileLock(self.path / "locks" / name, blocking=blocking):
                        if not self._file(name).exists():
                            logger.info("Running %s.", name)
                            write_json(self._file(name), _versions() | run() | _machine())
                            shutil.rmtree(self.path / "unfinished" / name, ignore_errors=True)
                except filelock.Timeout:
                    continue
        return [_read(self._file(name)) for name, _ in runs]

    def found(self, name: str) -> Record | None:
        return _read(self._file(name)) if self._file(name).exists() else None

    def write_results(self, found: Record) -> Record:
        results = _versions() | {"protocol": "study", "settings": settings_of(self._study)} | found
        write_json(self.path / "results.json", results)
        return results

    def _file(self, name: str) -> Path:
        return self.path / "runs" / f"{name}.json"


def _versions() -> Record:
    return {"format_version": FORMAT_VERSION, "jaxmem": jaxmem.__version__}


def _machine() -> Record:
    return {"machine": f"{jax.devices()[0].device_kind} {platform.processor()}".strip()}


def _claim(folder: Path, study: Study | RecurrentStudy) -> Record:
    """Records the config. Its `study` table may change until a test score exists.

    Returns the stored settings that have no effect, but which are part of the names of runs.
    """
    path, inert, now = folder / "study.json", Record(), settings_of(study)
    with filelock.FileLock(folder / ".lock"):
        if path.exists():
            record = read_record(path, "a study", "config")
            inert = record.get("inert") or settings.take(
                record["config"], inert_keys(record["config"])
            )
            recorded = settings_of(build_study(record["config"]))
            if not any(folder.glob("runs/test-*.json")):
                recorded["study"] = now["study"]
            if any(folder.glob("runs/*")) or any(folder.glob("unfinished/*/checkpoints/*")):
                refuse_change(folder, recorded, now, FREE)
        elif any(file.name not in (".lock", "runs") for file in folder.iterdir()):
            raise InputError(f"{folder} holds other files; give the study a folder of its own")
        write_json(path, {"format_version": FORMAT_VERSION, "config": now, "inert": inert})
    return inert


def _read(path: Path) -> Record:
    record = read_record(path, "a study's run", "cost")
    if missing := {"arm", "seed", "loss", "first_weights", "scores"} - record.keys():
        raise InputError(f"{path} lacks {min(missing)}; delete it, and the run will be repeated")
    return record
