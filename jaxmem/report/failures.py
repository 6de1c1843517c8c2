"""The list of failed items in a page, kept to a size that a browser opens at once."""

from collections.abc import Sequence

from jaxmem.report.page import Block, Folded
from jaxmem.report.tables import Table

_MAX_ROWS = 200


def failures(label: str, header: Sequence[str], groups: Sequence[list[list[str]]]) -> Folded:
    """The first rows of each group. The last column is a number, and the others are text."""
    total = sum(map(len, groups))
    rows = [row for group in groups for row in group[:_MAX_ROWS]]
    blocks: list[Block] = [Table(header, rows, len(header) - 1) if rows else "None failed."]
    if len(rows) < total:
        blocks.append(f"These are {len(rows):,} of {total:,}; items.jsonl has them all.")
    return Folded(f"{label}: {total:,} failed", blocks)
