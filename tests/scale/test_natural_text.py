"""The plumbing of the benchmark on natural text, and its peer."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.peers import extractive as peer
from benchmarks.quality import everyday, natural_text
from jaxmem.data import Fact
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


def boats(texts):
    """An encoder that knows one meaning."""
    return np.array([[float("yacht" in x or "boat" in x)] for x in texts]).reshape(-1, 1)


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("JAXMEM_DATA", str(files.write_all(tmp_path / "data")))
    files.write(tmp_path / "data/squad/dev-v1.1.json", files.squad())
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("name", "chunks", "score", "n"),
    [("squad", 3, 2 / 3, 3), ("squad-all", 3, 1 / 3, 3), ("absent", 1, 1, 1)],
)
def test_a_state_is_written_once_and_asked_at_its_end(out, name, chunks, score, n):
    rows = natural_text.measure(reader := Red(), name, out, 500)
    [row] = rows.values()
    assert (len(reader.written), row["Score"][0], row["Questions"]) == (chunks, score, n)
    assert natural_text.measure(again := Red(), name, out, 500) == rows
    assert again.written == again.asked == []


def test_one_state_is_asked_the_same_sample_as_many(out):
    for name in ("squad", "squad-all"):
        natural_text.measure(Red(), name, out, 2)
    many, one = ({i["id"] for i in load_run(out / n).items()} for n in ("squad", "squad-all"))
    assert many == one and len(one) == 2


def test_every_measure_has_its_row(out):
    figures = natural_text.score(Red(), list(natural_text.MEASURES), out, 500, "test")
    assert figures.keys() > {*natural_text.MEASURES.values()}
    lenient = figures["LoCoMo, with any abstention accepted"]
    assert figures["LoCoMo"]["Score"][0] == 0 < lenient["Score"][0]


def test_the_peers_threshold_is_chosen_on_validation_questions(out, monkeypatch):
    def measure(reader, name, out, limit, split):
        threshold = reader.describe()["threshold"] or 0
        score = -abs(threshold - {"validation": 5, "test": 9}[split])
        return {natural_text.MEASURES[name]: {"Score": [score]}}

    monkeypatch.setattr(peer, "Extractor", lambda: print)
    monkeypatch.setattr(natural_text, "load_encoder", lambda _: SimpleNamespace(encode=boats))
    monkeypatch.setattr(natural_text, "measure", measure)
    assert natural_text.score_peer(["locomo"], out, 500, "test") == {
        "threshold": 5,
        "figures": {"LoCoMo": {"Score": [-9], natural_text.WITH_THRESHOLD: [-4]}},
    }


@pytest.mark.parametrize(("threshold", "reply"), [(None, "Oslo"), (3, "Oslo"), (4, "unknown")])
def test_the_peer_abstains_below_its_threshold(threshold, reply):
    reader = peer.Peer(lambda question, context: (3, "Oslo"), boats, threshold)
    state = reader.write(reader.empty(), ["Ada lives in Oslo."])
    assert reader.answer([state], ["Where is Ada?"], 32) == [reply]


def test_the_peer_reads_headed_sentences_in_their_order():
    reader = peer.Peer(lambda question, context: (0, context), boats)
    chunks = ["(2 May 2021) Jo Lund and Al: Hello. We sail.", "It rains.", "So we said: ok. Sails!"]
    state = reader.write(reader.empty(), chunks)
    heading = "(2 May 2021) Jo Lund and Al:"
    states, questions = [state] * 3 + [reader.empty()], ["Sailing?", "Who?", "Snow?", "Sailing?"]
    assert reader.answer(states, questions, 32) == [
        f"{heading} Hello. {heading} We sail. So we said: ok. Sails!",
        *["unknown"] * 3,
    ]


def test_the_peer_finds_a_sentence_by_its_meaning():
    reader = peer.Peer(lambda question, context: (0, context), boats)
    state = reader.write(reader.empty(), ["The yacht leaks.", "It rains."])
    assert reader.answer([state], ["Which boat?"], 32) == ["The yacht leaks."]


@pytest.mark.parametrize(
    ("reply", "answer", "is_right"),
    [
        ("in Riga", "Riga", True),
        ("14 March 2025", "13 March 2025", False),
        ("Riga, Oslo, Bern or Rome", "Riga", False),
        ("an unknown", "unknown", False),
        ("unknown", "unknown", True),
    ],
)
def test_an_everyday_reply_needs_the_answers_words_and_numbers(reply, answer, is_right):
    assert everyday.is_right(reply, Fact("?", answer)) == is_right


@pytest.mark.real
@pytest.mark.peers
def test_the_peer_finds_a_span_beyond_its_first_window():
    pytest.importorskip("torch")
    context = "The town lies on a river, and has a market every week. " * 50
    context += "The viaduct was designed by Edmund Farrow in 1859."
    assert peer.Extractor()("who designed the viaduct", context)[1] == "Edmund Farrow"
