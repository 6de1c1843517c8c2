"""SRRM's tables and plot, and its part of a page."""

import collections
from collections.abc import Sequence

from jaxmem.evaluate.runs import Json, Run
from jaxmem.report import plots
from jaxmem.report.failures import failures
from jaxmem.report.labels import count, data_warning, episodic_notes, model_name, run_labels
from jaxmem.report.page import Block, Figures, Folded, Heading, Plot, Verbatim
from jaxmem.report.tables import Table, decimal, percent

# Retrieval, reconstruction and MPR, from the abstract of arXiv 2611.05386.
_PUBLISHED = {"Qwen2.5-1.5B": (0.867, 0.457, 0.53), "Qwen2.5-3B": (0.722, 0.185, 0.26)}
_PUBLISHED_NOTE = (
    "The published rows (arXiv 2611.05386) come from other facts, prompts and scoring, "
    "so they are a guide and not a target."
)
_SCORES = ("Retrieval", "Reconstruction", "MPR")
_RATES = ("omission", "confusion", "repetition", "invention")
_MAX_RECITALS = 40


def text_blocks(runs: Sequence[Run]) -> list[str | Table]:
    """What the command prints."""
    blocks: list[str | Table] = [_summary(runs), _PUBLISHED_NOTE, *data_warning(runs)]
    blocks += episodic_notes(runs)
    for label, run in zip(run_labels(runs), runs, strict=True):
        blocks += [f"{label}, by load:", _by_load(run.results), _errors(run.results)]
    return blocks


def page_blocks(runs: Sequence[Run]) -> list[Block]:
    labels, results = run_labels(runs), [run.results for run in runs]
    blocks: list[Block] = []
    if len(runs) == 1:
        blocks.append(Figures(list(zip(_SCORES, _scores(results[0]), strict=True))))
    blocks += [
        _summary(runs),
        _PUBLISHED_NOTE,
        *data_warning(runs),
        *episodic_notes(runs),
        Heading("Retrieval against reconstruction"),
        "Retrieval is the share of questions answered. Reconstruction is the share of facts "
        "restated when asked for all of them, and MPR is the second over the first. Bands and "
        "brackets are 95% intervals.",
        Plot(_plot(results, labels), "Retrieval and reconstruction against the number of facts"),
    ]
    for label, run in zip(labels, runs, strict=True):
        blocks += [Heading(f"By load: {label}"), _by_load(run.results), _errors(run.results)]
    blocks.append(Heading("Failed items"))
    for label, run in zip(labels, runs, strict=True):
        blocks += [_failed_questions(run, label), _failed_recitals(run, label)]
    return blocks


def _scores(row: Json) -> list[str]:
    shares = [percent(row[key], row[f"{key}_interval"]) for key in ("retrieval", "reconstruction")]
    return [*shares, decimal(row["mpr"], row["mpr_interval"])]


def _summary(runs: Sequence[Run]) -> Table:
    rows = []
    for label, run in zip(run_labels(runs), runs, strict=True):
        model = model_name(run)
        rows.append([label if model in label else f"{label}, {model}", *_scores(run.results)])
    for name, (retrieval, reconstruction, mpr) in _PUBLISHED.items():
        rows.append(
            [f"published: {name}", percent(retrieval), percent(reconstruction), decimal(mpr)]
        )
    return Table(["Reader", *_SCORES], rows)


def _rows(run: Json) -> list[tuple[str, Json]]:
    return [*((str(row["facts"]), row) for row in run["loads"]), ("all", run)]


def _by_load(run: Json) -> Table:
    header = ["Facts", *_SCORES, "Questions", "Lists", "Out of range"]
    counts = ("questions", "reconstructions", "out_of_range")
    rows = [[name, *_scores(row), *(count(row[key]) for key in counts)] for name, row in _rows(run)]
    shown = len(header) - (not run["out_of_range"])
    return Table(header[:shown], [row[:shown] for row in rows], text_columns=0)


def _errors(run: Json) -> Table:
    header = ["Facts", *map(str.capitalize, _RATES), "Cut off", "Tokens", "Seconds"]
    rows = [
        [
            name,
            *(percent(row[f"{rate}_rate"]) for rate in _RATES),
            f"{row['truncated']} of {row['reconstructions']}",
            count(row["tokens"]),
            f"{row['seconds']:,.0f}",
        ]
        for name, row in _rows(run)
    ]
    return Table(header, rows, text_columns=0)


def _plot(results: Sequence[Json], labels: Sequence[str]) -> bytes:
    loads = sorted({row["facts"] for run in results for row in run["loads"]})
    with plots.new_figure(10, 4) as figure:
        grid = figure.subplots(1, 2, sharey=True)
        for axes, score in zip(grid, ("retrieval", "reconstruction"), strict=True):
            for series, run in enumerate(results):
                keys = ("facts", score, f"{score}_interval")
                facts, values, intervals = ([row[key] for row in run["loads"]] for key in keys)
                plots.draw_curve(axes, facts, values, intervals, series)
            axes.set(title=score.capitalize(), xlabel="Facts given", xticks=loads)
            plots.share_axis(axes)
        plots.add_legend(figure, labels)
        return plots.encode(figure)


def _asked(run: Run, task: str) -> list[Json]:
    return [item for item in run.items() if item["task"] == task and not item["out_of_range"]]


def _failed_questions(run: Run, label: str) -> Folded:
    rows = collections.defaultdict(list)
    for item in _asked(run, "retrieval"):
        if not item["correct"]:
            cells = [item["question"], item["answer"], item["output"], str(item["load"])]
            rows[item["load"]].append(cells)
    header = ["Question", "Expected", "Reply", "Facts"]
    return failures(f"{label}, questions", header, list(rows.values()))


def _failed_recitals(run: Run, label: str) -> Folded:
    items = [i for i in _asked(run, "reconstruction") if set(i["outcomes"]) != {"restated"}]
    blocks: list[Block] = []
    for item in items[:_MAX_RECITALS]:
        pairs = zip(item["outcomes"], item["given"], strict=True)
        lost = [[outcome, given] for outcome, given in pairs if outcome != "restated"]
        summary = f"{item['load']} facts, trial {item['trial']}: {len(lost)} lost"
        summary += f", cut off at {item['allowance']} tokens" * item["truncated"]
        blocks.append(
            Folded(summary, [Table(["Failure", "Fact"], lost, 2), Verbatim(item["output"])])
        )
    if len(items) > _MAX_RECITALS:
        blocks.append(f"These are {_MAX_RECITALS} of {len(items)}; items.jsonl has them all.")
    return Folded(f"{label}, reconstructions: {len(items)} incomplete", blocks)
