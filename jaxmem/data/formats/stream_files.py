"""A user's own streams, from JSON Lines or from a table."""

import csv
import dataclasses
import difflib
import io
import itertools
import json
import os
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.data.formats.shifts import is_shifted
from jaxmem.data.stream import Chunk, Fact, Stream
from jaxmem.errors import InputError
from jaxmem.text.decoding import read_text
from jaxmem.text.normalizing import normalize

MAX_STREAM_FILE_BYTES = 64 * 2**20
MAX_CHUNKS = 1_000_000
MAX_CHUNK_CHARACTERS = 100_000

_DEFAULT_STREAM = "default"
_COLUMNS = ("statement", "question", "answer")
_OPTIONAL_COLUMNS = ("stream", "kind")
_DELIMITERS = ",\t;|"
_MAX_TITLE_LINES = 30
# Such as Markdown's |---|:-:|, or the fence that closes a pasted table.
_RULE = re.compile(r"[-=_:+|,;`~ \t\u2013\u2014\u2500-\u257f]*")
_SQUAD = re.compile(r'"paragraphs"\s*:\s*\[')


class _LineError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class _Record(NamedTuple):
    """A chunk as the file gave it. A fact's kind is empty where the file gave none."""

    line: int
    stream: str
    text: str
    facts: list[Fact]


class _Row(NamedTuple):
    line: int
    cells: list[str]
    typed: str


def read_streams(path: str | os.PathLike[str]) -> list[Stream]:
    """The streams of a JSON Lines, CSV or TSV file, in order of first appearance.

    A fact with no kind is `updated` if it changes the answer to an earlier question, else `once`.
    Anything broken or ambiguous raises an `InputError` with the file, line and cause.
    """
    text = read_text(path, max_bytes=MAX_STREAM_FILE_BYTES)
    if not text.strip():
        raise InputError(f"{path} is empty")
    if text.count("\n", 0, -1) >= MAX_CHUNKS:
        raise InputError(f"{path} is over the limit of {MAX_CHUNKS:,} lines; split it")
    suffix = Path(path).suffix.lower()
    is_json = suffix in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{")
    try:
        streams = _group(_json_records(text) if is_json else _table_records(text))
    except _LineError as error:
        if is_json and _SQUAD.search(text):
            raise InputError(f"{path} is in SQuAD's layout; open it with --dataset=squad") from None
        raise InputError(f"{path}, {error}") from None
    if not streams:
        raise InputError(f"{path} has a header but no rows")
    return streams


def _group(records: Iterable[_Record]) -> list[Stream]:
    chunks: dict[str, list[Chunk]] = {}
    latest: dict[tuple[str, str], Fact] = {}
    for line, stream, text, facts in records:
        if len(text) > MAX_CHUNK_CHARACTERS:
            raise _LineError(line, f"a chunk may have {MAX_CHUNK_CHARACTERS:,} characters at most")
        stream = stream or _DEFAULT_STREAM
        for index, fact in enumerate(facts):
            if not fact.kind:
                earlier = latest.get((stream, fact.question), fact)
                changed = earlier.answer.casefold() != fact.answer.casefold()
                kind = "updated" if changed else earlier.kind or "once"
                facts[index] = dataclasses.replace(fact, kind=kind)
            latest[stream, fact.question] = facts[index]
        chunks.setdefault(stream, []).append(Chunk(text, tuple(facts)))
    return [Stream(name, tuple(found)) for name, found in chunks.items()]


def _fact(line: int, question: str, answer: str, kind: str) -> Fact:
    if not question:
        raise _LineError(line, f"the answer {answer[:60]!r} has no question")
    if not answer:
        raise _LineError(line, f"the question {question[:60]!r} has no answer")
    kind = unicodedata.normalize("NFKC", kind).lower().rstrip(".")
    return Fact(" ".join(question.split()), " ".join(answer.split()), kind)


def _known_names(line: int, given: Sequence[str], known: Sequence[str], what: str) -> list[str]:
    """Names in lower case. Extra ones are the user's business, unless they look like typos."""
    names = [normalize(name).lower() for name in given]
    missing = [name for name in known if name not in names]
    for name in names:
        if name in known and names.count(name) > 1:
            raise _LineError(line, f"the {what} {name!r} is there twice")
        if name not in known and (close := difflib.get_close_matches(name, missing, 1, 0.75)):
            raise _LineError(line, f"unknown {what} {name!r}; did you mean {close[0]!r}?")
    return names


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with any repeated keys still in it."""


def _json_records(text: str) -> Iterator[_Record]:
    # Numbers stay as they were typed: the answer 3.10 is not 3.1.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=_Pairs)
    for line, source in enumerate(text.split("\n"), start=1):
        if not source.strip():
            continue
        try:
            value = decoder.decode(source.strip())
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise _LineError(line, f"not one whole JSON object a line ({cause})") from None
        except RecursionError:
            raise _LineError(line, "the JSON is nested too deeply") from None
        fields = _fields(line, value, ("stream", "text", "facts"), "a line")
        if fields.keys() & {"question", "answer"}:
            raise _LineError(line, 'a question and its answer belong in a list called "facts"')
        if not (chunk_text := _string(line, fields, "text")):
            raise _LineError(line, '"text" is missing or empty')
        listed = fields.get("facts")
        if listed is not None and type(listed) is not list:
            raise _LineError(line, '"facts" must be a list, in square brackets')
        keys = ("question", "answer", "kind")
        objects = [_fields(line, item, keys, "a fact") for item in listed or ()]
        facts = [_fact(line, *(_string(line, item, key) for key in keys)) for item in objects]
        yield _Record(line, _string(line, fields, "stream"), chunk_text, facts)


def _fields(line: int, value: Any, known: Sequence[str], what: str) -> dict[str, Any]:
    if not isinstance(value, _Pairs):
        raise _LineError(line, f"{what} must be one JSON object, in curly brackets")
    names = _known_names(line, [key for key, _ in value], known, "key")
    return {name: item for name, (_, item) in zip(names, value, strict=True)}


def _string(line: int, fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if value is None:
        return ""
    if isinstance(value, bool) and key == "answer":
        return str(value).lower()
    if not isinstance(value, str):
        raise _LineError(line, f'"{key}" must be a string or a number')
    try:
        value.encode()
    except UnicodeEncodeError:
        raise _LineError(line, f'"{key}" has half of a \\u surrogate pair') from None
    return normalize(value)


def _table_records(text: str) -> Iterator[_Record]:
    lines = io.StringIO(text, newline="\n").readlines()
    header_line, delimiter, header = _find_header(lines)
    names = _known_names(header_line, header, _COLUMNS + _OPTIONAL_COLUMNS, "column")
    if missing := [column for column in _COLUMNS if column not in names]:
        raise _LineError(header_line, f"the header has no column {missing[0]!r}")
    width = max(index for index, name in enumerate(names) if name) + 1
    named_streams = False
    rows = [
        row
        for row in _rows(lines[header_line:], header_line, delimiter)
        if any(row.cells)
        and not _RULE.fullmatch(row.typed)
        and [cell.lower() for cell in row.cells] != names
    ]
    # Some programs end every row but the header with a delimiter.
    usual = max(len(names), min(statistics.multimode(len(row.cells) for row in rows), default=0))
    advice = f"quote any cell that contains {delimiter!r}"
    for line, cells, typed in rows:
        if any(cells[width:]):
            raise _LineError(line, f"more cells than the header's {width}; {advice}")
        if is_shifted(names[:width], cells, typed, delimiter, len(cells) > usual):
            raise _LineError(line, f"the cells seem to have shifted to the right; {advice}")
        row = dict.fromkeys(_COLUMNS + _OPTIONAL_COLUMNS, "") | dict(
            zip(names, cells, strict=False)
        )
        if not row["statement"]:
            raise _LineError(line, "the statement is empty")
        if named_streams and not row["stream"]:
            raise _LineError(line, "the stream is empty; name it on every row, or on none")
        named_streams = bool(row["stream"])
        facts = []
        if row["question"] or not _RULE.fullmatch(row["answer"]):  # A dash stands for nothing.
            facts.append(_fact(line, row["question"], row["answer"], row["kind"]))
        yield _Record(line, row["stream"], row["statement"], facts)


def _find_header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line and delimiter that give the most of the expected columns, with those cells."""
    best, most = None, 0
    for (index, line), delimiter in itertools.product(
        enumerate(lines[:_MAX_TITLE_LINES]), _DELIMITERS
    ):
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
        found = len({normalize(cell).lower() for cell in cells}.intersection(_COLUMNS))
        if found > most:
            best, most = (index + 1, delimiter, cells), found
    if best is None:
        raise _LineError(1, f"expected JSON Lines, or a header with {', '.join(_COLUMNS)}")
    return best


def _rows(lines: Sequence[str], offset: int, delimiter: str, quoted: bool = True) -> list[_Row]:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows, line = [], offset + 1
    try:
        for cells in reader:
            typed = normalize("".join(lines[line - offset - 1 : reader.line_num]))
            rows.append(_Row(line, [normalize(cell) for cell in cells], typed))
            line = offset + reader.line_num + 1
    except csv.Error as error:
        if delimiter in "\t|" and quoted:  # In Markdown, and in much TSV, quotes are plain text.
            return _rows(lines, offset, delimiter, quoted=False)
        cause = 'a quote is not closed, or not doubled ("") inside a quoted cell'
        if "field limit" in str(error):
            cause = f"a cell is over {MAX_CHUNK_CHARACTERS:,} characters, or a quote is not closed"
        raise _LineError(line, cause) from None
    return rows
