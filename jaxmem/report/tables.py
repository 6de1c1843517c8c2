"""Tables of text, which print as Markdown and also go into pages."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from tabulate import tabulate

MISSING = "-"


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of cells. The first `text_columns` columns align left, and the rest, figures, right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    @classmethod
    def of_columns(cls, columns: Mapping[str, Sequence[str]], text_columns: int = 1) -> Self:
        """Without the columns whose cells are all missing."""
        shown = {name: cells for name, cells in columns.items() if set(cells) != {MISSING}}
        return cls(list(shown), list(zip(*shown.values(), strict=True)), text_columns)

    def __str__(self) -> str:
        lines = (self.header, *self.rows)
        header, *rows = ([plain(cell).replace("|", r"\|") for cell in line] for line in lines)
        align = ["left" if i < self.text_columns else "right" for i in range(len(header))]
        return tabulate(rows, header, "pipe", disable_numparse=True, colalign=align)


def markdown(blocks: Iterable[str | Table]) -> str:
    """Paragraphs and tables."""
    return "\n\n".join(str(x) if isinstance(x, Table) else plain(x) for x in blocks)


def plain(text: str) -> str:
    """One line with no control characters, which could steer a terminal or break a plot."""
    return "".join(character if character.isprintable() else " " for character in text)


def percent(share: float | None, interval: Sequence[float] | None = None) -> str:
    """`86.7% (80-91)`, or a dash for a score that is undefined."""
    if share is None:
        return MISSING
    span = f" ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})" if interval else ""
    return f"{share:.1%}{span}"


def decimal(value: float | None, interval: Sequence[float] | None = None, digits: int = 2) -> str:
    """`0.53 (0.41-0.66)`, or a dash for a score that is undefined."""
    if value is None:
        return MISSING
    span = f" ({interval[0]:.{digits}f}-{interval[1]:.{digits}f})" if interval else ""
    return f"{value:.{digits}f}{span}"


def byte_size(size: int | None) -> str:
    if size is None:
        return MISSING
    for name, unit in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= unit:
            return f"{size / unit:.4g} {name}"
    return f"{size} B"


def count(value: int | None) -> str:
    return MISSING if value is None else f"{value:,}"
