"""From the folders of finished runs to a page, a picture or text."""

import contextlib
import mimetypes
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.evaluate.runs import REPORT, Run, load_run
from jaxmem.evaluate.statistics import grouped
from jaxmem.files import user_path, write_atomically
from jaxmem.report import lmeb, qa, srrm, strata
from jaxmem.report.labels import run_labels, subtitle
from jaxmem.report.page import Block, Heading, render_page, settings_blocks
from jaxmem.report.retention_plots import overall_plot
from jaxmem.report.tables import markdown

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""The folder of one run, or those of several."""

_PROTOCOLS = {"strata": strata, "srrm": srrm, "qa": qa}


def format_results(folders: Folders, *, mteb: str | Path | None = None) -> str:
    """The runs' tables, as Markdown; `mteb` is as for `write_report`."""
    with _reading(folders) as runs:
        table = _mteb_path(runs, mteb)
        if all(run.protocol == "lmeb" for run in runs):
            return markdown(lmeb.text_blocks(runs, table))
        groups = _by_protocol(runs).items()
        return markdown(x for name, group in groups for x in _PROTOCOLS[name].text_blocks(group))


def write_report(
    folders: Folders, path: str | Path | None = None, *, mteb: str | Path | None = None
) -> Path:
    """Writes one self-contained page that overlays the runs, and returns where.

    Args:
        path: By default, report.html in the folder of the only run.
        mteb: For LMEB runs, a file of MTEB scores to set beside them.
    """
    if path is not None:
        _check_page_path(user_path(path))
    with _reading(folders) as runs:
        if path is None and len(runs) > 1:
            raise InputError("a report of several runs needs a path")
        table = _mteb_path(runs, mteb)
        if all(run.protocol == "lmeb" for run in runs):
            page = lmeb.render(runs, table)
        else:
            page = _page(_by_protocol(runs))
    path = runs[0].path / REPORT if path is None else user_path(path)
    write_atomically(path, page)
    return path


def save_retention_plot(
    folders: Folders, path: str | Path, labels: Sequence[str] | None = None
) -> Path:
    """Saves the retention and accuracy of STRATA runs against age, as a .png or .svg file."""
    path = user_path(path)
    if (suffix := path.suffix.lower()) not in (".png", ".svg"):
        raise InputError(f"a plot is saved as .png or .svg, not as {path.name}")
    with _reading(folders) as runs:
        if other := next((run for run in runs if run.protocol != "strata"), None):
            raise InputError(f"{other.path} holds {other.protocol}, which has no retention to plot")
        if labels is not None and len(labels) != len(runs):
            raise InputError(f"got {len(labels)} labels for {len(runs)} runs")
        image = overall_plot([run.results for run in runs], labels or run_labels(runs), suffix[1:])
    write_atomically(path, image)
    return path


@contextlib.contextmanager
def _reading(folders: Folders) -> Iterator[list[Run]]:
    paths = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    if not paths:
        raise InputError("name the folder of at least one evaluation")
    try:
        yield [load_run(user_path(path)) for path in paths]
    except KeyError as error:
        names = ", ".join(map(str, paths))
        raise InputError(f"the results or items in {names} lack the key {error}") from error


def _check_page_path(path: Path) -> None:
    """Under a name that is not a page's, only an earlier page may be replaced."""
    if path.suffix.lower() in (".html", ".htm") and not path.is_dir():
        return
    known_type = mimetypes.guess_type(path.name)[0] is not None or path.suffix.lower() == ".jsonl"
    other = known_type or path.is_dir()
    if path.is_file() and not other:
        with path.open("rb") as file:
            other = not file.read(64).lstrip().startswith(b"<!doctype html>")
    if other:
        raise InputError(f"a report must name a page, such as report.html, not {path}")


def _mteb_path(runs: Sequence[Run], mteb: str | Path | None) -> Path | None:
    if mteb is not None and any(run.protocol != "lmeb" for run in runs):
        raise InputError("MTEB scores go only with LMEB runs")
    return None if mteb is None else user_path(mteb)


def _by_protocol(runs: Sequence[Run]) -> dict[str, list[Run]]:
    if other := next((run for run in runs if run.protocol not in _PROTOCOLS), None):
        raise InputError(f"{other.path} holds {other.protocol}, which needs a report of its own")
    return grouped(runs, lambda run: run.protocol)


def _page(groups: dict[str, list[Run]]) -> str:
    blocks: list[Block] = []
    runs, labels = [], []
    for name, group in groups.items():
        if len(groups) > 1:
            blocks.append(Heading(name.upper(), major=True))
        blocks += _PROTOCOLS[name].page_blocks(group)
        runs += group
        labels += [f"{name.upper()}: {label}" for label in run_labels(group)]
    title = " and ".join(map(str.upper, groups))
    return render_page(title, blocks + settings_blocks(runs, labels), subtitle(runs))
