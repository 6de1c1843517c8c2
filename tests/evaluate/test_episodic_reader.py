import json

import pytest

from jaxmem.cli.main import run
from jaxmem.evaluate import MemoryReader


def test_a_recital_is_a_copy_within_the_allowance(episodic):
    reader, facts = MemoryReader(episodic), ["Ada rows.", "Bo sings.", "Cy paints."]
    state = reader.write(reader.empty(), facts)
    whole, nothing = reader.recite([state, reader.empty()], ["All?"] * 2, 200)
    assert (whole.text.splitlines(), whole.truncated, nothing.text) == (facts, False, "")
    [cut] = reader.recite([state], ["All?"], whole.tokens - 1)
    assert cut.truncated and cut.text == whole.text.removesuffix(".")


def evaluated(command, folder, *flags):
    readers = "--reader=memory,other_stream,empty"
    assert run([command, readers, "--state_bytes=9000", *flags, f"--out={folder}"]) == 0
    assert "keeps token ids" in (folder / "memory/report.html").read_text()
    results = json.loads((folder / "memory/results.json").read_text())
    assert results["settings"]["reader"]["memory"]["holds"] == "token ids"
    assert 8000 < results["state_bytes"] <= 9000
    return results


@pytest.mark.slow
def test_srrm_recites_what_fits_and_says_that_it_copies(episodic_folder, tmp_path, capsys):
    flags = ["--loads=4,60", "--trials=1", "--questions=1", "--tokens_per_fact=100"]
    results = evaluated("srrm", tmp_path, f"--memory={episodic_folder}", *flags)
    few, many = (load["reconstruction"] for load in results["loads"])
    assert few == 1 and 0 < many < 1
    assert results["settings"]["reader"]["recites"] == "by copying"
    for report in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "recites by copying" in report
    for control in ("other_stream", "empty"):
        assert json.loads((tmp_path / control / "results.json").read_text())["reconstruction"] == 0


@pytest.mark.slow
def test_strata_and_qa_say_what_the_state_keeps(episodic_folder, tmp_path):
    memory, table = f"--memory={episodic_folder}", tmp_path / "facts.csv"
    table.write_text("statement,question,answer\nBox s0 holds w0.,What is in box s0?,w0\n")
    assert evaluated("qa", tmp_path / "qa", memory, f"--data={table}")["n"] == 1
    evaluated("strata", tmp_path, memory, "--streams=1", "--facts=2", "--kinds=once", "--ages=0,4")
    # One batch holds all these states, and each must be as it was when its probe was due.
    items = map(json.loads, (tmp_path / "memory/items.jsonl").read_text().splitlines())
    fullness = [item["occupancy"] for item in items]
    assert len(fullness) == 4 and fullness[0] < fullness[-1]
