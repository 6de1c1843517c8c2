"""Matplotlib figures in one style, without pyplot's global state."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from jaxmem.report.tables import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = "osD^vP"
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.05,
    "font.size": 10,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser draws the text, so any script shows.
    "svg.hashsalt": "jaxmem",
    "text.parse_math": False,  # A dollar sign in a user's label is only a dollar sign.
    "xtick.color": "#4b5560",
    "ytick.color": "#4b5560",
}


@contextlib.contextmanager
def new_figure(width: float, height: float) -> Iterator["Figure"]:
    """A figure, sized in inches. Draw and `encode` it inside the block, where the style holds."""
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure(figsize=(width, height))


def encode(figure: "Figure", file_format: str = "svg") -> bytes:
    """The figure as the bytes of an `svg` or `png` file."""
    buffer = io.BytesIO()
    metadata = {"Date": None} if file_format == "svg" else None
    figure.savefig(buffer, format=file_format, dpi=160, metadata=metadata)
    return buffer.getvalue()


def colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


def draw_curve(
    axes: "Axes",
    x: Sequence[float],
    y: Sequence[float | None],
    intervals: Sequence[Sequence[float] | None],
    series: int,
) -> None:
    """A line in its band. Undefined points leave a gap."""
    gap = float("nan")
    low, high = ([span[end] if span else gap for span in intervals] for end in (0, 1))
    axes.fill_between(x, low, high, color=colour(series), alpha=0.12, linewidth=0)
    axes.plot(x, [gap if value is None else value for value in y], **_line(series))


def draw_point(
    axes: "Axes",
    x: float,
    y: float | None,
    interval: Sequence[float] | None,
    series: int,
    **style: Any,
) -> None:
    """A marker on the bar of its interval, or nothing if it is undefined."""
    if interval:
        axes.vlines(x, interval[0], interval[1], colour(series), alpha=0.45)
    if y is not None:
        style = _line(series) | {"markersize": 7} | style
        axes.plot(x, y, **style)


def share_axis(axes: "Axes") -> None:
    """Makes the vertical axis run from 0% to 100%."""
    ticks = [0, 0.25, 0.5, 0.75, 1]
    axes.set_yticks(ticks, [f"{tick:.0%}" for tick in ticks])
    axes.set_ylim(-0.03, 1.03)


def add_legend(figure: "Figure", labels: Sequence[str]) -> None:
    """Names series 0, 1, ... below the plots."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], **_line(series)) for series in range(len(labels))]
    columns = max(1, min(len(labels), 112 // (max(map(len, labels)) + 8)))
    figure.legend(handles, list(map(plain, labels)), loc="outside lower center", ncols=columns)


def _line(series: int) -> dict[str, Any]:
    marker = _MARKERS[series % len(_MARKERS)]
    return {"color": colour(series), "marker": marker, "markersize": 4.5, "linewidth": 1.8}
