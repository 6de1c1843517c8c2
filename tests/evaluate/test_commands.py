import json
import shutil

import pytest

from jaxmem.cli.main import run

QUICK = ["--streams=1", "--facts=2", "--kinds=once", "--ages=0,1", "--max_tokens=4"]
QUICK_SRRM = ["--loads=1", "--trials=1", "--max_tokens=4", "--tokens_per_fact=1", "--request=All?"]


def results_in(folder):
    assert (folder / "items.jsonl").stat().st_size
    assert (folder / "report.html").read_text().lstrip().startswith("<!doctype html>")
    return json.loads((folder / "results.json").read_text())


def test_strata_compares_the_context_readers(tiny_model, prefilled, tmp_path, capsys):
    readers = ["--reader=context,window,store,none", "--window_tokens=16"]
    assert run(["strata", f"--model={tiny_model}", *readers, *QUICK, f"--out={tmp_path}"]) == 0
    assert "| window of 16 tokens" in capsys.readouterr().out
    assert "text store" in (tmp_path / "report.html").read_text()
    results = results_in(tmp_path / "context")
    assert {"format_version", "initial_accuracy", "state_bytes"} <= set(results)
    assert [(row["age"], row["n"]) for row in results["ages"]] == [(0, 2), (1, 2)]
    assert results["settings"]["reader"]["revision"]


def test_strata_sets_a_memory_beside_rivals_of_its_size(tiny_memory, prefilled, tmp_path):
    readers = "--reader=memory,other_stream,empty,store"
    table = tmp_path / "facts.csv"
    table.write_text("statement,question,answer\nBox s0 holds w0.,What is in box s0?,w0\n")
    flags = [readers, f"--data={table}", "--max_tokens=4", f"--out={tmp_path}"]
    assert run(["strata", f"--memory={tiny_memory}", *flags]) == 0
    sizes = {results_in(folder)["state_bytes"] for folder in tmp_path.iterdir() if folder.is_dir()}
    assert len(sizes) == 1


def test_strata_takes_a_users_file_and_guards_its_folder(tiny_model, prefilled, tmp_path, capsys):
    table = tmp_path / "facts.csv"
    table.write_text("statement,question,answer\nAda has 3.,How many?,3\nIt rains.,,\n")
    command = ["strata", f"--model={tiny_model}", f"--data={table}", f"--out={tmp_path / 'out'}"]
    assert run([*command, "--max_tokens=4"]) == 0
    assert [row["n"] for row in results_in(tmp_path / "out")["ages"][:3]] == [1, 1, 0]
    assert run([*command, "--max_tokens=3"]) == 2
    assert "max_tokens was 4, now 3" in capsys.readouterr().err
    assert run([*command, "--max_tokens=3", "--overwrite"]) == 0


@pytest.mark.parametrize("source", ["model", "memory"])
def test_srrm(source, request, prefilled, tmp_path, capsys):
    chosen = f"--{source}={request.getfixturevalue(f'tiny_{source}')}"
    assert run(["srrm", chosen, *QUICK_SRRM, f"--out={tmp_path}"]) == 0
    assert "published: Qwen2.5-3B" in capsys.readouterr().out
    results = results_in(tmp_path)
    assert {"retrieval", "reconstruction", "mpr"} <= set(results) & set(results["loads"][0])
    assert results["settings"]["request"] == "All?"


def test_srrm_sets_several_models_beside_the_published_rows(
    tiny_model, prefilled, tmp_path, capsys
):
    models = [
        f"--model={shutil.copytree(tiny_model, tmp_path / name)}" for name in ("small", "big")
    ]
    assert run(["srrm", *models, *QUICK_SRRM, f"--out={tmp_path / 'out'}"]) == 0
    tables = [x.splitlines() for x in capsys.readouterr().out.split("\n\n") if x.startswith("|")]
    names = [[line.split("|")[1].strip() for line in table[2:]] for table in tables[:2]]
    assert names == [["small", "big"], ["published: Qwen2.5-1.5B", "published: Qwen2.5-3B"]]
    assert all(column in tables[0][0] for column in ("MPR", "Invention", "Tokens", "Seconds"))
    assert run(["srrm", *models, f"--out={tmp_path / 'out' / 'big'}"]) == 2
    assert "holds a single run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("strata --out=o", "either --memory"),
        ("strata --model=m --memory=m --out=o", "either --memory"),
        ("strata --model=m", "--out=DIR"),
        ("strata --model=m --out=o facts.csv", "unexpected argument"),
        ("strata --model=m --out=o --ages=1,-2", "whole numbers"),
        ("strata --model=m --out=o --reader=windw", "did you mean 'window'"),
        ("strata --model=m --out=o --reader=memory", "needs --memory"),
        ("strata --model=m --out=o --window_tokens=9", "only with --reader=window"),
        ("strata --memory=m --out=o --state_bytes=-1", "state_bytes"),
        ("strata --model=m --out=o --kinds=onse", "did you mean 'once'"),
        ("strata --model=m --out=o --filler=prose", "text file of prose"),
        ("strata --model=m --out=o --data=x.csv --facts=3", "no effect on a file"),
        ("strata --model=m --out=o --data=x.csv", "x.csv"),
        ("srrm --model=m --out=o --loads=ten", "whole numbers"),
        ("srrm --model=m --out=o --recital_prompt=Go", "{context}"),
        ("report --out=o", "needs folders"),
        ("report nowhere --out=o", "not the folder of an evaluation"),
        ("report . --out=results.json", "must name a page"),
    ],
)
def test_mistakes_are_named_before_any_model_loads(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxmem.backbone.load_backbone", lambda *_, **__: pytest.fail("loaded"))
    assert run(line.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
