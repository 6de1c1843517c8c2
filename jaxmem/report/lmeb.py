"""LMEB's tables and plots, and its page."""

import collections
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxmem.evaluate.runs import Json, Run
from jaxmem.report import plots
from jaxmem.report.lmeb_models import model_name, mteb_blocks, size_blocks
from jaxmem.report.page import Block, Figures, Folded, Heading, Plot, render_page, settings_blocks
from jaxmem.report.tables import MISSING, Table, count, decimal
from jaxmem.retrieval.collection import ODDITIES

_SCORES = {"ndcg_at_10": "nDCG@10", "capped_recall_at_10": "Capped recall@10"}
_UNITS = "Scores are times 100, and brackets are 95% intervals over queries."
_AGE = "Age: documents since the latest evidence"
_CONVERTED = {
    "LoCoMo": "LoCoMo was rebuilt from its original file, by a recipe inferred from LMEB's.",
    "LongMemEval": "LongMemEval was rebuilt from its original file. LMEB's is the size of the M "
    "file, so scores on S or the oracle do not compare with published ones.",
}
_EPISODIC = (
    "Episodic recall keeps token ids, and matches by words as well as by keys. Its state was as "
    "large as the candidates needed, and a document scored as its best sentence."
)


def text_blocks(runs: Sequence[Run], mteb_path: Path | None = None) -> list[str | Table]:
    """What the command prints."""
    labels = _labels(runs)
    blocks: list[str | Table] = [_table(runs, labels, "Tasks", _means), _UNITS, *_notes(runs)]
    if len(names := _dataset_names(runs)) == 1:
        blocks.append(_table(runs, labels, "Subset", _subsets(names[0])))
    for name in _dataset_names(runs, having="ages"):
        blocks += [f"{name}. {_AGE}.", _table(runs, labels, "Age", _ages(name))]
    if mteb_path:
        blocks += [
            block for block in mteb_blocks(runs, mteb_path) if isinstance(block, str | Table)
        ]
    if (oddities := _oddities(runs)).rows:
        blocks.append(oddities)
    return blocks


def render(runs: Sequence[Run], mteb_path: Path | None = None) -> str:
    """One page for the runs, set against the MTEB scores of `mteb_path` if it is given."""
    labels = _labels(runs)
    blocks: list[Block] = []
    if len(runs) == 1:
        pairs = [(title, _points(runs[0].results, key)) for key, title in _SCORES.items()]
        coverage = runs[0].results["coverage"]
        blocks.append(Figures([*pairs, ("Tasks scored", count(len(coverage["tasks"])))]))
    blocks += [*_notes(runs), _table(runs, labels, "Tasks", _means), _UNITS, Heading("By subset")]
    for name in (names := _dataset_names(runs)):
        table = _table(runs, labels, "Subset", _subsets(name))
        blocks.append(table if len(names) == 1 else Folded(name, [table]))
    for name in _dataset_names(runs, having="ages"):
        blocks += [
            Heading(f"By the age of the evidence: {name}"),
            "Each point is the mean over the queries of all subsets whose evidence is that old. "
            "They are different queries at each age, so compare retrievers at one age.",
            Plot(
                _age_plot(runs, labels, name), f"Scores on {name} against the age of the evidence"
            ),
            Folded("The same as a table", [_table(runs, labels, "Age", _ages(name))]),
        ]
    blocks += [*(mteb_blocks(runs, mteb_path) if mteb_path else ()), *size_blocks(runs)]
    if (oddities := _oddities(runs)).rows:
        blocks += [Heading("Found in the data"), oddities]
    subtitle = labels[0] if len(runs) == 1 else ""
    return render_page("LMEB", blocks + settings_blocks(runs, labels), subtitle)


def _labels(runs: Sequence[Run]) -> list[str]:
    names = [
        model_name(run) + (", with instructions" if run.results["settings"]["instructions"] else "")
        for run in runs
    ]
    uses = collections.Counter(names)
    pairs = zip(names, runs, strict=True)
    return [f"{name}, {run.path}" if uses[name] > 1 else name for name, run in pairs]


def _notes(runs: Sequence[Run]) -> list[str]:
    """What each run covers, so that a part is not taken for the whole."""
    notes = []
    for results in (run.results for run in runs):
        if not results["complete"]:
            coverage = results["coverage"]
            parts = [f"{d['name']} ({len(d['subsets'])})" for d in results["datasets"]]
            notes.append(
                f"Partial run, not LMEB's mean. Tasks covered: {', '.join(parts)}. "
                f"LMEB's own files supplied {coverage['lmeb_tasks']} of its {coverage['of']} tasks."
            )
        notes += [_CONVERTED[d["name"]] for d in results["datasets"] if d["origin"] == "converted"]
        retriever = results["settings"]["retriever"]
        if any(part.get("holds") for part in (retriever, *retriever.get("parts", {}).values())):
            notes.append(_EPISODIC)
    if len({run.results["settings"]["data_sha256"] for run in runs}) > 1:
        notes.append("These runs did not all read the same data, so their means do not compare.")
    return list(dict.fromkeys(notes))


def _dataset_names(runs: Sequence[Run], having: str = "subsets") -> list[str]:
    return list({d["name"]: None for run in runs for d in run.results["datasets"] if d[having]})


def _means(results: Json) -> dict[str, Json]:
    if len(results["datasets"]) == 1:
        return {results["datasets"][0]["name"]: results}
    rows = {"Mean of the data sets covered": results}
    if results["complete"]:
        rows = {
            "Mean (Dataset)": results["lmeb_mean_dataset"],
            "Mean (Type)": results["lmeb_mean_type"],
        }
    rows |= {f"{row['name'].capitalize()} memory": row for row in results["memory_types"]}
    return rows | {row["name"]: row for row in results["datasets"]}


def _part(results: Json, dataset: str, key: str) -> list[Json]:
    return [row for found in results["datasets"] if found["name"] == dataset for row in found[key]]


def _subsets(dataset: str) -> Callable[[Json], dict[str, Json]]:
    return lambda results: {row["name"]: row for row in _part(results, dataset, "subsets")}


def _ages(dataset: str) -> Callable[[Json], dict[str, Json]]:
    return lambda results: {_band(row): row for row in _part(results, dataset, "ages")}


def _band(row: Json) -> str:
    low, high = row["min_age"], row["max_age"]
    return str(low) if low == high else f"{low}-{high}"


def _table(
    runs: Sequence[Run], labels: Sequence[str], title: str, pick: Callable[[Json], dict[str, Json]]
) -> Table:
    """The rows that `pick` finds in each run's results, with the runs together under each name."""
    found = [pick(run.results) for run in runs]
    heads = [title] if len(runs) == 1 else [title, "Retriever"]
    rows = [
        [
            *[name, label][: len(heads)],
            count(scores[name]["n"]),
            *(_points(scores[name], key) for key in _SCORES),
        ]
        for name in dict.fromkeys(name for scores in found for name in scores)
        for label, scores in zip(labels, found, strict=True)
        if name in scores
    ]
    return Table([*heads, "Queries", *_SCORES.values()], rows, len(heads))


def _points(row: Json, key: str) -> str:
    if row[key] is None:
        return MISSING
    return decimal(100 * row[key], [100 * end for end in row[f"{key}_interval"] or ()])


def _oddities(runs: Sequence[Run]) -> Table:
    rows = dict.fromkeys(
        (dataset["name"], ODDITIES.get(name, name), count(number))
        for run in runs
        for dataset in run.results["datasets"]
        for name, number in dataset["oddities"].items()
    )
    return Table(["Data set", "Found, and how it is treated", "Count"], list(rows), 2)


def _age_plot(runs: Sequence[Run], labels: Sequence[str], dataset: str) -> bytes:
    curves = [_part(run.results, dataset, "ages") for run in runs]
    ticks = {row["max_age"].bit_length(): str(row["min_age"]) for rows in curves for row in rows}
    with plots.new_figure(10, 4.2) as figure:
        for axes, key in zip(figure.subplots(1, 2, sharey=True), _SCORES, strict=True):
            for series, rows in enumerate(curves):
                bands = [row["max_age"].bit_length() for row in rows]
                intervals = [row[f"{key}_interval"] for row in rows]
                plots.draw_curve(axes, bands, [row[key] for row in rows], intervals, series)
            plots.share_axis(axes)
            axes.set_xticks(list(ticks), list(ticks.values()))
            axes.set(title=_SCORES[key], xlabel=_AGE)
        plots.add_legend(figure, labels)
        return plots.encode(figure)
