"""The tables and plot of QA runs, and their part of a page."""

from collections.abc import Mapping, Sequence

from jaxmem.evaluate.runs import Json, Run
from jaxmem.evaluate.statistics import grouped
from jaxmem.report import plots
from jaxmem.report.labels import data_notes, episodic_notes, run_labels
from jaxmem.report.page import Block, Figures, Folded, Heading, Plot, failures
from jaxmem.report.tables import MISSING, Table, byte_size, count, percent, plain


def text_blocks(runs: Sequence[Run]) -> list[str | Table]:
    """What the command prints."""
    blocks: list[str | Table] = []
    for group in _by_dataset(runs):
        blocks += [_coverage(group[0].results), _summary(group), _breakdown(group), *_notes(group)]
    return blocks


def page_blocks(runs: Sequence[Run]) -> list[Block]:
    blocks: list[Block] = []
    for group in _by_dataset(runs):
        first, labels = group[0].results, run_labels(group)
        blocks.append(Heading(_coverage(first)))
        if len(runs) == 1:
            size = byte_size(first["state_bytes"])
            blocks.append(Figures([(first["metric"], _cell(first)), ("State", size)]))
        blocks += [
            _summary(group),
            *_notes(group),
            Plot(_plot(group, labels), f"{first['metric']} by category"),
            _breakdown(group),
            "Brackets and whiskers are 95% intervals, which allow for questions sharing a history.",
            *(_failed(run, label) for run, label in zip(group, labels, strict=True)),
        ]
    return blocks


def _by_dataset(runs: Sequence[Run]) -> list[list[Run]]:
    return list(grouped(runs, lambda run: run.results["settings"]["data"]["dataset"]).values())


def _coverage(run: Json) -> str:
    data, asked = run["settings"]["data"], run["n"] + run["out_of_range"]
    name = ", ".join(filter(None, (data["dataset"], data.get("split"))))
    if (sample := data.get("sample")) and asked < sample["of"]:
        drawn = f"spread evenly over the categories with seed {sample['seed']}"
        return f"{name}: {asked:,} of {sample['of']:,} questions, {drawn}"
    return f"{name}: {asked:,} questions"


def _summary(runs: Sequence[Run]) -> Table:
    results = [run.results for run in runs]
    columns = {
        "Reader": run_labels(runs),
        "State": [byte_size(run["state_bytes"]) for run in results],
        "n": [count(run["n"]) for run in results],
        results[0]["metric"]: [_cell(run) for run in results],
        **{
            name: [percent(run["other_scores"][name]) for run in results]
            for name in results[0]["other_scores"]
        },
        "Answerable only": [_cell(run["answerable"]) for run in results],
        "Abstained": [percent(run["abstention_rate"]) for run in results],
        "Seconds": [f"{run['seconds']:,.0f}" for run in results],
    }
    return Table.of_columns(columns)


def _breakdown(runs: Sequence[Run]) -> Table:
    groups = [_groups(run.results) for run in runs]
    rows = []
    for name in dict.fromkeys(name for group in groups for name in group):
        figures = [group.get(name) for group in groups]
        sizes = dict.fromkeys(count(row["n"] + row["out_of_range"]) for row in figures if row)
        rows.append([name, " or ".join(sizes), *map(_cell, figures)])
    return Table(["Category", "Questions", *run_labels(runs)], rows)


def _groups(run: Json) -> dict[str, Json]:
    groups = {}
    for name, category in run["categories"].items():
        groups[name] = category
        if "seen_in_training" in (tags := category["tags"]):
            groups |= {f"{name}, {t}": tags[t] for t in ("unseen", "seen_in_training") if t in tags}
    total = run["n"] + run["out_of_range"]
    partial = {t: row for t, row in run["tags"].items() if row["n"] + row["out_of_range"] < total}
    return groups | {f"tag: {tag}": row for tag, row in partial.items()}


def _cell(row: Mapping | None) -> str:
    if row is None:
        return MISSING
    return percent(row["score"], row["score_interval"]) if row["n"] else "out of range"


def _notes(runs: Sequence[Run]) -> list[str]:
    notes = [runs[0].results["metric_remark"], *data_notes(runs)]
    notes += episodic_notes(runs)
    for label, run in zip(run_labels(runs), runs, strict=True):
        if beyond := run.results["out_of_range"]:
            notes.append(f"{label}: {beyond:,} questions were past the model's window, unscored.")
    return notes


def _plot(runs: Sequence[Run], labels: Sequence[str]) -> bytes:
    names = list(dict.fromkeys(name for run in runs for name in run.results["categories"]))
    thickness = 0.8 / len(runs)
    with plots.new_figure(10, 1.2 + len(names) * (0.15 + 0.15 * len(runs))) as figure:
        axes = figure.subplots()
        for series, run in enumerate(runs):
            for name, row in run.results["categories"].items():
                height = names.index(name) - 0.4 + (series + 0.5) * thickness
                axes.barh(height, row["score"] or 0, thickness, color=plots.colour(series))
                if interval := row["score_interval"]:
                    axes.hlines(height, *interval, color="#1c2329", linewidth=1)
        axes.set_yticks(range(len(names)), list(map(plain, names)))
        axes.set(xlim=(0, 1), xlabel=runs[0].results["metric"], ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_formatter("{x:.0%}")
        axes.grid(visible=False, axis="y")
        plots.add_legend(figure, labels)
        return plots.encode(figure)


def _failed(run: Run, label: str) -> Folded:
    rows = []
    for item in run.items():
        if not item["correct"] and not item["out_of_range"]:
            output = item["output"] + (" [cut off]" if item["truncated"] else "")
            score = percent(item["scores"][run.results["metric"]])
            rows.append(
                [item["category"], item["question"], "\n".join(item["answers"]), output, score]
            )
    header = ["Category", "Question", "Expected", "Reply", "Score"]
    return failures(label, header, rows)
