"""One self-contained HTML page: no scripts, no requests, and every text escaped."""

import base64
import dataclasses
import json
from collections.abc import Sequence

import jinja2

import jaxmem
from jaxmem.evaluate.runs import Run
from jaxmem.evaluate.statistics import grouped
from jaxmem.report.tables import Table

_MAX_ROWS = 200  # So that a browser opens a page at once.


@dataclasses.dataclass(frozen=True)
class Heading:
    text: str
    major: bool = False


@dataclasses.dataclass(frozen=True)
class Figures:
    """Headline figures, as pairs of a name and a value."""

    pairs: Sequence[tuple[str, str]]


@dataclasses.dataclass(frozen=True)
class Plot:
    svg: bytes
    description: str

    @property
    def address(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


@dataclasses.dataclass(frozen=True)
class Verbatim:
    text: str


@dataclasses.dataclass(frozen=True)
class Folded:
    """Blocks that show when the reader clicks on `summary`."""

    summary: str
    blocks: Sequence["Block"]


Block = str | Heading | Figures | Plot | Table | Verbatim | Folded
"""A part of a page. A plain string is a paragraph."""


def render_page(title: str, blocks: Sequence[Block], subtitle: str = "") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxmem.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    page = environment.get_template("page.html").render(
        title=title, subtitle=subtitle, blocks=blocks, version=jaxmem.__version__
    )
    return page.encode(errors="replace").decode()  # Models can emit lone surrogates.


def failures(label: str, header: Sequence[str], failed: list[list[str]], by: int = 0) -> Folded:
    """The first rows for each value of column `by`. The last column is a number."""
    total, groups = len(failed), grouped(failed, lambda row: row[by]).values()
    rows = [row for group in groups for row in group[:_MAX_ROWS]]
    blocks: list[Block] = [Table(header, rows, len(header) - 1) if rows else "None failed."]
    if len(rows) < total:
        blocks.append(f"These are {len(rows):,} of {total:,}; items.jsonl has them all.")
    return Folded(f"{label}: {total:,} failed", blocks)


def settings_blocks(runs: Sequence[Run], labels: Sequence[str]) -> list[Block]:
    """The closing section of a page: all that is needed to repeat each run."""
    texts = (json.dumps(run.results["settings"], indent=2, ensure_ascii=False) for run in runs)
    folded = (Folded(label, [Verbatim(text)]) for label, text in zip(labels, texts, strict=True))
    return [Heading("Settings"), *folded]
