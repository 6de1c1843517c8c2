"""Tables of text, which print as Markdown and also go into pages."""

import dataclasses
from collections.abc import Sequence

MISSING = "-"


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of cells. The first `text_columns` columns align left, and the rest, figures, right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    def __str__(self) -> str:
        lines = [[_markdown_cell(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        is_text = [column < self.text_columns for column in range(len(widths))]
        columns = list(zip(widths, is_text, strict=True))
        lines.insert(
            1, ["-" * width if text else "-" * (width - 1) + ":" for width, text in columns]
        )
        padded = (
            [
                cell.ljust(width) if text else cell.rjust(width)
                for cell, (width, text) in zip(line, columns, strict=True)
            ]
            for line in lines
        )
        return "\n".join(f"| {' | '.join(line)} |" for line in padded)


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


def byte_size(count: int | None) -> str:
    if count is None:
        return MISSING
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.4g} {unit}"
    return f"{count} B"


def _markdown_cell(text: str) -> str:
    """One line with no control characters, so that users' text cannot steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in text).replace("|", r"\|")
