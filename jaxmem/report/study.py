"""The tables, plot and page of a study."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxmem.evaluate.runs import REPORT, Json
from jaxmem.files import write_atomically
from jaxmem.report.page import Block, Folded, Plot, Verbatim, render_page
from jaxmem.report.study_plot import of_gmr, study_plot
from jaxmem.report.tables import MISSING, Table, byte_size, decimal, markdown, percent


def write_study_report(results: Json, folder: Path) -> str:
    """Writes report.html and study.png, and returns the tables as Markdown."""
    if not results["runs"]:
        return "No seed has all its runs yet."
    blocks = _text_blocks(results)
    settings = Folded("Settings", [Verbatim(json.dumps(results["settings"], indent=2))])
    page: list[Block] = [Plot(study_plot(results, "svg"), "Accuracy by age"), *blocks, settings]
    model = results["settings"].get("memory", {}).get("backbone", "A small Gated DeltaNet")
    write_atomically(folder / REPORT, render_page("GMR against replay", page, model))
    write_atomically(folder / "study.png", study_plot(results, "png"))
    return markdown(blocks)


def pilot_table(pilots: Sequence[Json]) -> Table:
    ages = [f"Age {row['age']}" for row in pilots[0]["scores"]["ages"]]
    rows = [
        [
            byte_size(run["state_bytes"]),
            run["arm"],
            f"{run['loss']['retention']:g}",
            percent(run["cost"]["active_share"]),
            *(percent(r["accuracy"]) for r in run["scores"]["ages"]),
        ]
        for run in pilots
    ]
    return Table(["Accuracy on validation", "Arm", "Weight", "Active", *ages], rows, text_columns=2)


def _text_blocks(results: Json) -> list[str | Table]:
    facts = results["arms"][0]["ages"][0]["n"]
    design = results["settings"]["study"]
    prediction = design.get("prediction")
    blocks: list[str | Table] = [
        f"Means over {len(results['seeds'])} seeds, with {facts:.0f} test facts each. "
        "Differences are in points of the main metric, paired by seed, "
        "with Student's 95% interval.",
        *map(_main_metric, design["sizes"]),
        *([f"Predicted: {prediction}"] if prediction else []),
        _scores(results),
        *(_origins(results) if "natural" in results["arms"][0] else []),
        *(
            f"{row['arm']} minus {row['against']}: {_points(row)}."
            for row in results["differences"]
            if row["arm"] != "gmr"
        ),
        "Retention by age:",
        _retention(results),
        "Cost of a run. Facts count those of the retention term alone.",
        _costs(results),
    ]
    if "curves" in results:
        return [*blocks, "Every weight:", _curves(results)]
    if teacher := results["teacher"]:
        blocks.append(
            f"The teacher gives {percent(teacher['accuracy'])} of {teacher['n']} answers exactly, "
            f"and {percent(teacher['accuracy_but_for_the_end'])} if it need not stop there."
        )
    tried = [
        [
            row["arm"],
            f"{row['retention']:g}",
            f"{row['margin']:g}" if row["arm"] == "gmr" else MISSING,
            percent(row["main"]),
            "chosen" * row["chosen"],
        ]
        for row in results["tuning"]
    ]
    return [*blocks, Table(["Tuning", "Weight", "Margin", "Main, on validation", ""], tried)]


def _main_metric(size: Json) -> str:
    ages = ", ".join(map(str, size["main_ages"]))
    text = (
        f"At {byte_size(size['state_bytes'])}, the main metric is the mean accuracy at ages {ages}."
    )
    if "initial_accuracy" in size:
        text += (
            " In each seed, an arm is taken at the best point of the line through its weights "
            f"that has an initial accuracy of {percent(size['initial_accuracy'])} or more."
        )
    return text


def _by_arm(results: Json, columns: dict[str, list[str]]) -> Table:
    names = {
        "State": [byte_size(arm["state_bytes"]) for arm in results["arms"]],
        "Arm": [arm["arm"] for arm in results["arms"]],
    }
    return Table.of_columns(names | columns, text_columns=2)


def _scores(results: Json) -> Table:
    arms = results["arms"]
    gaps = {(row["against"], row["state_bytes"]): _points(row) for row in of_gmr(results)}
    return _by_arm(
        results,
        {
            "Main": [percent(arm["main"]) for arm in arms],
            "GMR minus this": [gaps.get((arm["arm"], arm["state_bytes"]), MISSING) for arm in arms],
            "Initial": [percent(arm["initial_accuracy"]) for arm in arms],
            "Late, initial": [percent(arm["late"]["accuracy"]) for arm in arms],
            "Changed: new": [percent(arm["updated"]["accuracy"]) for arm in arms],
            "old": [percent(arm["updated"]["stale"]) for arm in arms],
        },
    )


def _curves(results: Json) -> Table:
    points = results["curves"]
    columns = {
        "Weight": [f"{point['retention']:g}" for point in points],
        "Initial": [percent(point["initial_accuracy"]) for point in points],
        "Main": [percent(point["main"]) for point in points],
    }
    return _by_arm({"arms": points}, columns)


def _origins(results: Json) -> list[str | Table]:
    arms, columns = results["arms"], dict[str, list[str]]()
    for origin in ("natural", "generated"):
        gaps = {(x["against"], x["state_bytes"]): _points(x[origin]) for x in of_gmr(results)}
        columns |= {
            f"Main, {origin}": [percent(arm[origin]["main"]) for arm in arms],
            f"GMR minus this, {origin}": [
                gaps.get((arm["arm"], arm["state_bytes"]), MISSING) for arm in arms
            ],
            f"Initial, {origin}": [percent(arm[origin]["initial_accuracy"]) for arm in arms],
        }
    return ["Questions that people wrote, and generated facts:", _by_arm(results, columns)]


def _retention(results: Json) -> Table:
    by_age = list(zip(*(arm["ages"] for arm in results["arms"]), strict=True))[1:]
    columns = {str(rows[0]["age"]): [percent(row["retention"]) for row in rows] for rows in by_age}
    return _by_arm(results, columns)


def _costs(results: Json) -> Table:
    costs = [arm["cost"] for arm in results["arms"]]
    whole, tera = "{:,.0f}".format, lambda flops: f"{flops / 1e12:.3g}"
    shown: dict[str, tuple[str, Callable[[Any], str]]] = {
        "Facts scored": ("facts_scored", whole),
        "Given a gradient": ("facts_given_gradient", whole),
        "Of those, unlearnt": ("on_unlearnt", percent),
        "Teacher tokens": ("teacher_tokens", whole),
        "Seconds": ("seconds", whole),
        "TFLOP": ("flops", tera),
        "Teacher's": ("teacher_flops", tera),
        "Active": ("active_share", percent),
        "Mean age": ("replay_age", functools.partial(decimal, digits=1)),
        "Picks as prioritized": ("overlap", percent),
    }
    columns = {
        name: [MISSING if cost.get(key) is None else show(cost[key]) for cost in costs]
        for name, (key, show) in shown.items()
        if any(cost.get(key) is not None for cost in costs)
    }
    return _by_arm(results, columns)


def _points(difference: Json) -> str:
    interval = difference["interval"]
    span = f" ({100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})" if interval else ""
    return f"{100 * difference['mean']:+.1f}{span}"
