"""Tables as people save or type them: CSV, TSV or Markdown, perhaps under a title."""

import csv
import difflib
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.data.formats.records import Record
from jaxmem.errors import InputError
from jaxmem.text.decoding import read_text
from jaxmem.text.normalizing import normalize

RULE = re.compile(r"[-=_:+|,;`~ \t\u2013\u2014\u2500-\u257f]*")
"""Such as Markdown's |---|:-:|, or the fence that closes a pasted table."""

_DELIMITERS = ",\t;|"
_MAX_TITLE_LINES = 30


class Row(NamedTuple):
    """`typed` is the row as the file has it, and `place` is like `facts.csv, line 3`."""

    place: str
    cells: list[str]
    typed: str


class ParsedTable(NamedTuple):
    """`names` are those of the header, in lower case. Empty rows and rules are left out."""

    names: list[str]
    delimiter: str
    rows: list[Row]

    @property
    def width(self) -> int:
        return max(index for index, name in enumerate(self.names) if name) + 1

    @property
    def advice(self) -> str:
        return f"quote any cell that contains {self.delimiter!r}"

    def record(self, row: Row) -> Record:
        """Its cells by name. Those that a short row lacks are empty."""
        if any(row.cells[self.width :]):
            cause = f"more cells than the header's {self.width}"
            raise InputError(f"{row.place}: {cause}; {self.advice}")
        cells = itertools.zip_longest(self.names, row.cells[: self.width], fillvalue="")
        return Record(dict(cells), row.place)


def read_table(path: Path, columns: Sequence[str]) -> list[Record]:
    """The rows of a file whose header has `columns`, and maybe others."""
    table = parse_table(read_text(path), path, columns)
    return list(map(table.record, table.rows))


def parse_table(
    text: str, path: Path, columns: Sequence[str], optional: Sequence[str] = ()
) -> ParsedTable:
    """The header is the line, and the delimiter the one, that gives the most of `columns`."""
    lines = io.StringIO(text, newline="\n").readlines()
    start, delimiter, header, most = 0, "", [], 0
    for (number, line), tried in itertools.product(
        enumerate(lines[:_MAX_TITLE_LINES], 1), _DELIMITERS
    ):
        cells = next(csv.reader([line[:10_000]], delimiter=tried, skipinitialspace=True), [])
        if (found := len({normalize(cell).lower() for cell in cells} & {*columns})) > most:
            start, delimiter, header, most = number, tried, cells, found
    if not most:
        raise InputError(f"{path}, line 1: expected a header with {', '.join(columns)}")
    names = known_names(f"{path}, line {start}", header, [*columns, *optional], "column")
    if missing := [column for column in columns if column not in names]:
        raise InputError(f"{path}, line {start}: the header has no column {missing[0]!r}")
    rows = []
    for place, cells, typed in split_rows(lines[start:], delimiter, path, start):
        row = Row(place, list(map(normalize, cells)), normalize(typed))
        is_header = [cell.lower() for cell in row.cells] == names
        if any(row.cells) and not is_header and not RULE.fullmatch(row.typed):
            rows.append(row)
    return ParsedTable(names, delimiter, rows)


def split_rows(
    lines: Sequence[str], delimiter: str, path: Path, skipped: int = 0, quoted: bool = True
) -> list[Row]:
    """The rows, but for blank ones, of the lines that follow the first `skipped` of a file."""
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    parser = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    rows, done = [], 0
    try:
        for cells in parser:
            if (typed := "".join(lines[done : parser.line_num])).strip():
                rows.append(Row(f"{path}, line {skipped + done + 1}", cells, typed))
            done = parser.line_num
    except csv.Error as error:
        if delimiter in "\t|" and quoted:  # In Markdown, and in much TSV, quotes are plain text.
            return split_rows(lines, delimiter, path, skipped, quoted=False)
        cause = 'a quote is not closed, or not doubled ("") inside a quoted cell'
        if "field limit" in str(error):
            cause = "a cell is far too long, or a quote is not closed"
        raise InputError(f"{path}, line {skipped + done + 1}: {cause}") from None
    return rows


def known_names(place: str, given: Sequence[str], known: Sequence[str], what: str) -> list[str]:
    """Names in lower case. Extra ones are the user's business, unless they look like typos."""
    names = [normalize(name).lower() for name in given]
    missing = [name for name in known if name not in names]
    for name in names:
        if name in known and names.count(name) > 1:
            raise InputError(f"{place}: the {what} {name!r} is there twice")
        if name not in known and (close := difflib.get_close_matches(name, missing, 1, 0.75)):
            raise InputError(f"{place}: unknown {what} {name!r}; did you mean {close[0]!r}?")
    return names
