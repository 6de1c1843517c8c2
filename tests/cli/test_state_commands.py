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


def whole(*names):
    return [Path(name).resolve().as_posix() for name in names]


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


def test_forget_never_takes_another_file_s_text(capsys, monkeypatch):
    write("a/notes.txt", "Ada rows.")
    write("b/notes.txt", "Bo sings.")
    Path("a/notes.txt").unlink()
    monkeypatch.chdir("a")
    assert run(["forget", "--state=../s", "--source=notes.txt"]) == 0
    assert "b/notes.txt'?" in refused(capsys, "forget", "--state=../s", "--source=notes.txt")
    write("notes.txt", "Cy paints.", state="../s")
    write("other.txt", "Di swims.", "--source=notes.txt", state="../s")
    assert "is both" in refused(capsys, "forget", "--state=../s", "--source=notes.txt")
    assert run(["forget", "--state=../s", "--source=./notes.txt"]) == 0
    assert listed(capsys, state="../s") == ["Bo sings.", "Di swims."]


def test_a_source_survives_moving_and_merging_states(capsys):
    long = f"b/{'é' * 100}/notes.txt"
    write("a/notes.txt", "Ada rows.", "--state_bytes=9000", state="a/s")
    write(long, "Bo sings.", state="b/s")
    Path("a/s").rename("b/moved")
    assert run(["merge", "--state=b/moved", "b/s"]) == 0
    assert listed(capsys, key="source", state="b/moved") == whole("a/notes.txt", long)
    assert run(["forget", "--state=b/moved", "--source=b"]) == 0
    assert listed(capsys, state="b/moved") == ["Ada rows."]
    assert listed(capsys, state="b/s") == ["Bo sings."]


def test_an_edited_file_waits_for_replace_or_append(capsys):
    write("notes.txt", "Ada rows. The code is 1234.", "--time=2025-01-01")
    write("notes.txt", "Ada rows. The code is 1234. Bo sings.", "--time=2025-01-02")
    assert listed(capsys, key="time") == ["2025-01-01", "2025-01-01", "2025-01-02"]
    Path("notes.txt").write_text("Ada rows. The code is 9876. Bo sings.")
    assert "--replace" in refused(capsys, "write", "--state=s", "notes.txt")
    assert run(["write", "--state=s", "--append", "notes.txt"]) == 0
    assert listed(capsys) == ["Ada rows.", "The code is 1234.", "Bo sings.", "The code is 9876."]
    assert run(["write", "--state=s", "--replace", "notes.txt"]) == 0
    assert listed(capsys) == ["Ada rows.", "The code is 9876.", "Bo sings."]
    assert listed(capsys, key="id") == [1, 4, 3]
    write("notes.txt", "", "--replace")
    assert listed(capsys) == []


def test_a_file_takes_over_the_name_that_format_1_gave_it(episodic, capsys):
    episodic.save_state(episodic.write(episodic.empty(), "Ada rows.", source="a/notes.txt"), "s")
    write("b/a/notes.txt", "Bo sings.")
    Path("a").mkdir()
    Path("a/notes.txt").write_text("Ada swims.")
    assert "--replace" in refused(capsys, "write", "--state=s", "a/notes.txt")
    write("a/notes.txt", "Ada rows. Ada swims.")
    assert listed(capsys, "--source=a", key="id") == [1, 3]


def test_a_full_state_grows_or_evicts_only_when_told(capsys, caplog, monkeypatch):
    write("first.txt", "Ada rows.", "--state_bytes=4096")
    for name in "ab":
        Path(name).write_text(" ".join(f"Box {name}{n} is shut." for n in range(30)))
    assert "--state_bytes=16384" in refused(capsys, "write", "--state=s", "a", "b")
    shutil.copy("s", "fixed")
    assert run(["write", "--state=fixed", "--evict", "a", "b"]) == 0
    assert f"evicted the {61 - len(listed(capsys, state='fixed'))} sentences" in caplog.text
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    assert run(["write", "--state=s", "--state_bytes=16384"]) == 0
    assert run(["write", "--state=s", "a", "b"]) == 0
    assert len(listed(capsys)) == 61
    assert "does not fit" in refused(capsys, "write", "--state=s", "--state_bytes=4096")


def test_a_folder_gives_its_documents_and_mails_go_by_date(capsys):
    files = {"b.md": "Bo sings.", "sub/a.txt": "Ada rows.", ".git/c.txt": "No.", "d.png": "No."}
    for day, name in enumerate("zy", 1):
        head = f"From: Cy <cy@example.org>\nDate: {day} Mar 2025 09:00 +0000\n"
        files[f"{name}.eml"] = f"{head}\nThe fee is now {day}0 pounds.\n"
    for name, text in files.items():
        Path("notes", name).parent.mkdir(parents=True, exist_ok=True)
        Path("notes", name).write_text(text)
    assert run(["write", "--state=s", "notes", "notes/b.md"]) == 0
    names = (f"notes/{name}" for name in ("b.md", "sub/a.txt", "z.eml", "y.eml"))
    assert list(dict.fromkeys(listed(capsys, key="source"))) == whole(*names)
    assert (
        run(["recall", "--state=s", "--speaker=Cy", "--until=2025-03-01", "--limit=1", "fee"]) == 0
    )
    assert capsys.readouterr().out.endswith(", Cy: The fee is now 10 pounds.\n")


def test_mistakes_change_and_create_nothing(capsys):
    write("notes.txt", "Ada rows.")
    for argv, cause in [
        ("forget --state=s --id=1,9", "the id 9"),
        ("forget --state=s --source=note.txt", "/notes.txt'?"),
        ("forget --state=s --id=one", "--id takes"),
        ("forget --state=s", "either --source"),
        ("forget --state=s --id=1 --source=notes.txt", "either --source"),
        ("forget --state=s --id=1 2", "unexpected argument"),
        ("forget --state=new/s --id=1", "no state file"),
        ("list --state=new/s", "no state file"),
        ("list --state=notes.txt", "not a state file"),
        ("list --state=.", "is a folder"),
        ("ask --state=new/s Who?", "no state file"),
        ("write --state=s --time=soon notes.txt", "date with its year"),
        ("write --state=s --replace --append notes.txt", "either --replace"),
        ("write --state=new/s --state_bytes=4000000000000 notes.txt", "at most"),
        ("write --state=s notes.txt missing.txt", "missing.txt"),
        ("recall --state=s", "give a query"),
        ("recall --state=s --speaker=Di rows", "nothing by 'Di'"),
        ("merge --state=s", "name the state files"),
        ("merge --state=new/s s missing", "no state file"),
        ("write --state=new/s --state_bytes=9 notes.txt", "at least"),
    ]:
        assert cause in refused(capsys, *argv.split())


def test_an_associative_state_finds_its_memory_and_refuses_the_rest(tiny_memory, shipped, capsys):
    write("notes.txt", "Ada rows.", f"--memory={tiny_memory}")
    assert "give --memory" in refused(capsys, "write", "--state=s", "notes.txt")
    shutil.copytree(weights.find(tiny_memory).parent, shipped / "vectors")
    write("notes.txt", "Bo sings.")
    for argv in (
        "list",
        "forget --id=1",
        "ask --sources Who?",
        "write --speaker=Di notes.txt",
        "merge s",
    ):
        assert "`episodic`" in refused(capsys, *argv.split(), "--state=s")


def test_answers_show_their_sources_and_no_control_characters(capsys, monkeypatch):
    def first_sentence(self, states, questions, max_tokens):
        episodes = tuple(self.episodes(states[0]))
        return [Answer(episodes[0].text, 1, False, 0.75, episodes[:1])]

    monkeypatch.setattr(EpisodicMemory, "answer", first_sentence)
    text, shown = "Ada \x1b]0;x\x9b2J rows.", "Ada \\x1b]0;x\\x9b2J rows."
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
    assert listed(capsys, "--source=b\x1b\n.txt", key="source") == whole("b\\x1b\\n.txt")
