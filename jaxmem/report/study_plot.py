"""The plots of studies: accuracy by age, and GMR's paired differences."""

from typing import TYPE_CHECKING

from jaxmem.evaluate.runs import Json
from jaxmem.report import plots
from jaxmem.report.tables import byte_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def of_gmr(results: Json) -> list[Json]:
    return [row for row in results["differences"] if row["arm"] == "gmr"]


def study_plot(results: Json, file_format: str) -> bytes:
    """A panel for each size, with the curves over the weights below it if there are any."""
    design, rows = results["settings"]["study"], 1 + ("curves" in results)
    names = [*design["arms"], *["uniform_equal_flops"] * (rows > 1 and design["controls"])]
    sizes = design["sizes"]
    with plots.new_figure(4.2 * len(sizes) + 4.6, 0.6 + 3.4 * rows) as figure:
        grid = figure.add_gridspec(rows, len(sizes) + 1)
        for column, size in enumerate(sizes):
            _draw_ages(figure.add_subplot(grid[0, column]), results, size["state_bytes"], names)
            if rows > 1:
                _draw_curves(figure.add_subplot(grid[1, column]), results, size, names)
        _draw_differences(figure.add_subplot(grid[:, -1]), results)
        plots.add_legend(figure, names)
        return plots.encode(figure, file_format)


def _draw_curves(axes: "Axes", results: Json, size: Json, names: list[str]) -> None:
    curves = [x for x in results["curves"] if x["state_bytes"] == size["state_bytes"]]
    for series, name in enumerate(names):
        points = sorted((x for x in curves if x["arm"] == name), key=lambda x: x["retention"])
        initial, main = ([100 * x[key] for x in points] for key in ("initial_accuracy", "main"))
        plots.draw_curve(axes, initial, main, [None] * len(points), series)
    axes.axvline(100 * size["initial_accuracy"], c="0.4", linewidth=1)
    axes.set(title="A point for each weight", xlabel="Initial accuracy (%)", ylabel="Main (%)")


def _draw_ages(axes: "Axes", results: Json, state_bytes: int, names: list[str]) -> None:
    ages = results["settings"]["study"]["ages"]
    for arm in results["arms"]:
        if arm["state_bytes"] == state_bytes and arm["arm"] in names:
            accuracy, series = [row["accuracy"] for row in arm["ages"]], names.index(arm["arm"])
            plots.draw_curve(axes, range(len(ages)), accuracy, [None] * len(ages), series)
    axes.set_xticks(range(len(ages)), list(map(str, ages)))
    axes.set(title=f"Accuracy from {byte_size(state_bytes)}", xlabel="Age")
    plots.share_axis(axes)


def _draw_differences(axes: "Axes", results: Json) -> None:
    rows, has_sizes = of_gmr(results), len(results["settings"]["study"]["sizes"]) > 1
    for height, row in enumerate(rows):
        axes.plot([100 * x for x in row["by_seed"]], [height] * len(row["by_seed"]), ".", c="0.6")
        axes.plot([100 * x for x in row["interval"] or (0, 0)], [height] * 2, c="0.1")
        axes.plot(100 * row["mean"], height, "o", c="0.1")
    labels = [row["against"] + f", {byte_size(row['state_bytes'])}" * has_sizes for row in rows]
    axes.set_yticks(range(len(rows)), labels)
    axes.axvline(0, c="0.4", linewidth=1)
    # The close contests matter most, and a linear scale would give them the least room.
    axes.set_xscale("symlog", linthresh=10, linscale=1.5)
    axes.set_xticks(ticks := [-100, -10, -5, 0, 5, 10, 30, 100], list(map(str, ticks)))
    axes.autoscale(axis="x")
    axes.set(title="GMR minus each arm", xlabel="Points (log past 10); seeds, 95% interval")
    axes.invert_yaxis()
