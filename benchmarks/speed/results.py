"""The suite's file, table and plot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.speed.timing import Timing
from jaxmem.errors import InputError
from jaxmem.files import read_json
from jaxmem.report import plots
from jaxmem.report.tables import MISSING, Table, byte_size

Json = Mapping[str, Any]

FORMAT_VERSION = 1
HEADER = ("Work", "By", "ms", "Rate", "Time over first", "Target", "Compile, s", "Peak", "Ceiling")


def read(path: Path) -> dict[str, Any]:
    found = read_json(path)
    if not isinstance(found, dict) or found.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path} does not hold speed results of format version {FORMAT_VERSION}")
    try:
        str(table(found))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r}); use another folder") from error
    return found


def table(results: Json) -> Table:
    rows = []
    for work in _works(results):
        for index, rival in enumerate(work["rivals"]):
            rate = f"{work['count'] / rival['seconds']:,.0f} {work['unit']}/s"
            rows.append(
                [
                    "" if index else work["name"],
                    rival["name"],
                    str(Timing(tuple(rival["runs"]))),
                    rate if work["count"] else MISSING,
                    f"{_ratio(work, rival):.2f}x" if index else "",
                    _verdict(work, rival),
                    f"{rival['compile_seconds']:.1f}",
                    byte_size(rival["peak_bytes"]),
                    "" if index else _ceiling(work, results["ceilings"]),
                ]
            )
    return Table(HEADER, rows, text_columns=2)


def plot(results: Json) -> bytes:
    pairs = [(work, rival) for work in _works(results) for rival in work["rivals"][1:]]
    with plots.new_figure(10, 1 + 0.25 * len(pairs)) as figure:
        axes = figure.subplots()
        for height, (work, rival) in enumerate(pairs):
            missed = _ratio(work, rival) < (rival["target"] or 0)
            axes.barh(height, _ratio(work, rival) - 1, left=1, color=plots.colour(int(missed)))
            if rival["target"]:
                axes.plot(rival["target"], height, "k|", markersize=12)
        axes.set_yticks(range(len(pairs)), [f"{w['name']}: {r['name']}" for w, r in pairs])
        axes.set(xscale="log", xlabel="Its time over ours; ticks are targets")
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.xaxis.set_minor_formatter("")
        axes.set_xticks([1, 2, 3, 5, 10])
        axes.invert_yaxis()
        return plots.encode(figure, "png")


def _works(results: Json) -> list[Json]:
    return [work for section in results["sections"].values() for work in section]


def _ratio(work: Json, rival: Json) -> float:
    return rival["seconds"] / work["rivals"][0]["seconds"]


def _verdict(work: Json, rival: Json) -> str:
    if limit := work["most_seconds"]:
        return f"{limit:g} s, {'met' if rival['seconds'] <= limit else 'missed'}"
    if least := rival["target"]:
        return f"{least:.3g}x, {'met' if _ratio(work, rival) >= least else 'missed'}"
    return ""


def _ceiling(work: Json, ceilings: Json) -> str:
    """The share of whichever ceiling is nearer."""
    share, name = max(
        (work["flops"] / ceilings["flops_per_second"], "matmul"),
        (work["bytes_read"] / ceilings["bytes_per_second"], "bandwidth"),
    )
    return f"{share / work['rivals'][0]['seconds']:.0%} of {name}" if share else MISSING
