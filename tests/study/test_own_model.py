"""The example that trains a model of the user's own with GMR, and its notebook."""

import ast
import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "examples" / "own_model.py").read_text()


def statements(code):
    return [ast.unparse(statement) for statement in ast.parse(code).body]


def test_it_is_short_and_the_notebook_has_the_same_code():
    assert sum(map(bool, EXAMPLE.splitlines())) < 40
    cells = json.loads((ROOT / "colab" / "own_model.ipynb").read_text())["cells"]
    shown = statements("\n".join("".join(x["source"]) for x in cells if x["cell_type"] == "code"))
    assert set(statements(EXAMPLE)[1:]) <= set(shown)


@pytest.mark.slow
def test_a_short_run_keeps_facts_and_plots_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "= 2000, 48," in EXAMPLE
    exec(EXAMPLE.replace("= 2000, 48,", "= 800, 8,"), {"__name__": "example"})
    ages = json.loads(Path("runs/own-model/results.json").read_text())["ages"]
    assert next(row for row in ages if row["age"] == 4)["accuracy"] > 0.5  # Chance is 1 in 16.
    assert Path("runs/own-model/strata.png").read_bytes().startswith(b"\x89PNG")
