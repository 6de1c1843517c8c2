"""HTML as Markdown without its emphasis, links and pictures. Needs the `documents` extra."""

import warnings
from typing import Any

import bs4
import markdownify

from jaxmem.text import tables

_UNSEEN = (
    "head, script, style, template, noscript, svg, nav, [hidden], "
    "[style*='display:none' i], [style*='display: none' i]"
)
_INLINE = ["a", "b", "code", "em", "i", "img", "kbd", "samp", "strong", "video"]
_WIDEST_SPAN = 64


def to_markdown(html: str) -> str:
    with warnings.catch_warnings(action="ignore", category=bs4.UnusualUsageWarning):
        page = bs4.BeautifulSoup(html, "lxml")
    title = "" if page.h1 or not (found := page.select_one("head > title")) else found.get_text()
    for tag in page.select(_UNSEEN):
        tag.extract()
    for table in page.select("table"):
        if _is_layout(table):
            for tag in (table, *_own(table, "tr", "td", "th")):
                tag.name = "div"
    converter = _Converter(
        strip=_INLINE,
        heading_style=markdownify.ATX,
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        wrap=True,  # With no width, this only undoes the line breaks of the source.
        wrap_width=None,
    )
    heading = f"# {' '.join(title.split())}\n\n" if title.strip() else ""
    return heading + converter.convert_soup(page).strip()


class _Converter(markdownify.MarkdownConverter):
    def convert_sup(self, el: bs4.Tag, text: str, parent_tags: Any) -> str:
        return f"^{text}" if text[:1].isdigit() else text  # Or 10 cubed would be 103.

    def convert_td(self, el: bs4.Tag, text: str, parent_tags: Any) -> str:
        el["markdown"] = text  # For `convert_table`, which comes after its cells.
        return ""

    convert_th = convert_tr = convert_td

    def convert_table(self, el: bs4.Tag, text: str, parent_tags: Any) -> str:
        rows = _filled_rows(el)
        grid = self._grid(rows)
        marked = next((n for n, row in enumerate(rows) if not _is_header(row)), 1)
        # Two plain columns are as often a form, whose names run down the side.
        is_form = len(grid[0]) == 2 and not tables.has_column_of_numbers(grid[1:])
        is_form |= bool(
            rows[0].th and rows[0].td and rows[0].td.get_text(strip=True) and grid[0][0]
        )
        count = marked or int(not is_form and tables.names_columns(grid[0]))
        header = [" ".join(dict.fromkeys(names)) for names in zip(*grid[:count], strict=False)]
        caption = el.caption.get_text(" ", strip=True) if el.caption else ""
        return f"\n\n{caption}\n\n{tables.as_markdown(header, grid[count:])}\n\n"

    def _grid(self, rows: list[bs4.Tag]) -> list[list[str]]:
        """A cell that spans several columns or rows stands in each of them."""
        grid: list[dict[int, str]] = [{} for _ in rows]
        for number, row in enumerate(rows):
            column = 0
            for cell in _own(row, "td", "th"):
                while column in grid[number]:
                    column += 1
                text = str(cell.get("markdown", ""))
                columns = range(column, column + _span(cell, "colspan"))
                for below in grid[number : number + _span(cell, "rowspan")]:
                    below.update(dict.fromkeys(columns, text))
        return [[row.get(n, "") for n in range(max(row, default=-1) + 1)] for row in grid]


def _own(parent: bs4.Tag, *names: str) -> list[bs4.Tag]:
    """Less those of the tables that it holds."""
    table = parent if parent.name == "table" else parent.find_parent("table")
    return [tag for tag in parent.find_all(names) if tag.find_parent("table") is table]


def _filled_rows(table: bs4.Tag) -> list[bs4.Tag]:
    return [row for row in _own(table, "tr") if row.get_text(strip=True)]


def _is_layout(table: bs4.Tag) -> bool:
    """Mails and old pages arrange their text in tables."""
    widths = [len(_own(row, "td", "th")) for row in _filled_rows(table)]
    is_grid = len(widths) > 1 and max(widths) > 1
    return not is_grid or table.get("role") == "presentation" or bool(table.table)


def _is_header(row: bs4.Tag) -> bool:
    """Whether all that it says is in header cells, or in bold."""
    marked = (
        text.find_parent(("th", "thead", "b", "strong")) for text in row.strings if text.strip()
    )
    return all(marked)


def _span(cell: bs4.Tag, attribute: str) -> int:
    value = str(cell.get(attribute, "")).strip()
    return min(max(int(value[:4]), 1), _WIDEST_SPAN) if value.isdecimal() else 1
