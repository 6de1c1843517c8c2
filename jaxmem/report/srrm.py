"""SRRM's tables, and its part of a page."""

from collections.abc import Sequence

from jaxmem.evaluate.runs import Json, Run
from jaxmem.report.labels import data_notes, episodic_notes, model_name, run_labels
from jaxmem.report.page import Block, Figures, Folded, Heading, Plot, Verbatim, failures
from jaxmem.report.srrm_plot import RATES, plot
from jaxmem.report.tables import Table, count, decimal, percent

# Retrieval, reconstruction and MPR, from the abstract of arXiv 2611.05386.
_PUBLISHED = {"Qwen2.5-1.5B": (0.867, 0.457, 0.53), "Qwen2.5-3B": (0.722, 0.185, 0.26)}
_PUBLISHED_NOTE = (
    "The published rows (arXiv 2611.05386) come from other facts, prompts and scoring, "
    "so they are a guide and not a target:"
)
_COST_NOTE = (
    "Omission and confusion are shares of the facts; repetition and invention, of the statements "
    "made. Tokens generated and seconds are for one trial, a list at each load with its questions. "
    "Seconds include compilation, and depend on the machine."
)
_SCORES = ("Retrieval", "Reconstruction", "MPR")
_MAX_RECITALS = 40


def text_blocks(runs: Sequence[Run]) -> list[str | Table]:
    """What the command prints."""
    blocks = _comparison(runs)
    for label, run in zip(run_labels(runs), runs, strict=True):
        blocks += [f"{label}, by load:", _by_load(run.results), _errors(run.results)]
    return blocks


def page_blocks(runs: Sequence[Run]) -> list[Block]:
    labels, results = run_labels(runs), [run.results for run in runs]
    blocks: list[Block] = []
    if len(runs) == 1:
        blocks.append(Figures(list(zip(_SCORES, _scores(results[0]), strict=True))))
    blocks += [
        *_comparison(runs),
        Heading("Retrieval against reconstruction"),
        "Retrieval is the share of questions answered. Reconstruction is the share of facts "
        "restated when asked for all of them, and MPR is the second over the first. Bands and "
        "brackets are 95% intervals.",
        Plot(plot(results, labels), "Scores by the number of facts, errors, and scores by time"),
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


def _rates(row: Json) -> list[str]:
    # A stored run may lack these intervals, and the cost of a trial.
    return [percent(row[f"{rate}_rate"], row.get(f"{rate}_rate_interval")) for rate in RATES]


def _costs(row: Json) -> list[str]:
    means = (f"{name}_a_trial" for name in ("tokens", "seconds"))
    return [decimal(row.get(mean), row.get(f"{mean}_interval"), digits=0) for mean in means]


def _comparison(runs: Sequence[Run]) -> list[str | Table]:
    """A row for each run, and the published ones apart."""
    rows = []
    for label, run in zip(run_labels(runs), runs, strict=True):
        model, results = model_name(run), run.results
        name = label if model in label else f"{label}, {model}"
        rows.append([name, *_scores(results), *_rates(results), *_costs(results)])
    published = [
        [f"published: {name}", percent(retrieval), percent(reconstruction), decimal(mpr)]
        for name, (retrieval, reconstruction, mpr) in _PUBLISHED.items()
    ]
    return [
        Table(["Reader", *_SCORES, *map(str.capitalize, RATES), "Tokens", "Seconds"], rows),
        _COST_NOTE,
        *data_notes(runs),
        *episodic_notes(runs),
        _PUBLISHED_NOTE,
        Table(["Reader", *_SCORES], published),
    ]


def _rows(run: Json) -> list[tuple[str, Json]]:
    return [*((str(row["facts"]), row) for row in run["loads"]), ("all", run)]


def _by_load(run: Json) -> Table:
    header = ["Facts", *_SCORES, "Questions", "Lists", "Out of range"]
    counts = ("questions", "reconstructions", "out_of_range")
    rows = [[name, *_scores(row), *(count(row[key]) for key in counts)] for name, row in _rows(run)]
    shown = len(header) - (not run["out_of_range"])
    return Table(header[:shown], [row[:shown] for row in rows], text_columns=0)


def _errors(run: Json) -> Table:
    header = ["Facts", *map(str.capitalize, RATES), "Cut off", "Tokens in all", "Seconds in all"]
    rows = [
        [
            name,
            *_rates(row),
            f"{row['truncated']} of {row['reconstructions']}",
            count(row["tokens"]),
            f"{row['seconds']:,.0f}",
        ]
        for name, row in _rows(run)
    ]
    return Table(header, rows, text_columns=0)


def _asked(run: Run, task: str) -> list[Json]:
    return [item for item in run.items() if item["task"] == task and not item["out_of_range"]]


def _failed_questions(run: Run, label: str) -> Folded:
    wrong = (item for item in _asked(run, "retrieval") if not item["correct"])
    rows = [[item["question"], item["answer"], item["output"], str(item["load"])] for item in wrong]
    return failures(f"{label}, questions", ["Question", "Expected", "Reply", "Facts"], rows, by=-1)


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
