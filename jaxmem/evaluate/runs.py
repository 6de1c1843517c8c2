"""An evaluation's output folder: it resumes the same run and refuses a different one.

run.json      the protocol and its settings, written first; they identify the run
items.jsonl   one line for each finished item, appended as the run goes
results.json  the settings and the scores, written last
"""

import contextlib
import dataclasses
import json
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
from tqdm import tqdm

import jaxmem
from jaxmem.errors import InputError
from jaxmem.files import read_json, user_path, write_json

FORMAT_VERSION = 1
REPORT, HYPOTHESES = "report.html", "hypotheses.jsonl"
_IDENTITY, _ITEMS, _RESULTS = "run.json", "items.jsonl", "results.json"
_OUTPUTS = (REPORT, HYPOTHESES, _RESULTS, _ITEMS, _IDENTITY)

Json = dict[str, Any]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished evaluation, as read from its folder."""

    path: Path
    results: Json

    @property
    def protocol(self) -> str:
        return self.results["protocol"]

    def items(self) -> Iterator[Json]:
        return _read_items(self.path / _ITEMS)


def load_run(path: str | Path) -> Run:
    path = user_path(path)
    if path.name == _RESULTS and path.is_file():
        path = path.parent
    if not (path / _RESULTS).is_file():
        if (path / _IDENTITY).is_file():
            raise InputError(f"the run in {path} is unfinished; repeat its command to resume it")
        raise InputError(f"{path} is not the folder of an evaluation: it has no {_RESULTS}")
    return Run(path, _read_versioned(path / _RESULTS))


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """A run in progress. `open_run` makes one."""

    path: Path
    identity: Json

    def items(self) -> Iterator[Json]:
        """The items finished so far, by this process or by an interrupted one."""
        return _read_items(self.path / _ITEMS)

    def add(self, items: Iterable[Json]) -> None:
        lines = "".join(f"{json.dumps(i, ensure_ascii=False, allow_nan=False)}\n" for i in items)
        # A lone surrogate cannot be UTF-8; its backslash form is also its JSON escape.
        with (self.path / _ITEMS).open("ab") as file:
            file.write(lines.encode(errors="backslashreplace"))

    def collect(self, batches: Iterable[Sequence[Json]], total: int, done: int) -> None:
        """Adds items as they come. Each has its share of the time, so totals survive a break."""
        start = time.perf_counter()
        with tqdm(desc=self.identity["protocol"].upper(), total=total, initial=done) as progress:
            for items in batches:
                seconds = ((now := time.perf_counter()) - start) / len(items)
                self.add(item | {"seconds": round(seconds, 5)} for item in items)
                progress.update(len(items))
                start = now

    def finish(self, scores: Mapping[str, Any]) -> Json:
        """Writes results.json, and returns what it holds."""
        results = {**self.identity, "jaxmem_version": jaxmem.__version__, **scores}
        write_json(self.path / _RESULTS, results)
        return read_json(self.path / _RESULTS)


@contextlib.contextmanager
def open_run(
    path: str | Path, protocol: str, settings: Mapping[str, Any], *, overwrite: bool = False
) -> Iterator[RunFolder]:
    """Holds the folder `path` for one run.

    Args:
        settings: Everything that the items depend on, as JSON values. A folder made with the same
            settings is resumed, and one made with others is refused.
        overwrite: Start afresh, deleting the outputs of an earlier run and nothing else.
    """
    path = user_path(path)
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; the output needs a folder")
    path.mkdir(parents=True, exist_ok=True)
    identity = {"format_version": FORMAT_VERSION, "protocol": protocol, "settings": settings}
    identity = json.loads(json.dumps(identity))
    lock = filelock.FileLock(path / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another evaluation is writing to {path}") from None
    try:
        if overwrite:
            for name in _OUTPUTS:
                (path / name).unlink(missing_ok=True)
        _refuse_other_run(path, identity)
        write_json(path / _IDENTITY, identity)
        if finished := _drop_torn_line(path / _ITEMS):
            _log.info("Resuming %s, which has %d finished items", path, finished)
        yield RunFolder(path, identity)
    finally:
        lock.release()


def spending(items: Sequence[Json]) -> Json:
    """Totals of time and tokens; a count that the reader does not report is None."""

    def total(key: str) -> int | None:
        counts = [item[key] for item in items if item[key] is not None]
        return sum(counts) if counts else None

    return {
        "seconds": round(sum(item["seconds"] for item in items), 3),
        "tokens": total("tokens"),
        "prompt_tokens": total("prompt_tokens"),
    }


def _refuse_other_run(path: Path, identity: Json) -> None:
    advice = "choose another folder, or pass --overwrite to replace it"
    if not (path / _IDENTITY).exists():
        if found := [name for name in _OUTPUTS if (path / name).exists()]:
            raise InputError(f"{path} already holds {found[0]} from something else; {advice}")
        return
    earlier = _read_versioned(path / _IDENTITY)
    changes = _differences(earlier["protocol"], identity["protocol"], "protocol")
    changes = changes or _differences(earlier["settings"], identity["settings"], "")
    if changes:
        raise InputError(f"{path} holds a different run ({'; '.join(changes[:3])}); {advice}")


def _differences(old: Any, new: Any, name: str) -> list[str]:
    if name == "reader.memory.implementation":  # Which kernel ran changes scores only by rounding.
        return []
    if name == "reader.weights_digest" and old is None:  # A stored run may lack it.
        return []
    if name == "data" and isinstance(old, str):  # LMEB's path; `data_sha256` tells the files apart.
        return []
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            change
            for key in old | new
            for change in _differences(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
        ]
    return [] if old == new else [f"{name} was {old!r:.60}, now {new!r:.60}"]


def _read_versioned(path: Path) -> Json:
    content = read_json(path)
    if not isinstance(content, dict) or {"format_version", "protocol", "settings"} - set(content):
        raise InputError(f"{path} was not written by a jaxmem evaluation")
    if content["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has format_version {content['format_version']!r}, "
            f"and this jaxmem reads {FORMAT_VERSION}; upgrade jaxmem"
        )
    return content


def _drop_torn_line(path: Path) -> int:
    """Removes a last line that a crash cut short, and returns the number of whole lines."""
    path.touch()
    with path.open("rb+") as file:
        lengths = [len(line) for line in file if line.endswith(b"\n")]
        file.truncate(sum(lengths))
    return len(lengths)


def _read_items(path: Path) -> Iterator[Json]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                item = json.loads(line)
            except ValueError:
                item = None
            if not isinstance(item, dict):
                raise InputError(f"{path}, line {number}: damaged; delete the line and run again")
            yield item
