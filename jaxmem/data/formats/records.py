"""JSON objects from files, with errors that say where the fault is."""

import dataclasses
import datetime
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import ijson

from jaxmem.errors import InputError
from jaxmem.text.decoding import MAX_FILE_BYTES, decode_text, read_text
from jaxmem.text.normalizing import normalize

# A file up to this size is read whole, in any encoding. A larger one is read bit by bit, as UTF-8.
_SMALL_FILE_BYTES = 16 * 2**20
_GZIP = b"\x1f\x8b"
_KINDS = {dict: "an object", list: "a list", int: "a whole number"}


@dataclasses.dataclass(frozen=True)
class Record:
    """A JSON object or a table's row, and its place, such as `data.json, item 3`."""

    fields: dict[str, Any]
    place: str

    def __post_init__(self) -> None:
        if not isinstance(self.fields, dict):
            raise self.error(f"expected a JSON object, not {self.fields!r:.60}")

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")

    def get(self, key: str, kind: type) -> Any:
        if type(value := self._require(key)) is not kind:
            raise self.error(f"{key!r} must be {_KINDS[kind]}, not {value!r:.60}")
        return value

    def text(self, key: str) -> str:
        """A string, or a number as one."""
        return self._as_text(self._require(key), key)

    def filled(self, key: str) -> str:
        """Text that is not blank."""
        if not normalize(text := self.text(key)):
            raise self.error(f"{key!r} is empty")
        return text

    def position(self, key: str) -> int | None:
        """A count from 0, also as a spreadsheet exports it; None for anything else."""
        text = str(self.fields.get(key)).strip().removesuffix(".0")
        return int(text) if re.fullmatch(r"\d{1,9}", text) else None

    def optional_text(self, key: str) -> str | None:
        return None if self.fields.get(key) is None else self.text(key)

    def texts(self, key: str) -> list[str]:
        return [self._as_text(value, key) for value in self.get(key, list)]

    def child(self, key: str) -> "Record":
        return Record(self.get(key, dict), f"{self.place}, {key}")

    def children(self, key: str) -> Iterator["Record"]:
        for number, fields in enumerate(self.get(key, list), 1):
            yield Record(fields, f"{self.place}, {key} item {number}")

    def lists(self, key: str) -> list[list["Record"]]:
        """The objects of a list of lists."""
        named = {f"{key} list {number}": x for number, x in enumerate(self.get(key, list), 1)}
        return [list(Record(named, self.place).children(name)) for name in named]

    def parse_time(self, text: str, pattern: str) -> datetime.datetime:
        try:
            return datetime.datetime.strptime(text, pattern)
        except ValueError:
            example = datetime.datetime(2023, 5, 28, 13, 56).strftime(pattern)
            raise self.error(f"{text!r:.60} is not a date like {example!r}") from None

    def _require(self, key: str) -> Any:
        if key not in self.fields:
            raise self.error(f"{key!r} is missing; the keys are {list(self.fields)!r:.120}")
        return self.fields[key]

    def _as_text(self, value: Any, key: str) -> str:
        if type(value) not in (str, int, float):
            raise self.error(f"{key!r} must hold text, not {value!r:.60}")
        return str(value)


def read_record(path: Path) -> Record:
    """The one object of a JSON file, gzipped or not, which is read whole."""
    with _open(path) as file:
        text = _unzip(file, path) if file.peek(2).startswith(_GZIP) else read_text(path)
    return Record(_parse(text, path, 1), str(path))


def read_records(path: Path) -> Iterator[Record]:
    """The objects of a file that holds one JSON list, gzipped or not."""
    with _open(path) as file:
        gzipped = file.peek(2).startswith(_GZIP)
        if gzipped or not _is_small(path):
            values = _lazy_list(gzip.GzipFile(fileobj=file) if gzipped else file, path)
        else:
            values = _parse(read_text(path), path, 1)
            if not isinstance(values, list):
                raise InputError(f"{path} must hold one JSON list")
        for number, fields in enumerate(values, 1):
            yield Record(fields, f"{path}, item {number}")


def read_record_lines(path: Path) -> Iterator[Record]:
    """The objects of a JSON Lines file, gzipped or not."""
    for number, line in read_lines(path):
        yield Record(_parse(line, path, number), f"{path}, line {number}")


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    with _open(path) as file:
        lines: Iterable[str]
        if file.peek(2).startswith(_GZIP):
            lines = _unzip(file, path).split("\n")
        else:
            lines = read_text(path).split("\n") if _is_small(path) else _lazy_lines(file, path)
        yield from ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _open(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _unzip(file: io.BufferedReader, path: Path) -> str:
    try:
        data = gzip.GzipFile(fileobj=file).read(MAX_FILE_BYTES + 1)
    except (EOFError, OSError, zlib.error) as error:
        raise InputError(f"{path} is damaged or cut short ({error})") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} unpacks to over {MAX_FILE_BYTES // 2**20} MiB; split it")
    return decode_text(data, str(path))


def _is_small(path: Path) -> bool:
    return path.stat().st_size <= _SMALL_FILE_BYTES


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}"
        if text.startswith("version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer; run `git lfs pull`") from None
        raise InputError(f"{place}: not valid JSON ({error.msg}: column {error.colno})") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path}, line {first_line}: cannot read this JSON ({error})") from None


def _lazy_lines(file: io.BufferedIOBase, path: Path) -> Iterator[str]:
    for number, line in enumerate(file, 1):
        try:
            yield line.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise InputError(f"{path}, line {number}: not UTF-8") from None


def _lazy_list(file: io.BufferedIOBase, path: Path) -> Iterator[Any]:
    done = 0
    try:
        start = file.read(4096)
        if not start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
            raise InputError(f"{path} must hold one JSON list, in UTF-8")
        file.seek(start.index(b"["))
        for value in ijson.items(file, "item", use_float=True):
            yield value
            done += 1
    except (ijson.JSONError, UnicodeDecodeError, EOFError, OSError, zlib.error) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}, item {done + 1}: damaged or cut short ({cause})") from None
