"""Holds the manual's tables of figures to their records, and its links to what they name.

A table of figures stands under `<!-- record: NAME -->`, where docs/results/NAME.json was written by
`benchmarks.record`, or is the results.json of a run. A table of several records gives each a label:
`<!-- record: 135M = NAME; 360M = OTHER -->`. The right-aligned columns hold the figures, and the
others name the row. `VIEWS` says which rows and columns each kind of record offers.
"""

import json
import re
import shutil
from decimal import Decimal

import pytest

from benchmarks import record
from jaxmem.report.tables import byte_size
from tests.manual import PAGES, ROOT, prose

RESULTS = ROOT / "docs/results"

TABLE = re.compile(r"(?:^<!-- record: (.+) -->\n+)?((?:^\|.*\n?)+)", re.MULTILINE)
NUMBER = re.compile(r"(?<![\w.])[+-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?")
MEASUREMENT = re.compile(r"\**[+-]?\d[\d,.]*(%|x\b|e-\d| (m?s|seconds|minutes)\b| \(\d)")
LINK = re.compile(r"\[([^\]]*)\]\(([^)]+)\)")


def study_view(label, study):
    def name(state_bytes, arm):
        return f"{byte_size(state_bytes)} / " * (len(study["settings"]["study"]["sizes"]) > 1) + arm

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
        return None if age[name] is None else [age[name], *(age[f"{name}_interval"] or ())]

    rows = {label: {"Facts": results["facts"]}}
    for age in results["ages"]:
        scores = {name.title(): shares(age, name) for name in ("accuracy", "retention")}
        rows[f"age {age['age']}"] = {"Facts": age["n"], **scores}
        rows[label] |= {f"{name} at {age['age']}": score for name, score in scores.items()}
    return rows


def lmeb_view(label, results):
    def points(scores, name):
        return [100 * x for x in (scores[name], *(scores[f"{name}_interval"] or ()))]

    subsets = [subset for dataset in results["datasets"] for subset in dataset["subsets"]]
    row = {x["name"].replace("_", "-").capitalize(): points(x, "ndcg_at_10") for x in subsets}
    row["nDCG@10"] = points(results, "ndcg_at_10")
    return {label: row | {"Capped recall@10": points(results, "capped_recall_at_10")}}


def figures_view(label, found):
    """With a label, a column `Score` goes by that label, to stand beside other records'."""
    return {
        name: row | {label: row.get("Score")} if label else row
        for name, row in found["figures"].items()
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
    "lmeb": lmeb_view,
    "figures": figures_view,
}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def is_a_programs_output(found):
    """A benchmark's record has a digest. A run's own results have its settings."""
    if "digest" in found or "figures" in found:
        return found.get("digest") == record.digest(found)
    return "settings" in found and bool(found.keys() & {"protocol", "sections"})


def labelled(marker):
    """The label and the name of each record in a table's marker."""
    return [each.rpartition(" = ")[::2] for each in marker.split("; ") if each]


def recorded_figures(marker, folder):
    rows = {}
    for label, name in labelled(marker):
        found = read_json(folder / f"{name}.json")
        kind = found.get("protocol", "speed" if "sections" in found else "figures")
        for row, figures in VIEWS[kind](label, found).items():
            rows.setdefault(row, {}).update(figures)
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
            rows, above = recorded_figures(name, folder), header
            for row in body:
                above = [cell or upper for cell, upper in zip(row, above, strict=True)]
                label = " / ".join(above[column] for column in names)
                for column in figures:
                    recorded = rows.get(label, {}).get(header[column])
                    if not shows(row[column], recorded):
                        yield f"{name}: {label}, {header[column]}: {row[column]} is not {recorded}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_show_what_was_recorded(page):
    assert list(table_faults(prose(page))) == []


@pytest.mark.parametrize("path", sorted(RESULTS.glob("*.json")), ids=lambda path: path.stem)
def test_a_program_wrote_the_record(path):
    assert is_a_programs_output(found := read_json(path))
    assert not re.search(r'["= ]/(home|root|tmp|work|Users)\b', json.dumps(found))


def test_a_typed_or_edited_record_is_found(tmp_path):
    record.save(path := tmp_path / "record.json", figures={"Recall": {"Score": 0.5}})
    assert is_a_programs_output(read_json(path))
    assert not is_a_programs_output(read_json(path) | {"figures": {"Recall": {"Score": 0.6}}})
    assert not is_a_programs_output({"format_version": 1, "figures": {"Recall": {"Score": 0.5}}})


def test_every_file_of_results_is_behind_a_table():
    markers = [marker for page in PAGES for marker, _ in TABLE.findall(prose(page))]
    names = {name for marker in markers for _, name in labelled(marker)}
    assert {path.stem for path in RESULTS.glob("*.json")} == names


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


SAMPLE = """<!-- record: sample; speed-v1 -->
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
        ("<!-- record: sample; speed-v1 -->", "", 1),
        ("--:", "---", 2),
    ],
)
def test_a_table_that_strays_from_its_record_is_found(tmp_path, old, new, faults):
    record.save(tmp_path / "sample.json", figures={"Recall": {"Score": [0.8904, 0.86, 0.92]}})
    shutil.copy(ROOT / "tests/scale/samples/speed-v1.json", tmp_path)
    assert len(list(table_faults(SAMPLE.replace(old, new), tmp_path))) == faults
