"""Holds the manual's tables of figures to their records, and its links to what they name.

A table of figures stands under `<!-- record: NAME -->`, and docs/results/NAME.json is its record.
Its right-aligned columns hold the figures, and the others name the row. A record either lists
`figures` by row and column, or names the `outputs` of real runs, which `VIEWS` turn into the same.
"""

import json
import re
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "docs/results"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

TABLE = re.compile(r"(?:^<!-- record: (\S+) -->\n+)?((?:^\|.*\n?)+)", re.MULTILINE)
NUMBER = re.compile(r"(?<![\w.])[+-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?")
MEASUREMENT = re.compile(r"\**[+-]?\d[\d,.]*(%|x\b|e-\d| (m?s|seconds|minutes)\b| \(\d)")
LINK = re.compile(r"\[([^\]]*)\]\(([^)]+)\)")


def study_view(label, study):
    def name(state_bytes, arm):
        return (
            f"{state_bytes // 1024} KiB / " * (len(study["settings"]["study"]["sizes"]) > 1) + arm
        )

    rows = {}
    for arm in study["arms"]:
        cost, origins = arm["cost"], arm.keys() & {"natural", "generated"}
        rows[name(arm["state_bytes"], arm["arm"])] = {
            "Main": arm["main"],
            "Initial": arm["initial_accuracy"],
            **{origin.title(): arm[origin]["main"] for origin in origins},
            **{f"Initial, {origin}": arm[origin]["initial_accuracy"] for origin in origins},
            "Late": arm["late"]["accuracy"],
            "New value": arm["updated"]["accuracy"],
            "Old value": arm["updated"]["stale"],
            "Gradients": cost["facts_given_gradient"],
            "On unlearnt": cost.get("on_unlearnt"),
            "TFLOP": cost.get("flops", 0) / 1e12,
        }
    for gap in study["differences"]:
        if gap["arm"] == "gmr":
            points = [100 * value for value in (gap["mean"], *gap["interval"])]
            rows[name(gap["state_bytes"], gap["against"])]["GMR minus this"] = points
    return rows


def qa_view(label, results):
    headline = {results["metric"]: [results["score"], *results["score_interval"]]}
    return {label: {"Questions": results["n"], **headline, **results["other_scores"]}}


def strata_view(label, results):
    def shares(age, name):
        return [age[name], *age[f"{name}_interval"]]

    return {
        f"age {age['age']}": {"Facts": age["n"], "Accuracy": shares(age, "accuracy")}
        for age in results["ages"]
        if age["n"]
    }


def speed_view(label, speed):
    """A row for each work, and one for each of its rivals; ratios are to the first rival."""
    rows = {}
    for work in (work for section in speed["sections"].values() for work in section):
        title = work["name"].removeprefix("Gated delta, ")
        row = rows[title] = {}
        for rival in work["rivals"]:
            name, seconds = rival["name"], rival["seconds"]
            ms = [1000 * time for time in (seconds, min(rival["runs"]), max(rival["runs"]))]
            ratio = seconds / work["rivals"][0]["seconds"]
            row |= {f"{name}, ms": ms, f"Against {name}": ratio}
            rows[f"{title} / {name}"] = {"ms": ms, "Ratio": ratio}
            rates = [1000 * work["count"] / time for time in (ms[0], ms[2], ms[1])]
            rows.setdefault(name, {})[title] = rates
    return rows


def srrm_view(label, results):
    keys = {
        **{name: name.lower() for name in ("Retrieval", "Reconstruction", "MPR")},
        **{name: f"{name.lower()}_rate" for name in ("Omission", "Confusion", "Mention")},
        **{name: f"{name.lower()}_rate" for name in ("Repetition", "Invention")},
        **{name: f"{name.lower()}_a_trial" for name in ("Tokens", "Seconds")},
    }
    rows = {label: results} | {f"{label} / {row['facts']}": row for row in results["loads"]}
    return {
        name: {
            "Cut off": [row["truncated"], row["reconstructions"]],
            **{column: [row[key], *(row[f"{key}_interval"] or ())] for column, key in keys.items()},
        }
        for name, row in rows.items()
    }


VIEWS = {
    "study": study_view,
    "qa": qa_view,
    "strata": strata_view,
    "speed": speed_view,
    "srrm": srrm_view,
}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def recorded_figures(name, folder):
    record = read_json(folder / f"{name}.json")
    assert record["format_version"] == 1
    assert all(record[key] for key in ("measured", "command", "hardware", "commit", "source"))
    rows = record.get("figures", {})
    for label, file in record.get("outputs", {}).items():
        output = read_json(folder / file)
        rows |= VIEWS[output.get("protocol", "speed")](label, output)
    return rows


def shows(cell, recorded):
    """Whether the cell is the recorded numbers, rounded. It may leave out a trailing interval."""
    if not isinstance(recorded, list):
        recorded = [] if recorded is None else [recorded]
    shown = [Decimal(number.replace(",", "")) for number in NUMBER.findall(cell)]
    scale = 100 if "%" in cell else 1
    return len(shown) in (len(recorded), min(len(recorded), 1)) and all(
        abs(float(number) - scale * value) <= 0.500001 * 10.0 ** number.as_tuple().exponent
        for number, value in zip(shown, recorded, strict=False)
    )


def table_faults(page, folder=RESULTS):
    for name, table in TABLE.findall(page):
        header, rule, *body = (
            [cell.strip() for cell in LINK.sub(r"\1", line).replace("`", "").split("|")[1:-1]]
            for line in table.splitlines()
        )
        figures = [column for column, dashes in enumerate(rule) if dashes.endswith(":")]
        names = [column for column in range(len(rule)) if column not in figures]
        if any(MEASUREMENT.match(row[column]) for row in body for column in names):
            yield f"{header}: a figure in a column that is not right-aligned"
        if bool(figures) != bool(name):
            yield f"{header}: figures need a record, and a record needs figures"
        elif name:
            record, above = recorded_figures(name, folder), header
            for row in body:
                above = [cell or upper for cell, upper in zip(row, above, strict=True)]
                label = " / ".join(above[column] for column in names)
                for column in figures:
                    recorded = record.get(label, {}).get(header[column])
                    if not shows(row[column], recorded):
                        yield f"{name}: {label}, {header[column]}: {row[column]} is not {recorded}"


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_show_what_was_recorded(page):
    assert list(table_faults(prose(page))) == []


def test_every_file_of_results_is_behind_a_table():
    records = {f"{name}.json" for page in PAGES for name, _ in TABLE.findall(prose(page)) if name}
    outputs = {
        file for name in records for file in read_json(RESULTS / name).get("outputs", {}).values()
    }
    assert {path.name for path in RESULTS.glob("*.json")} == records | outputs


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for _, link in LINK.findall(prose(page)):
        if not link.startswith("https://"):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), link
            if anchor:
                headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


SAMPLE = """<!-- record: sample -->
| Work | jaxmem, ms | Against transformers | Score |
|---|--:|--:|--:|
| forward, (1, 8192, 4, 64) | 24.2 (23-25) | 3.1x | |
| Recall | | | 89.0% (86-92) |
"""


@pytest.mark.parametrize(
    ("old", "new", "faults"),
    [
        ("", "", 0),
        (" (23-25)", "", 0),
        ("24.2", "24.1", 1),
        ("3.1x", "3.2x", 1),
        ("3.1x", "", 1),
        ("86-92", "86-93", 1),
        ("Recall", "Retention", 1),
        ("<!-- record: sample -->", "", 1),
        ("--:", "---", 2),
    ],
)
def test_a_table_that_strays_from_its_record_is_found(tmp_path, old, new, faults):
    record = dict.fromkeys(("measured", "command", "hardware", "commit", "source"), "a sample") | {
        "format_version": 1,
        "figures": {"Recall": {"Score": [0.8904, 0.86, 0.92]}},
        "outputs": {"speed": str(ROOT / "tests/scale/samples/speed-v1.json")},
    }
    (tmp_path / "sample.json").write_text(json.dumps(record))
    assert len(list(table_faults(SAMPLE.replace(old, new), tmp_path))) == faults
