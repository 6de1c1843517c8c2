"""A user's own streams in QA, and their own reader on the command line."""

import json
import sys

import pytest

from jaxmem import InputError
from jaxmem.cli.main import run
from jaxmem.data import Chunk, Stream, read_streams
from jaxmem.evaluate import run_qa
from tests.evaluate.oracles import KeepsFirstValue, Perfect

TABLE = """stream,statement,question,answer
a,Ann lives in Oslo,Where does Ann live?,Oslo
a,Bo drives a van,What does Bo drive?,van
a,Ann now lives in Rome,where does Ann live?,Rome
b,Ann lives in Bern,Where does Ann live?,Bern
"""
MODULE = """
from jaxmem.evaluate import Reader

class LastWord(Reader):
    def empty(self): return ""
    def write(self, state, chunks): return chunks[-1]
    def answer(self, states, questions, max_tokens): return [s.split()[-1] for s in states]

def on_model(backbone):
    return type(f"Wide{backbone.config.hidden_size}", (LastWord,), {})()

def on_memory(memory): ...
def sized(size): ...
def nothing(): ...
def failing(): return 1 / 0
value = 3
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "facts.csv").write_text(TABLE)
    (tmp_path / "mine.py").write_text(MODULE)
    (tmp_path / "needy.py").write_text("import not_installed")
    yield
    sys.modules.pop("mine", None)


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_each_question_is_asked_once_and_its_last_answer_is_right(tmp_path):
    (path := tmp_path / "facts.csv").write_text(TABLE.replace("where", "Where"))
    streams = read_streams(path)
    assert run_qa(Perfect(streams), iter(streams), "perfect")["score"] == 1
    stale = run_qa(KeepsFirstValue(streams), streams, "stale")
    assert (stale["metric"], stale["n"]) == ("accuracy", 3)
    scores = {kind: row["score"] for kind, row in stale["categories"].items()}
    assert scores == {"once": 1, "updated": 0}


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ([Stream("s", [Chunk("It rains.")])], "no question"),
        ([Stream("s", iter([Chunk("It rains.")]))], "only once"),
        ("facts.csv", "as read_streams returns"),
    ],
)
def test_what_cannot_be_asked_is_refused(streams, message):
    with pytest.raises(InputError, match=message):
        run_qa(Perfect([]), streams, "out")


def test_qa_takes_a_file_and_a_reader_with_no_model(tmp_path, capsys):
    command = ["qa", "--reader=mine:LastWord", "--data=facts.csv"]
    assert run([*command, "--out=all"]) == 0
    assert "facts.csv: 3 questions" in capsys.readouterr().out
    assert results(tmp_path / "all")["score"] == pytest.approx(2 / 3)
    assert run([*command, "--limit=1", "--out=one"]) == 0
    assert results(tmp_path / "one")["n"] == 1


def test_srrm_takes_a_reader(tmp_path):
    assert run(["srrm", "--reader=mine:LastWord", "--loads=2", "--trials=1", "--out=o"]) == 0
    assert results(tmp_path / "o")["settings"]["reader"]["name"] == "LastWord"


def test_strata_gives_the_backbone_to_a_factory_that_asks(tiny_model, tmp_path):
    readers = "--reader=mine:LastWord,mine:on_model"
    assert run(["strata", f"--model={tiny_model}", readers, "--data=facts.csv", "--out=o"]) == 0
    plain, given = (results(tmp_path / f"o/mine.{name}") for name in ("LastWord", "on_model"))
    assert plain["initial_accuracy"] == 1
    assert given["settings"]["reader"]["name"].startswith("Wide")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--reader=mien:make", "no module 'mien'"),
        ("--reader=mine.py:make", "write mine:make"),
        ("--reader=mine.LastWord", "not module:name"),
        ("--reader=mine:Lastword", "did you mean 'LastWord'"),
        ("--reader=mine:value", "a function or a class"),
        ("--reader=mine:sized", "'size'"),
        ("--reader=mine:nothing", "Reader subclass, not None"),
        ("--reader=mine:failing", "mine.py, line 15"),
        ("--reader=mine:Reader", "abstract"),
        ("--reader=needy:make", "No module named 'not_installed'"),
        ("--reader=mine:on_model", "either --memory"),
        ("--reader=mine:on_memory --model=m", "needs --memory"),
        ("--reader=mine:LastWord --dtype=bfloat16", "no reader takes a backbone"),
        ("--reader=mine:LastWord --chunk_words=9", "only with --dataset"),
    ],
)
def test_mistakes_are_named(flags, message, capsys):
    assert run(["qa", *flags.split(), "--data=facts.csv", "--out=o"]) == 2
    assert message in capsys.readouterr().err
