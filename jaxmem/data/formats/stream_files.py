"""A user's own streams, from JSON Lines or from a table."""

import dataclasses
import json
import os
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.data.formats.records import Record
from jaxmem.data.formats.shifts import is_shifted
from jaxmem.data.formats.tables import RULE, known_names, parse_table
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
_SQUAD = re.compile(r'"paragraphs"\s*:\s*\[')


class _Line(NamedTuple):
    """A chunk as the file gave it. A fact's kind is empty where the file gave none."""

    record: Record
    stream: str
    text: str
    facts: list[Fact]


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
    path = Path(path)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith("{")
    try:
        streams = _group(_json_lines(text, path) if is_json else _table_lines(text, path))
    except InputError:
        if is_json and _SQUAD.search(text):
            raise InputError(f"{path} is in SQuAD's layout; open it with --dataset=squad") from None
        raise
    if not streams:
        raise InputError(f"{path} has a header but no rows")
    return streams


def _group(lines: Iterable[_Line]) -> list[Stream]:
    chunks: dict[str, list[Chunk]] = {}
    latest: dict[tuple[str, str], Fact] = {}
    for record, stream, text, facts in lines:
        if len(text) > MAX_CHUNK_CHARACTERS:
            raise record.error(f"a chunk may have {MAX_CHUNK_CHARACTERS:,} characters at most")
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


def _fact(record: Record) -> Fact:
    question, answer, kind = (_string(record, key) for key in ("question", "answer", "kind"))
    if not question:
        raise record.error(f"the answer {answer[:60]!r} has no question")
    if not answer:
        raise record.error(f"the question {question[:60]!r} has no answer")
    kind = unicodedata.normalize("NFKC", kind).lower().rstrip(".")
    return Fact(" ".join(question.split()), " ".join(answer.split()), kind)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with any repeated keys still in it."""


def _json_lines(text: str, path: Path) -> Iterator[_Line]:
    # Numbers stay as they were typed: the answer 3.10 is not 3.1.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, object_pairs_hook=_Pairs)
    for number, source in enumerate(text.split("\n"), start=1):
        if not source.strip():
            continue
        place = f"{path}, line {number}"
        try:
            value = decoder.decode(source.strip())
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise InputError(f"{place}: not one whole JSON object a line ({cause})") from None
        except RecursionError:
            raise InputError(f"{place}: the JSON is nested too deeply") from None
        record = _record(place, value, ("stream", "text", "facts"), "a line")
        if record.fields.keys() & {"question", "answer"}:
            raise record.error('a question and its answer belong in a list called "facts"')
        if not (chunk_text := _string(record, "text")):
            raise record.error('"text" is missing or empty')
        listed = record.fields.get("facts")
        if listed is not None and type(listed) is not list:
            raise record.error('"facts" must be a list, in square brackets')
        keys = ("question", "answer", "kind")
        facts = [_fact(_record(place, item, keys, "a fact")) for item in listed or ()]
        yield _Line(record, _string(record, "stream"), chunk_text, facts)


def _record(place: str, value: Any, known: Sequence[str], what: str) -> Record:
    if not isinstance(value, _Pairs):
        raise InputError(f"{place}: {what} must be one JSON object, in curly brackets")
    names = known_names(place, [key for key, _ in value], known, "key")
    return Record({name: item for name, (_, item) in zip(names, value, strict=True)}, place)


def _string(record: Record, key: str) -> str:
    value = record.fields.get(key)
    if value is None:
        return ""
    if isinstance(value, bool) and key == "answer":
        return str(value).lower()
    if not isinstance(value, str):
        raise record.error(f'"{key}" must be a string or a number')
    try:
        value.encode()
    except UnicodeEncodeError:
        raise record.error(f'"{key}" has half of a \\u surrogate pair') from None
    return normalize(value)


def _table_lines(text: str, path: Path) -> Iterator[_Line]:
    table = parse_table(text, path, _COLUMNS, _OPTIONAL_COLUMNS)
    names, named_streams = table.names[: table.width], False
    # Some programs end every row but the header with a delimiter.
    lengths = statistics.multimode(len(row.cells) for row in table.rows)
    usual = max(len(table.names), min(lengths, default=0))
    for row in table.rows:
        record = table.record(row)
        if is_shifted(names, row.cells, row.typed, table.delimiter, len(row.cells) > usual):
            raise record.error(f"the cells seem to have shifted to the right; {table.advice}")
        statement, question, answer = (record.text(column) for column in _COLUMNS)
        if not statement:
            raise record.error("the statement is empty")
        if not (stream := _string(record, "stream")) and named_streams:
            raise record.error("the stream is empty; name it on every row, or on none")
        named_streams = bool(stream)
        is_asked = question or not RULE.fullmatch(answer)  # A dash stands for nothing.
        yield _Line(record, stream, statement, [_fact(record)] if is_asked else [])
