import base64
import html.parser
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from jaxmem import InputError
from jaxmem.cli.main import run
from jaxmem.data import Chunk, Fact, Stream
from jaxmem.evaluate import run_qa, run_strata
from jaxmem.evaluate.qa.own_questions import OwnQuestions
from jaxmem.report import format_results, save_retention_plot, write_report
from jaxmem.report.tables import Table
from tests.evaluate.oracles import LastChunks, Perfect, numbered_stream

SAMPLES = Path(__file__).parent / "samples"
MARKUP = '<i id="x">$\\b$ 東&amp;'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def plot_texts(self):
        prefix = "data:image/svg+xml;base64,"
        assert all(address.startswith(prefix) for address in self.addresses)
        images = (base64.b64decode(address.removeprefix(prefix)) for address in self.addresses)
        return ["".join(ElementTree.fromstring(image).itertext()) for image in images]


def test_text_from_users_and_models_stays_text(tmp_path):
    class Marked(Perfect):
        name = f"_{MARKUP}"

        def look_up(self, state, question):
            return f"reply {MARKUP}\ud800"

    fact = Fact(f"question {MARKUP}", "answer </td><script>", kind=f"{MARKUP}\x1b")
    run_strata(Marked([]), [Stream(MARKUP, [Chunk(MARKUP, (fact,))])], tmp_path)
    page = Page(write_report(tmp_path))
    assert page.tags.isdisjoint({"i", "script", "link"})
    for text in (f"question {MARKUP}", f"reply {MARKUP}", "answer </td><script>", "not learnt"):
        assert text in page.text
    assert [MARKUP in text for text in page.plot_texts()] == [True] * 3
    assert "\x1b" not in format_results(tmp_path)


def test_no_command_prints_the_control_characters_of_a_name(tmp_path, monkeypatch, capsys):
    name = "a\x1b[2J\x07\r\u202eb"
    streams = [numbered_stream(1, tail=0)]
    run_qa(Perfect(streams), OwnQuestions.of(streams, name), tmp_path)
    assert "a [2J   b: 1 questions" in format_results(tmp_path)
    monkeypatch.setattr("jaxmem.cli.generate.run", lambda *_: print(name))
    assert run(["generate", "--model=m"]) == 0
    assert capsys.readouterr().out == "a\\x1b[2J\\x07\\r\\u202eb\n"


def test_runs_are_overlaid_under_distinct_names(tmp_path, capsys):
    streams = [numbered_stream(4, tail=8)]
    folders = [tmp_path / "short", tmp_path / "long"]
    for folder, count in zip(folders, (2, 100), strict=True):
        run_strata(LastChunks(streams, count), streams, folder, ages=[1, 2, 8])
    assert run(["report", *map(str, folders), f"--out={tmp_path / 'both.html'}"]) == 0
    assert "| 8 | 0.0% (0-49) | 100.0% (51-100) |" in " ".join(capsys.readouterr().out.split())
    page = Page(tmp_path / "both.html")
    assert all(f"LastChunks, {folder.name}" in page.plot_texts()[0] for folder in folders)
    assert "LastChunks, short: 4 failed" in page.text
    assert "same data" not in page.text
    assert "same data" in format_results([folders[0], SAMPLES / "strata"])
    assert save_retention_plot(folders, tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_runs_of_format_version_1_still_open(tmp_path):
    page = Page(write_report([SAMPLES / "strata", SAMPLES / "srrm"], tmp_path / "page.html"))
    for text in ("STRATA and SRRM", "forgotten", "omitted", "published: Qwen2.5-1.5B", "0.50"):
        assert text in page.text
    assert "Reconstruction" in page.plot_texts()[-1]


@pytest.mark.parametrize(("protocol", "text"), [("qa", "adversarial"), ("lmeb", "fruit")])
def test_other_runs_of_format_version_1_still_open(tmp_path, protocol, text):
    assert text in Page(write_report(SAMPLES / protocol, tmp_path / "page.html")).text


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match="no retention to plot"):
        save_retention_plot(SAMPLES / "srrm", tmp_path / "a.png")
    with pytest.raises(InputError, match="only with LMEB"):
        write_report(SAMPLES / "srrm", tmp_path / "a.html", mteb="scores.csv")
    results = Path(shutil.copytree(SAMPLES / "strata", tmp_path / "edited")) / "results.json"
    results.write_text(results.read_text().replace('"half_life"', '"half"'))
    with pytest.raises(InputError, match="lack the key 'half_life'"):
        format_results(tmp_path / "edited")


def test_a_table_prints_as_markdown():
    lines = str(Table(["Name", "n"], [["a|b\nc", "1000"]])).splitlines()
    assert lines == ["| Name   |    n |", "|:-------|-----:|", r"| a\|b c | 1000 |"]


@pytest.mark.parametrize("name", ["keep.csv", "keep.JSONL", "keep.txt", "keep.state", "keep"])
def test_a_page_never_replaces_another_kind_of_file(tmp_path, capsys, name):
    (kept := tmp_path / name).write_text("a,b")
    assert run(["report", str(SAMPLES / "qa"), f"--out={kept}"]) == 2
    assert "must name a page" in capsys.readouterr().err
    assert kept.read_text() == "a,b"


def test_a_page_without_a_suffix_can_be_written_again(tmp_path):
    for _ in range(2):
        assert "table" in Page(write_report(SAMPLES / "qa", tmp_path / "page")).tags
    with pytest.raises(InputError, match="must name a page"):
        write_report(SAMPLES / "qa", tmp_path / "new.csv")
