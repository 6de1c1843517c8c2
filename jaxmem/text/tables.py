"""Tables as sentences that stand alone: "item: washer; price: 7; stock: 910"."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxmem.text.lines import is_rule

Row = Sequence[str]

DELIMITERS = "\t;,"
_PIPE = re.compile(r"(?<!\\)\|")
_UNDERLINE = re.compile(r"\|? *+:?-++:? *+(?:\| *+:?-++:? *+)*+\|?")
_NUMBER = re.compile(r"[^\w\s]{0,2} ?\d[\d.,:/' -]*+(?:\S{1,3})?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_COLUMN_NAME = re.compile(r"(?:(?!.*[.!?:] )\S+(?: \S+){0,4}(?<![!:]))?")
_NAME_CHARACTERS = 60
_SENTENCE_CHARACTERS = 240  # Few enough for one episode, even in digits.


class Table(NamedTuple):
    header: Row
    rows: Sequence[Row]
    end: int  # The first line after it.

    def sentences(self) -> Iterator[str]:
        """One for a row. A wide row has several, which all open with its first cell."""
        for row in self.rows:
            pairs = itertools.zip_longest(self.header, row, fillvalue="")
            cells = [f"{name}: {cell}" if name else cell for name, cell in pairs if cell]
            if not cells:
                continue
            sentence, key = cells[0], cells[0][:_SENTENCE_CHARACTERS]
            separator = ": " if len(row) == 2 and not any(self.header) else "; "
            for number, cell in enumerate(cells[1:]):
                if number and len(sentence) + len(cell) > _SENTENCE_CHARACTERS:
                    yield sentence
                    sentence = key
                sentence += separator + cell
            yield sentence


def table_at(lines: Sequence[str], start: int) -> Table | None:
    """The table whose header is `lines[start]`, in Markdown or with tabs, semicolons or commas."""
    if start + 1 == len(lines):
        return None
    if "|" in lines[start]:
        return _piped(lines, start)
    marks = (mark for mark in DELIMITERS if mark in lines[start] and mark in lines[start + 1])
    return next(filter(None, (_delimited(lines, start, mark) for mark in marks)), None)


def as_markdown(header: Row, rows: Sequence[Row]) -> str:
    """A table for `table_at`. `header` is empty if the columns have no names."""
    width = max(map(len, [header, *rows]))
    padded = ([*row, *[""] * (width - len(row))] for row in (header, ["---"] * width))
    cells = ((_tidy(cell).replace("|", r"\|") for cell in row) for row in (*padded, *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def names_columns(row: Row) -> bool:
    """Whether `row` could be a header: it has no numbers, or only a run of years."""
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    are_years = len(numbers) > 1 and all(map(_YEAR.fullmatch, numbers))
    steps = {int(b) - int(a) for a, b in itertools.pairwise(numbers)} if are_years else set()
    return not numbers or steps in ({1}, {-1}, {5}, {10})


def has_column_of_numbers(rows: Sequence[Row]) -> bool:
    columns = zip(*rows, strict=False)
    return len(rows) > 1 and any(all(map(_NUMBER.fullmatch, column)) for column in columns)


def _piped(lines: Sequence[str], start: int) -> Table | None:
    under = lines[start + 1].strip()
    if not ({"|", "+"} & set(under) and (_UNDERLINE.fullmatch(under) or is_rule(under))):
        return None
    rows, end = [], start + 2
    while end < len(lines):
        line = lines[end].strip()
        if not (line.startswith("+") and is_rule(line)):  # That is the border of a grid.
            if "|" not in line:
                break
            rows.append(_cells(line))
        end += 1
    return Table(_cells(lines[start]), rows, end) if any(map(any, rows)) else None


def _cells(line: str) -> Row:
    cells = _PIPE.split(line.strip().removeprefix("|"))
    return [_tidy(cell).replace(r"\|", "|") for cell in (cells if cells[-1] else cells[:-1])]


def _delimited(lines: Sequence[str], start: int, mark: str) -> Table | None:
    """Nothing marks such a table, so whatever could be prose or a list is left as it is."""
    below = (f"{lines[number]}\n" for number in range(start, len(lines)))
    reader = csv.reader(below, delimiter=mark, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    end = start
    try:
        header = list(map(_tidy, next(reader)))
        if reader.line_num > 1 or not _is_plain_header(header):
            return None
        for row in itertools.takewhile(lambda row: len(row) == len(header), reader):
            rows.append(list(map(_tidy, row)))
            end = start + reader.line_num
    except csv.Error:
        pass
    if not any(map(any, rows)):
        return None
    is_doubtful = f"{mark} " in lines[start] or (mark == "\t" and len(header) == 2)
    if is_doubtful and not has_column_of_numbers(rows[:8]):
        return None
    return Table(header, rows, end)


def _is_plain_header(row: Row) -> bool:
    named = [name for name in row if name]
    return (
        len(set(named)) == len(named) > max(1, len(row) / 2)
        and all(len(name) <= _NAME_CHARACTERS and _COLUMN_NAME.fullmatch(name) for name in named)
        and all(name[0].isalnum() or name[0] in "#%_" for name in named)
        and not named[-1].endswith(".")
        and names_columns(row)
    )


def _tidy(cell: str) -> str:
    return " ".join(cell.split())
