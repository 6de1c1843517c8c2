"""write, ask, list and forget on an episodic state. Its weights are untrained."""

import io
import json
import shutil
import sys
from pathlib import Path

import pytest

from jaxmem import Memory
from jaxmem.cli.main import run
from jaxmem.memory import Answer, EpisodicMemory, weights


@pytest.fixture(autouse=True)
def shipped(episodic_folder, tmp_path, monkeypatch):
    """The tiny memory stands in for `episodic`, and the work is done in a folder of its own."""
    shutil.copytree(episodic_folder, tmp_path / "shipped/episodic")
    monkeypatch.setattr(weights, "_SHIPPED", tmp_path / "shipped")
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    return tmp_path / "shipped"


def write(name, text, *flags, state="s"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    assert run(["write", f"--state={state}", *flags, name]) == 0


def listed(capsys, *flags, key="text", state="s"):
    capsys.readouterr()
    assert run(["list", f"--state={state}", "--json", *flags]) == 0
    return [episode[key] for episode in json.loads(capsys.readouterr().out)]


def refused(capsys, *argv):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = files()
    capsys.readouterr()
    assert run(argv) == 2
    out, err = capsys.readouterr()
    assert (out, files()) == ("", before)
    return err


def test_write_list_and_forget_need_only_the_state(capsys, monkeypatch):
    write("notes.txt", "Ada rows. Bo sings. Cy paints.", "--speaker=Di", "--time=2025-03-14")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Ed swims.")))
    assert run(["write", "--state=s"]) == 0
    assert run(["list", "--state=s"]) == 0
    first, *_, last = capsys.readouterr().out.splitlines()
    assert (first, last) == ("[1] notes.txt, 2025-03-14, Di: Ada rows.", "[4] Ed swims.")
    assert run(["forget", "--state=s", "--id=1", "--id=3,1"]) == 0
    assert listed(capsys, "--source=notes.txt") == ["Bo sings."]
    assert run(["forget", "--state=s", "--source=notes.txt"]) == 0
    assert listed(capsys) == ["Ed swims."]
    assert b"notes.txt" not in Path("s").read_bytes()


def test_files_of_one_base_name_are_kept_apart(capsys, monkeypatch):
    write("a/notes.txt", "Ada rows.")
    monkeypatch.chdir("a")
    write("../b/notes.txt", "Bo sings.", state="../s")
    monkeypatch.chdir("..")
    assert listed(capsys, key="source") == ["a/notes.txt", "b/notes.txt"]
    assert "several sources" in refused(capsys, "forget", "--state=s", "--source=notes.txt")
    write("notes.txt", "Cy paints.")
    monkeypatch.chdir("a")
    assert "several sources" in refused(capsys, "forget", "--state=../s", "--source=notes.txt")
    assert run(["forget", "--state=../s", "--source=./notes.txt", "--source=../notes.txt"]) == 0
    assert "holds nothing" in refused(capsys, "forget", "--state=../s", "--source=notes.txt")
    monkeypatch.chdir("../..")
    assert listed(capsys, "--source=notes.txt", state="home/s") == ["Bo sings."]


def test_paths_too_long_for_a_label_are_kept_apart(capsys):
    one, other = (f"{first}/{'é' * 100}/notes.txt" for first in "ab")
    write(one, "Ada rows.")
    write(other, "Bo sings.")
    assert run(["forget", "--state=s", f"--source={one}"]) == 0
    assert listed(capsys) == ["Bo sings."]


def test_mistakes_change_and_create_nothing(capsys):
    write("notes.txt", "Ada rows.")
    shutil.copy("s", "copy")  # It has no lock file yet.
    for argv, cause in [
        ("forget --state=copy --id=1,9", "the id 9"),
        ("forget --state=copy --source=note.txt", "did you mean 'notes.txt'"),
        ("forget --state=copy --id=one", "--id takes"),
        ("forget --state=copy", "either --source"),
        ("forget --state=copy --id=1 --source=notes.txt", "either --source"),
        ("forget --state=copy --id=1 2", "unexpected argument"),
        ("forget --state=new/s --id=1", "no state file"),
        ("list --state=new/s", "no state file"),
        ("list --state=notes.txt", "not a state file"),
        ("list --state=.", "is a folder"),
        ("ask --state=new/s Who?", "no state file"),
        ("write --state=s --time=soon notes.txt", "date with its year"),
        ("write --state=s --state_bytes=9000 notes.txt", "already has"),
        ("write --state=new/s --state_bytes=9 notes.txt", "at least"),
    ]:
        assert cause in refused(capsys, *argv.split())


def test_a_state_opens_at_its_own_size_with_one_backbone(episodic, capsys, monkeypatch):
    loads = []
    monkeypatch.setattr(weights, "fetch_backbone", lambda *a, **k: loads.pop())
    for text, flags in [("Ada rows.", ["--state_bytes=9000"]), ("Bo sings.", [])]:
        loads.append(episodic.backbone)
        write("notes.txt", text, *flags)
    small = Memory.load("episodic", backbone=episodic.backbone, state_bytes=9000)
    assert [each.text for each in small.episodes(small.load_state("s"))] == [
        "Ada rows.",
        "Bo sings.",
    ]


def test_an_associative_state_finds_its_memory_and_refuses_the_rest(tiny_memory, shipped, capsys):
    write("notes.txt", "Ada rows.", f"--memory={tiny_memory}")
    assert "give --memory" in refused(capsys, "write", "--state=s", "notes.txt")
    shutil.copytree(weights.find(tiny_memory).parent, shipped / "vectors")
    write("notes.txt", "Bo sings.")
    for argv in ("list", "forget --id=1", "ask --sources Who?", "write --speaker=Di notes.txt"):
        assert "`episodic`" in refused(capsys, *argv.split(), "--state=s")


def test_answers_show_their_sources_and_no_control_characters(capsys, monkeypatch):
    def first_sentence(self, states, questions, max_tokens):
        episodes = tuple(self.episodes(states[0]))
        return [Answer(episodes[0].text, 1, False, 0.75, episodes[:1])]

    monkeypatch.setattr(EpisodicMemory, "answer", first_sentence)
    text, shown = "Ada \x1b]0;x\x9b2J\u202e rows.", "Ada \\x1b]0;x\\x9b2J\\u202e rows."
    memory = Memory.load("episodic")
    memory.save_state(memory.write(memory.empty(), text, source="a\u202e.txt"), "s")
    line = f"[1] a\\u202e.txt: {shown}\n"
    for argv, expected in [
        (["ask", "Who?"], f"{shown}\n"),
        (["ask", "--sources", "Who?"], f"{shown}\n{line}"),
        (["list"], line),
    ]:
        assert run([*argv, "--state=s"]) == 0
        assert capsys.readouterr().out == expected
    assert run(["ask", "--state=s", "--json", "Who?"]) == 0
    record = json.loads(printed := capsys.readouterr().out)
    assert printed.strip().isprintable()
    assert (record["answer"], record["confidence"]) == (text, 0.75)
    assert record["episodes"][0]["source"] == "a\u202e.txt"
    assert refused(capsys, "write", "--state=s", "\x1b[2J").strip().isprintable()
    write("b\x1b\n.txt", "Bo sings.")
    assert listed(capsys, "--source=b\x1b\n.txt", key="source") == ["b\\x1b\\n.txt"]
