"""STRATA's tables, and its part of a page."""

from collections.abc import Sequence

from jaxmem.evaluate.runs import Json, Run
from jaxmem.evaluate.strata.summary import fact_key
from jaxmem.report.labels import data_notes, episodic_notes, run_labels
from jaxmem.report.page import Block, Figures, Folded, Heading, Plot, failures
from jaxmem.report.retention_plots import grouped_plot, overall_plot
from jaxmem.report.tables import MISSING, Table, byte_size, count, decimal, percent

_OUT_OF_RANGE = "out of range"


def text_blocks(runs: Sequence[Run]) -> list[str | Table]:
    """What the command prints."""
    labels, results = run_labels(runs), [run.results for run in runs]
    blocks: list[str | Table] = [_summary(results, labels)]
    if len(runs) == 1:
        blocks += [_by_age(results[0]), _by_group(results[0])]
    else:
        blocks += _comparison(results, labels)
    blocks += episodic_notes(runs)
    return [*blocks, *data_notes(runs), *_cautions(results, labels)]


def page_blocks(runs: Sequence[Run]) -> list[Block]:
    labels, results = run_labels(runs), [run.results for run in runs]
    blocks: list[Block] = [
        _headlines(results[0]) if len(runs) == 1 else _summary(results, labels),
        *episodic_notes(runs),
        *data_notes(runs),
        *_cautions(results, labels),
        Heading("Recall by age"),
        "Accuracy counts every fact. Retention counts only those that were right at age 0, so it "
        "shows forgetting apart from failure to learn. Bands and brackets are 95% intervals.",
        Plot(overall_plot(results, labels), "Retention and accuracy against age"),
        *([_by_age(results[0])] if len(runs) == 1 else _comparison(results, labels)),
    ]
    for grouping, title in (("kinds", "By kind of fact"), ("tags", "By tag")):
        if any(run[grouping] for run in results):
            blocks.append(Heading(title))
            for score in ("retention", "accuracy"):
                blocks.append(
                    Plot(grouped_plot(results, labels, grouping, score), f"{title}: {score}")
                )
    blocks += [
        Heading("Tables"),
        "Stale is how often a changed fact got an earlier value. Mentioned is how often the right "
        "answer was anywhere in the reply, which a list of guesses would achieve too.",
    ]
    for label, run in zip(labels, results, strict=True):
        groups = [Folded(name, [_by_age(group)]) for name, group in _groups(run)]
        if len(runs) == 1:
            blocks += [_by_group(run), *groups]
        else:
            blocks.append(Folded(label, [_by_age(run), _by_group(run), *groups]))
    blocks += [Heading("Failed items"), "Each fact is listed once, at the first age it was wrong."]
    return blocks + [_failed(run, label) for run, label in zip(runs, labels, strict=True)]


def _headlines(run: Json) -> Figures:
    oldest = _oldest_row(run)
    return Figures(
        [
            (
                "Initial accuracy",
                percent(run["initial_accuracy"], run["initial_accuracy_interval"]),
            ),
            (f"Retention at age {oldest['age']}", _cell(oldest, "retention")),
            ("Half-life, in updates", _half_life(run)),
            ("State", byte_size(run["state_bytes"])),
        ]
    )


def _summary(results: Sequence[Json], labels: Sequence[str]) -> Table:
    header = ["Reader", "State", "Tokens held", "Facts", "Initial accuracy", "Half-life", "Seconds"]
    rows = [
        [
            label,
            byte_size(run["state_bytes"]),
            count(run["capacity_tokens"]),
            count(run["facts"]),
            percent(run["initial_accuracy"], run["initial_accuracy_interval"]),
            _half_life(run),
            f"{run['seconds']:,.0f}",
        ]
        for label, run in zip(labels, results, strict=True)
    ]
    return Table(header, rows)


def _by_age(curve: Json) -> Table:
    rows = [row for row in curve["ages"] if row["n"] or row["out_of_range"]]
    columns = {
        "Age": [str(row["age"]) for row in rows],
        "n": [count(row["n"]) for row in rows],
        "Accuracy": [_cell(row, "accuracy") for row in rows],
        "Retention": [_cell(row, "retention") for row in rows],
        "Stale": [percent(row["stale_rate"], row["stale_rate_interval"]) for row in rows],
        "Log-likelihood": [decimal(row.get("log_likelihood")) for row in rows],
        "Mentioned": [percent(row["mention_rate"]) for row in rows],
        "Occupancy": [percent(row["occupancy"]) for row in rows],
        "Out of range": [count(row["out_of_range"] or None) for row in rows],
    }
    return Table.of_columns(columns, text_columns=0)


def _by_group(run: Json) -> Table:
    oldest = max(_oldest_row(group)["age"] for _, group in _groups(run))
    rows = [
        [
            name,
            count(group["facts"]),
            percent(group["initial_accuracy"], group["initial_accuracy_interval"]),
            _cell(next(row for row in group["ages"] if row["age"] == oldest), "retention"),
            _half_life(group),
        ]
        for name, group in _groups(run)
    ]
    return Table(["Kind", "Facts", "Initial accuracy", f"Retention at {oldest}", "Half-life"], rows)


def _comparison(results: Sequence[Json], labels: Sequence[str]) -> list[str | Table]:
    return [
        block
        for score in ("accuracy", "retention")
        for block in (f"{score.capitalize()} by age:", _side_by_side(results, labels, score))
    ]


def _side_by_side(results: Sequence[Json], labels: Sequence[str], score: str) -> Table:
    by_age = [{row["age"]: row for row in run["ages"]} for run in results]
    rows = (row for run in results for row in run["ages"] if row["n"] or row["out_of_range"])
    cells = [
        [str(age), *(_cell(run[age], score) if age in run else MISSING for run in by_age)]
        for age in sorted({row["age"] for row in rows})
    ]
    return Table(["Age", *labels], cells, text_columns=0)


def _groups(run: Json) -> list[tuple[str, Json]]:
    return [*run["kinds"].items(), *((f"tag: {tag}", group) for tag, group in run["tags"].items())]


def _oldest_row(curve: Json, size: str = "n") -> Json:
    return next((row for row in reversed(curve["ages"]) if row[size]), curve["ages"][0])


def _cell(row: Json, score: str) -> str:
    if row["out_of_range"] and not row["n"]:
        return _OUT_OF_RANGE
    by_definition = score == "retention" and row["age"] == 0
    return percent(row[score], None if by_definition else row[f"{score}_interval"])


def _half_life(curve: Json) -> str:
    """An age past the last one measured shows as a bound, such as `>1000`."""
    oldest = _oldest_row(curve, "n_learnt")["age"]
    if not oldest:
        return MISSING
    middle, low, high = (
        f">{oldest}" if age is None else f"{round(age, int(age < 10)):.10g}"
        for age in (curve["half_life"], *curve["half_life_interval"])
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def _cautions(results: Sequence[Json], labels: Sequence[str]) -> list[str]:
    cautions = []
    if any(len(run["streams"]) == 1 for run in results):
        cautions.append("With a single stream, the intervals take its facts as independent.")
    rules = (run["settings"]["data"] for run in results)
    for metric, least in {(d["metric"], d["threshold"]): None for d in rules if "metric" in d}:
        cautions.append(
            f"A reply is right if it scores {least} or more on the data set's {metric}."
        )
    for label, run in zip(labels, results, strict=True):
        if beyond := sum(r["out_of_range"] for g in run["kinds"].values() for r in g["ages"]):
            cautions.append(
                f"{label}: {beyond:,} probes were past the model's window, and unscored."
            )
        if run["split_chunks"]:
            cautions.append(f"{label}: {run['split_chunks']:,} long chunks took several updates.")
    return cautions


def _failed(run: Run, label: str) -> Folded:
    wrong = (item for item in run.items() if not item["correct"] and not item["out_of_range"])
    first: dict[tuple[int, int, int], Json] = {}
    for item in sorted(wrong, key=lambda item: item["age"]):
        first.setdefault(fact_key(item), item)
    rows = []
    for item in first.values():
        failure = "stale" if item["stale"] else "forgotten" if item["age"] else "not learnt"
        output = item["output"] + (" [cut off]" if item["truncated"] else "")
        asked = [item[key] for key in ("kind", "question", "answer")]
        rows.append([failure, *asked, output, str(item["age"])])
    header = ["Failure", "Kind", "Question", "Expected", "Reply", "Age"]
    return failures(label, header, rows)
