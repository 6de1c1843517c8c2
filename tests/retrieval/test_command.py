import json
import sys

import pytest

from jaxmem import InputError
from jaxmem.cli import main
from jaxmem.evaluate.runs import load_run
from jaxmem.report import lmeb
from jaxmem.report.lmeb_models import correlations, read_mteb
from jaxmem.retrieval import run_lmeb
from tests.retrieval.helpers import (
    BagOfWords,
    write_corpus,
    write_queries,
    write_task,
    write_tiny_bert,
)


def lmeb_command(model, data, out, *more):
    return main.run(["lmeb", f"--model={model}", f"--data={data}", f"--out={out}", *more])


def test_bm25_writes_the_three_outputs_and_keeps_names_as_text(tmp_path, capsys):
    data, out = write_task(tmp_path / "<b>$x$"), tmp_path / "out"
    assert lmeb_command("bm25", data, out, "--in_order=<b>$x$") == 0
    results = json.loads((out / "results.json").read_text())
    assert results["protocol"] == "lmeb"
    assert results["ndcg_at_10"] == results["capped_recall_at_10"] == 1
    assert len((out / "items.jsonl").read_text().splitlines()) == 2
    page = (out / "report.html").read_text()
    assert "By the age of the evidence: &lt;b&gt;" in page
    assert "<b>$x" not in page
    assert "Partial run" in page
    assert "Partial run" in capsys.readouterr().out


def test_a_checkpoint_fused_with_bm25_records_its_settings(tmp_path):
    model, data = write_tiny_bert(tmp_path / "bert"), write_task(tmp_path / "data")
    options = ["--fuse", "--max_tokens=8", "--query_prefix=query: "]
    assert lmeb_command(model, data, tmp_path / "out", *options) == 0
    first, second = load_run(tmp_path / "out").results["settings"]["retriever"]["parts"].values()
    assert first["name"] == "bm25"
    assert (second["max_tokens"], second["query_prefix"]) == (8, "query: ")


def test_a_users_object_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "my_encoder.py").write_text(
        "class Encoder:\n"
        "    def encode(self, texts):\n"
        "        return [['apple' in text, 'plum' in text] for text in texts]\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert lmeb_command("python:my_encoder:Encoder", write_task(tmp_path / "data"), "out") == 0
    assert load_run("out").results["ndcg_at_10"] == 1


@pytest.mark.parametrize(
    ("model", "flag", "message"),
    [
        ("bm25", "--pooling=mean", "--pooling has no effect"),
        ("bm25", "--data=absent", "absent does not exist"),
        ("bm25", "extra", "unexpected argument"),
        ("python:json", "--fuse", "not module:name"),
        ("python:json:absent", "--fuse", "unknown name in json 'absent'"),
        ("python:json:loads", "--fuse", "no method `encode`"),
    ],
)
def test_mistakes_exit_with_status_2(tmp_path, capsys, model, flag, message):
    assert lmeb_command(model, write_task(tmp_path), tmp_path / "out", flag) == 2
    assert message in capsys.readouterr().err


class Knowing(BagOfWords):
    """Finds the evidence of the listed queries first, and of no others."""

    def __init__(self, name, known):
        super().__init__()
        self.name, self.known = name, known

    def encode(self, texts):
        return super().encode(["apple" if text in self.known else text for text in texts])

    def describe(self):
        return {"name": self.name, "parameters": 10 ** (6 + len(self.known))}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Of three models, dialogue scores rise by equal steps, and semantic ones fall at the last."""
    root = tmp_path_factory.mktemp("models")
    for folder, texts in {"Dialogue/Chat": "ab", "Semantic/Notes": "c"}.items():
        write_corpus(root / "data" / folder)
        write_queries(root / "data" / folder, {t: t for t in texts}, [(t, "d1", 1) for t in texts])
    models = {"lab/small": ["c"], "lab/base": ["a", "c"], "lab/large": ["a", "b"], "other": []}
    return [run_lmeb(Knowing(*model), root / "data", root / model[0]) for model in models.items()]


def test_report_correlates_with_mteb_by_memory_type_and_plots_size(runs, tmp_path, capsys):
    table, page = tmp_path / "mteb.csv", tmp_path / "page.html"
    table.write_text("model,mteb\nlab/small,10\nBase,20\nlab/large,60\nunused,1\n")
    folders = [str(run.path) for run in runs]
    assert main.run(["report", *folders, f"--out={page}", f"--mteb={table}"]) == 0
    assert all(text in page.read_text() for text in ("Spearman", "Against model size", "-0.98"))
    assert "-0.98" in capsys.readouterr().out
    *_, found, left_out = lmeb.text_blocks(runs, table)
    assert [[row[0], *row[2:]] for row in found.rows] == [
        ["Overall", "3", "-0.33", "0.00"],
        ["Dialogue", "3", "0.94", "1.00"],
        ["Semantic", "3", "-0.98", "-0.87"],
    ]
    assert left_out.endswith(": other.")


def test_runs_that_cannot_be_correlated_are_refused(runs, tmp_path):
    table = tmp_path / "mteb.csv"
    table.write_text("model,mteb\nsmall,10\n")
    elsewhere = run_lmeb(Knowing("small", []), write_task(tmp_path / "data"), tmp_path / "out")
    for chosen, message in [
        (runs[1:], "none of these models"),
        ([runs[0], runs[0]], "2 runs of lab/small"),
        ([runs[0], elsewhere], "cover the same tasks"),
    ]:
        with pytest.raises(InputError, match=message):
            lmeb.render(chosen, table)


def test_correlation_is_undefined_for_two_models_or_equal_scores():
    assert correlations([1, 2], [1, 2]) == correlations([1, 2, 3], [5, 5, 5]) == (None, None)


def test_an_mteb_table_from_a_spreadsheet(tmp_path):
    text = 'Retrieval\n\nRank;MTEB;Model\n1;41,9;"Lab/Small"\n2;;unscored\n'
    (table := tmp_path / "mteb.csv").write_text(text, "utf-8-sig", newline="\r\n")
    assert read_mteb(table) == {"lab/small": 41.9}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,mteb\na,high\n", "line 2: .*'high'"),
        ("model,mteb\na,nan\n", "line 2: .*'nan'"),
        ("model,mteb\na,1\nA,2\n", "line 3: .*twice"),
        ("model,mteb\na,41,9\n", "line 2: more cells"),
        ("model,size\na,1\n", "mteb"),
    ],
)
def test_a_broken_mteb_table_is_named(tmp_path, text, message):
    (table := tmp_path / "mteb.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_mteb(table)
