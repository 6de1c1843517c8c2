"""LMEB's scores across models: against their MTEB scores, and against their size."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxmem.data.formats.tables import read_table
from jaxmem.errors import InputError
from jaxmem.evaluate.runs import Run
from jaxmem.evaluate.statistics import grouped
from jaxmem.report import plots
from jaxmem.report.labels import last_part
from jaxmem.report.page import Block, Heading, Plot
from jaxmem.report.tables import Table, decimal, plain

_OVERALL = "Overall"
_FEWEST_MODELS = 3


def model_name(run: Run) -> str:
    """The retriever's name, less the owner or the folders in front of a model's."""
    parts = run.results["settings"]["retriever"]["name"].split(" + ")
    return " + ".join(map(last_part, parts))


def mteb_blocks(runs: Sequence[Run], path: Path) -> list[Block]:
    """Correlations with the MTEB scores of a user's table."""
    table = read_mteb(path)
    mteb = {run.path: score for run in runs if (score := _look_up(table, run)) is not None}
    if not (matched := [run for run in runs if run.path in mteb]):
        names = ", ".join(dict.fromkeys(map(model_name, runs)))
        raise InputError(f"{path} has a score for none of these models: {names}")
    if len({tuple(sorted(run.results["coverage"]["tasks"])) for run in matched}) > 1:
        raise InputError("to correlate them with MTEB, the runs must cover the same tasks")
    rows = []
    for setting, group in _by_setting(matched).items():
        [(name, uses)] = collections.Counter(map(_retriever_name, group)).most_common(1)
        if uses > 1:
            raise InputError(f"{uses} runs of {name} would weigh on one correlation; keep one")
        for scope in _scores(group[0]):
            pair = correlations([mteb[r.path] for r in group], [_scores(r)[scope] for r in group])
            rows.append([scope, setting, str(len(group)), *map(decimal, pair)])
    blocks: list[Block] = [
        Heading("Against MTEB"),
        f"The correlation across models of nDCG@10 on the tasks covered with the scores in "
        f"{path.name}. It needs {_FEWEST_MODELS} models, and with few it is mostly chance.",
        Table(["Memory", "Setting", "Models", "Pearson", "Spearman"], rows, 2),
        Plot(_scatter(matched, mteb, "MTEB score", "linear"), "LMEB's score against MTEB's"),
    ]
    if others := dict.fromkeys(model_name(run) for run in runs if run.path not in mteb):
        blocks.append(f"Left out, as {path.name} has no score for them: {', '.join(others)}.")
    return blocks


def size_blocks(runs: Sequence[Run]) -> list[Block]:
    sizes = {run.path: run.results["settings"]["retriever"].get("parameters") for run in runs}
    if len(sized := [run for run in runs if sizes[run.path]]) < 2:
        return []
    millions = {run.path: sizes[run.path] / 1e6 for run in sized}
    plot = _scatter(sized, millions, "Parameters, millions", "log")
    return [Heading("Against model size"), Plot(plot, "LMEB's score against model size")]


def correlations(x: Sequence[float], y: Sequence[float]) -> tuple[float | None, float | None]:
    """Pearson's and Spearman's, or None where there are too few points or a side is constant."""
    from scipy import stats

    if len(x) < _FEWEST_MODELS or min(len(set(x)), len(set(y))) == 1:
        return None, None
    return float(stats.pearsonr(x, y).statistic), float(stats.spearmanr(x, y).statistic)


def read_mteb(path: Path) -> dict[str, float]:
    """The scores of a table with the columns `model` and `mteb`, by lower-case name."""
    scores: dict[str, float] = {}
    for row in read_table(path, ("model", "mteb")):
        name, text = row.text("model").lower(), row.text("mteb")
        if not (name and text):
            continue  # Leaderboards leave gaps.
        if not re.fullmatch(r"\d*[.,]?\d+([eE][+-]?\d\d?)?", text):
            raise row.error(f"expected a score such as 41.9, not {text!r}")
        if name in scores:
            raise row.error(f"the model {name!r} is there twice")
        scores[name] = float(text.replace(",", "."))
    return scores


def _look_up(table: Mapping[str, float], run: Run) -> float | None:
    """By the whole name, or else by its last part if only one model ends so."""
    if (name := _retriever_name(run).lower()) in table:
        return table[name]
    found = [score for key, score in table.items() if last_part(key) == model_name(run).lower()]
    return found[0] if len(found) == 1 else None


def _retriever_name(run: Run) -> str:
    return run.results["settings"]["retriever"]["name"]


def _scores(run: Run) -> dict[str, float]:
    types = {row["name"].capitalize(): row["ndcg_at_10"] for row in run.results["memory_types"]}
    return {_OVERALL: run.results["ndcg_at_10"], **types}


def _by_setting(runs: Sequence[Run]) -> dict[str, list[Run]]:
    names = {True: "with instructions", False: "without instructions"}
    return grouped(runs, lambda run: names[bool(run.results["settings"]["instructions"])])


def _scatter(runs: Sequence[Run], x: Mapping[Path, float], label: str, scale: str) -> bytes:
    from matplotlib.ticker import LogFormatter

    with plots.new_figure(10, 4.2) as figure:
        axes, groups = figure.subplots(), _by_setting(runs)
        for series, group in enumerate(groups.values()):
            points = [(x[run.path], 100 * _scores(run)[_OVERALL]) for run in group]
            for run, point in zip(group, points, strict=True):
                plots.draw_curve(axes, [point[0]], [point[1]], [None], series)
                name = plain(model_name(run))
                axes.annotate(name, point, (0, 6), textcoords="offset points", ha="center", size=9)
        axes.set(xscale=scale, xlabel=label, ylabel="nDCG@10 on the tasks covered")
        if scale == "log":  # Matplotlib's own labels there are formulas.
            axes.xaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
        axes.margins(0.15)
        plots.add_legend(figure, list(groups))
        return plots.encode(figure)
