"""The plumbing of the benchmark on natural text, and its peer."""

import pytest
from absl import flags

from benchmarks.peers import extractive as peer
from benchmarks.quality import natural_text
from jaxmem import InputError
from jaxmem.evaluate import Reader
from jaxmem.evaluate.runs import load_run
from tests.datasets import files


class Red(Reader):
    """Knows one answer, if it has read it."""

    def __init__(self):
        self.written, self.asked = [], []

    def empty(self):
        return ""

    def write(self, state, chunks):
        self.written += chunks
        return " ".join([state, *chunks])

    def answer(self, states, questions, max_tokens):
        self.asked += questions
        return ["red" if "is red" in state else "unknown" for state in states]


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("JAXMEM_DATA", str(files.write_all(tmp_path / "data")))
    files.write(tmp_path / "data/squad/dev-v1.1.json", files.squad())
    return tmp_path / "out"


def parsed(*arguments):
    natural_text.define_flags(values := flags.FlagValues())
    values(["natural_text", *arguments])
    return values


@pytest.mark.parametrize(
    ("name", "chunks", "score", "n"),
    [("squad", 3, "66.7%", "3"), ("squad-all", 3, "33.3%", "3"), ("absent", 1, "100.0%", "1")],
)
def test_a_state_is_written_once_and_asked_at_its_end(out, name, chunks, score, n):
    rows = natural_text.measure(reader := Red(), name, out, 500)
    assert (len(reader.written), rows[0][1].split()[0], rows[0][2]) == (chunks, score, n)
    assert natural_text.measure(again := Red(), name, out, 500) == rows
    assert again.written == again.asked == []


def test_one_state_is_asked_the_same_sample_as_many(out):
    for name in ("squad", "squad-all"):
        natural_text.measure(Red(), name, out, 2)
    many, one = ({i["id"] for i in load_run(out / n).items()} for n in ("squad", "squad-all"))
    assert many == one and len(one) == 2


def test_the_table_has_every_measure(out, monkeypatch):
    monkeypatch.setattr(peer, "reader", Red)
    table = natural_text.run(parsed(f"--out={out}", "--reader=peer"))
    assert {path.parent.name for path in out.glob("peer/*/results.json")} == {
        *natural_text.MEASURES
    }
    official, lenient, answerable = table.rows[4:7]
    assert official[1] == "0.0%" != lenient[1]
    assert int(answerable[2]) < int(official[2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--measures=sqaud"], "sqaud"),
        (["--reader=peer", "--memory=episodic"], "either"),
        (["--reader=peer", "--state_bytes=9"], "no effect"),
    ],
)
def test_mistakes_are_named(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        natural_text.run(parsed(f"--out={tmp_path}", *arguments))


def test_the_peer_reads_headed_sentences_in_their_order():
    reader = peer.Peer(lambda question, context: context)
    chunks = ["(2 May 2021) Jo Lund and Al: Hello. We sail.", "It rains.", "So we said: ok. Sails!"]
    state = reader.write(reader.empty(), chunks)
    heading = "(2 May 2021) Jo Lund and Al:"
    states, questions = [state] * 3 + [reader.empty()], ["Sailing?", "Who?", "Snow?", "Sailing?"]
    assert reader.answer(states, questions, 32) == [
        f"{heading} Hello. {heading} We sail. So we said: ok. Sails!",
        *["unknown"] * 3,
    ]


@pytest.mark.real
@pytest.mark.peers
def test_the_peer_finds_a_span_beyond_its_first_window():
    pytest.importorskip("torch")
    context = "The town lies on a river, and has a market every week. " * 50
    context += "The viaduct was designed by Edmund Farrow in 1859."
    assert peer.Extractor()("who designed the viaduct", context) == "Edmund Farrow"
