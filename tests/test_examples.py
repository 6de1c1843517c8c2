"""Runs the code blocks of the manual, in the order of each page, in a folder with `FILES` in it.

No shell is started. Installs, `make`, launch scripts, benchmarks and whatever names a server are
only checked, and training is a dry run. On real weights, the output that a page shows must be
right: the comment lines under a command, or a quoted string in the comment after an expression.
"""

import ast
import glob
import importlib
import io
import json
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from absl import flags

from jaxmem import Memory, ops
from jaxmem.backbone.shapes import SHAPES
from jaxmem.cli.arguments import Definer
from jaxmem.cli.main import run
from jaxmem.data import read_streams
from jaxmem.train import load_config
from tests.datasets import files
from tests.manual import PAGES, ROOT, blocks, commands
from tests.retrieval.helpers import write_tiny_bert

FACTS = "statement,question,answer\n" + "".join(
    f"Box {n} is in room {n + 20}.,Where is box {n}?,room {n + 20}\n" for n in range(12)
)
FILES = {
    "notes.txt": "The audit is on 14 March. Ilse Warnock has the keys.\n",
    "minutes.txt": "Priya owns the migration.\n",
    "facts.csv": FACTS,
    "notes.csv": FACTS,
}
ON_STATES = {"write", "ask", "recall", "list", "forget", "merge", "chat", "generate"}
# A later flag overrides an earlier one, so these shrink whatever the page asks for.
SHRUNK = {
    "strata": ["--ages=0,1", "--max_tokens=2"],
    "srrm": ["--loads=2", "--trials=1", "--max_tokens=2"],
    "qa": ["--limit=2", "--max_tokens=2"],
    "lmeb": [],
    "report": [],
    "train": ["--dry_run"],
    "study": ["--dry_run"],
}


def pages(*names):
    """Those with Python, if that is named, or with one of the named commands."""

    def has(page):
        used = {words[1] for words in all_commands(page) if words[0] == "jaxmem"}
        return (used | {kind for kind, _ in blocks(page)}).intersection(names)

    return pytest.mark.parametrize("page", [*filter(has, PAGES)], ids=lambda page: page.name)


def all_commands(page):
    scripts = (code for kind, code in blocks(page) if kind in ("bash", "sh"))
    return [words for script in scripts for words, _ in commands(script)]


def parse(name, *arguments):
    values = flags.FlagValues()
    importlib.import_module(f"jaxmem.cli.{name}").define_flags(Definer(values, name))
    values([name, *(word for word in arguments if not word.startswith("--config."))])


def check(words):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    match words:
        case ["jaxmem", *rest]:
            parse(*rest)
        case ["pip", "install", wanted]:
            folder, *extras = re.split(r"[\[,]", wanted.removesuffix("]"))
            assert (ROOT / folder / "pyproject.toml").is_file()
            assert set(extras) <= project["optional-dependencies"].keys()
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["python", "-m", module, *_]:
            assert importlib.util.find_spec(module)
        case ["echo", _, ">" | ">>", _]:
            pass
        case _:
            [script] = (word for word in words if word.startswith(("launch/", ".ci/")))
            assert (ROOT / script).is_file()
            if "--" in words:
                parse(*words[words.index("--") + 1 :])


def run_python(code, scope, outputs):
    if named := re.match(r"# (\w+\.py)\b", code):
        Path(named[1]).write_text(code)
    for statement in ast.parse(code).body:
        shown = re.search(r"  # ('.*')$", code.splitlines()[statement.end_lineno - 1])
        if outputs and shown and isinstance(statement, ast.Expr):
            assert eval(ast.unparse(statement), scope) == ast.literal_eval(shown[1])
        else:
            exec(compile(ast.Module([statement], []), "<the page>", "exec"), scope)


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """A function that does what a page says, with only the chosen kinds of command."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Who has the keys?\n")))

    unmade = set()  # The folders of commands that were not really run.

    def run_command(words, shown, chosen):
        values = {word.rpartition("=")[2] for word in words}
        runs = words[0] in chosen and not values & unmade and "://" not in " ".join(words)
        folders = ("--workdir=",) if runs else ("--workdir=", "--out=")
        unmade.update(word.partition("=")[2] for word in words if word.startswith(folders))
        if runs:
            arguments = [each for word in words for each in glob.glob(word) or [word]]  # noqa: PTH207
            capsys.readouterr()
            status = run([*arguments, *SHRUNK.get(words[0], ())])
            out, errors = capsys.readouterr()
            assert status == 0, f"{words}: {errors}"
            assert shown in ("", out), words

    def follow(page, chosen, *, outputs=False):
        scope = {"__name__": "page"}
        for kind, code in blocks(page):
            # TFDS would look for its data sets in the cloud.
            if kind == "python" and not re.search("://|tensorflow_datasets", code):
                run_python(code, scope, outputs)
            for words, shown in commands(code) if kind in ("bash", "sh") else ():
                if words[0] == "jaxmem":
                    run_command(words[1:], shown * outputs, chosen)
                elif words[0] == "echo":
                    with Path(words[3]).open("w" if words[2] == ">" else "a") as file:
                        print(words[1], file=file)

    return follow


@pytest.fixture(scope="module")
def tiny_shipped(episodic, tiny_memory, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    episodic.save(folder / "episodic")
    for name in ("associative", "smollm2-135m"):
        Memory.load(tiny_memory).save(folder / name)
    return folder


@pytest.fixture
def tiny(page, tiny_model, tiny_hybrid, tiny_shipped, tmp_path, monkeypatch):
    """Every model, shipped memory and data set is a tiny one. A folder hides a name on the hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("jaxmem.memory.weights._SHIPPED", tiny_shipped)
    (tmp_path / "HuggingFaceTB").mkdir()
    for size in ("135M", "360M", "1.7B"):
        (tmp_path / f"HuggingFaceTB/SmolLM2-{size}-Instruct").symlink_to(tiny_model)
    (tmp_path / "Qwen").mkdir()
    (tmp_path / "Qwen/Qwen3.5-0.8B").symlink_to(tiny_hybrid)
    (tmp_path / "MODEL").symlink_to(tiny_model)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_parses(page, tmp_path):
    for words in all_commands(page):
        check(words)
    for kind, code in blocks(page):
        assert kind in ("", "text", "bash", "sh", "python", "json", "jsonl", "csv", "toml")
        (file := tmp_path / f"block.{kind}").write_text(code)
        if kind in ("csv", "jsonl"):
            assert read_streams(file)
        elif kind == "toml" and "extends" in code:
            load_config(str(file))
        else:
            {"python": ast.parse, "json": json.loads, "toml": tomllib.loads}.get(kind, str)(code)


@pages("python", *ON_STATES)
def test_python_and_the_commands_on_states_run(page, follow, tiny):
    follow(page, ON_STATES)


@pytest.mark.real
@pages("python", *ON_STATES)
def test_they_give_what_is_shown_on_real_weights(page, follow):
    follow(page, ON_STATES, outputs=True)


@pytest.mark.slow
@pages(*SHRUNK)
def test_evaluations_and_dry_runs_run(page, follow, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMEM_DATA", str(files.write_all(tmp_path / "data")))
    files.write(tmp_path / "data/squad/dev-v1.1.json", files.squad())
    files.write(tmp_path / "locomo10.json", files.locomo())
    for name in ("intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"):
        write_tiny_bert(tmp_path / name)
    ring = runpy.run_path(ROOT / "examples/ring_rule/ring_rule.py")["Ring"]
    monkeypatch.setitem(ops.RULES, "ring", ring)  # In place of its install.
    for module in ("planning", "associative.footprint"):  # A plan is for the real model's shape.
        monkeypatch.setattr(f"jaxmem.train.{module}.shape_of", SHAPES.__getitem__)
    follow(page, {*ON_STATES, *SHRUNK})


@pytest.mark.slow
def test_the_benchmarks_take_their_flags():
    shown = {
        (*words[1:],) for page in PAGES for words in all_commands(page) if words[0] == "python"
    }
    for words in sorted(shown):
        subprocess.run([sys.executable, *words, "--only_check_args"], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    "line",
    ["jaxmem ask --stat=x Who", "jaxmem tell", "pip install .[gpu]", "make all", "rm notes.txt"],
)
def test_a_wrong_command_is_found(line):
    [(words, _)] = commands(f"{line}\n")
    with pytest.raises((AssertionError, flags.Error, ImportError, ValueError)):
        check(words)


def test_a_wrong_output_is_found():
    run_python("'a'.upper()  # 'A'", {}, outputs=True)
    with pytest.raises(AssertionError):
        run_python("'a'.upper()  # 'B'", {}, outputs=True)
