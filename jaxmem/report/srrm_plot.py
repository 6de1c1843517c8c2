"""The plot to choose a model from: SRRM's scores by load, its errors, and what the scores cost."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxmem.evaluate.runs import Json
from jaxmem.report import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RATES = ("omission", "confusion", "repetition", "invention")


def plot(results: Sequence[Json], labels: Sequence[str]) -> bytes:
    with plots.new_figure(10, 7) as figure:
        (retrieval, reconstruction), (errors, cost) = figure.subplots(2, 2)
        _by_load(retrieval, results, "retrieval")
        _by_load(reconstruction, results, "reconstruction")
        _errors(errors, results)
        _by_time(cost, results)
        for axes in figure.axes:
            plots.share_axis(axes)
        plots.add_legend(figure, labels)
        return plots.encode(figure)


def _by_load(axes: "Axes", results: Sequence[Json], score: str) -> None:
    for series, run in enumerate(results):
        keys = ("facts", score, f"{score}_interval")
        facts, values, intervals = ([row[key] for row in run["loads"]] for key in keys)
        plots.draw_curve(axes, facts, values, intervals, series)
    loads = sorted({row["facts"] for run in results for row in run["loads"]})
    axes.set(title=score.capitalize(), xlabel="Facts given", xticks=loads)


def _errors(axes: "Axes", results: Sequence[Json]) -> None:
    for series, run in enumerate(results):
        shift = 0.6 * ((series + 0.5) / len(results) - 0.5)
        for place, rate in enumerate(RATES):
            interval = run.get(f"{rate}_rate_interval")
            plots.draw_point(axes, place + shift, run[f"{rate}_rate"], interval, series)
    axes.set_xticks(range(len(RATES)), list(map(str.capitalize, RATES)))
    axes.set(title="Errors in reconstruction", xlim=(-0.5, len(RATES) - 0.5))
    axes.xaxis.grid(False)


def _by_time(axes: "Axes", results: Sequence[Json]) -> None:
    times = [run["seconds"] / run["settings"]["trials"] for run in results]
    for series, (run, seconds) in enumerate(zip(results, times, strict=True)):
        for score, style in (("retrieval", {}), ("reconstruction", {"markerfacecolor": "white"})):
            plots.draw_point(axes, seconds, run[score], run[f"{score}_interval"], series, **style)
    axes.set(title="Retrieval (filled) and reconstruction (open)", xlabel="Seconds a trial")
    axes.set_xlim(0, 1.1 * max(times) or 1)
