"""STRATA's curves: a score against age, on a log axis, in its 95% band."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxmem.evaluate.runs import Json
from jaxmem.report import plots
from jaxmem.report.tables import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AGE_LABEL = "Age: updates since the fact was stated"
_MAX_PANELS = 12


def overall_plot(results: Sequence[Json], labels: Sequence[str], file_format: str = "svg") -> bytes:
    titles = {
        "retention": "Retention, of the facts right at age 0",
        "accuracy": "Accuracy, of all facts",
    }
    if any(row.get("log_likelihood") is not None for run in results for row in run["ages"]):
        titles["log_likelihood"] = "Log-likelihood of the answer, per token"
    with plots.new_figure(2 + 4 * len(titles), 4.2) as figure:
        for axes, score in zip(figure.subplots(1, len(titles)), titles, strict=True):
            _panel(axes, results, score, titles[score], _oldest(results))
            axes.set_xlabel(_AGE_LABEL)
        plots.add_legend(figure, labels)
        return plots.encode(figure, file_format)


def grouped_plot(
    results: Sequence[Json], labels: Sequence[str], grouping: str, score: str
) -> bytes:
    """A panel for each of the largest groups under `grouping`, which is `kinds` or `tags`."""
    sizes = {name: group["facts"] for run in results for name, group in run[grouping].items()}
    names = sorted(sorted(sizes, key=lambda name: -sizes[name])[:_MAX_PANELS])
    columns = len(names) if len(names) <= 4 else 3
    rows = math.ceil(len(names) / columns)
    with plots.new_figure(10, 0.7 + 2.3 * rows) as figure:
        grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
        for axes, name in zip(grid, names, strict=False):
            curves = [run[grouping].get(name) for run in results]
            _panel(axes, curves, score, plain(name)[:28], _oldest(results))
            axes.set_xlabel("Age")
        for axes in grid[::columns]:
            axes.set_ylabel(score.capitalize())
        for axes in grid[len(names) :]:
            axes.remove()
        if len(labels) > 1:
            plots.add_legend(figure, labels)
        return plots.encode(figure)


def _oldest(results: Sequence[Json]) -> int:
    """The highest age at which anything was asked."""
    rows = (row for run in results for group in run["kinds"].values() for row in group["ages"])
    return max((row["age"] for row in rows if row["n"] or row["out_of_range"]), default=0)


def _panel(
    axes: "Axes", curves: Sequence[Json | None], score: str, title: str, oldest: int
) -> None:
    for series, curve in enumerate(curves):
        rows = [row for row in curve["ages"] if row["age"] <= oldest] if curve else []
        columns = ([row.get(key) for row in rows] for key in ("age", score, f"{score}_interval"))
        ages, values, intervals = columns
        plots.draw_curve(axes, ages, values, intervals, series)
    # Linear from 0 to 1, so that age 0 sits one doubling to the left of age 1.
    axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    end, most = max(oldest, 1), 6 if len(axes.figure.axes) <= 2 else 4
    base = next((base for base in (2, 4) if end <= base ** (most - 1)), 10)
    powers = [base**power for power in range(int(math.log(end, base)) + 1)]
    ticks = [0, *(tick for tick in powers if tick * base**0.6 < end), end]
    axes.set_xticks(ticks, [str(tick) for tick in ticks], fontsize=9)
    axes.minorticks_off()
    axes.set(xlim=(-0.35, end * 1.3), title=title)
    if score != "log_likelihood":
        plots.share_axis(axes)
