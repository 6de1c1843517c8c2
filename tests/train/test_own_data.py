"""Training on a user's own file."""

import json
import logging

import pytest

from jaxmem import InputError, load_backbone
from jaxmem.cli.main import run
from jaxmem.data import Chunk, Fact, Stream
from jaxmem.data.evidence import with_evidence
from jaxmem.train.associative.examples.coverage import report_coverage
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.inputs.sources import Sources
from tests.datasets import files
from tests.tiny_training import tiny_config, tiny_flags

HEADER = "statement,question,answer\n"
BOXES = "".join(f"Box {n} holds w{n}x,In {n}?,w{n}x\n" for n in range(20))


@pytest.fixture(scope="module")
def backbone(tiny_model):
    return load_backbone(tiny_model)


@pytest.fixture
def config_of(tiny_model, tmp_path):
    def make(text, *overrides, name="file"):
        (path := tmp_path / "mine.txt").write_text(text)
        source = (f"data.sources.0.name={name}", f"data.sources.0.path={path}")
        return tiny_config(tiny_model, *source, "warmup.steps=0", *overrides)

    return make


def answers(config, backbone):
    examples = list(Mixture.of("train", config, backbone, Sources.open(config)))
    rows = (row for example in examples for row in example.facts.targets)
    return {backbone.tokenizer.decode(row[row >= 0][:-1]).strip() for row in rows if row[-1] >= 0}


def test_a_long_stream_is_trained_on_to_its_end(config_of, backbone):
    config = config_of(HEADER + BOXES, "train.streams=12", "train.chunks=4")
    assert answers(config, backbone) == {f"w{n}x" for n in range(20)}


def test_a_file_in_squad_s_layout(config_of, backbone):
    config = config_of(json.dumps(files.squad()), name="squad")
    assert answers(config, backbone) == {"1850", "unknown", "red"}


@pytest.mark.parametrize(
    ("texts", "answer", "quoted"),
    [
        (["Ann writes C and C++."], "c++", "C++"),
        (["It is 5 now, and was -5."], "-5", "-5"),
        (["Ann lives in Oslo, they say."], "Oslo.", "Oslo"),
        (["Ann read Dune."], '"Dune"', "Dune"),
        (["安娜住在北京。"], "北京", "北京"),
        (["Ann lives in Oslo.", "Bo lives with Ann."], "Oslo", "Oslo"),
        (["Ann lives in Osloe."], "Oslo", None),
        (["Bo has no cat.", "Ann is away."], "no", None),
    ],
)
def test_answers_are_found_as_they_are_typed(texts, answer, quoted):
    chunks = [*map(Chunk, texts[:-1]), Chunk(texts[-1], (Fact("What?", answer),))]
    [fact] = with_evidence(Stream("s", chunks)).chunks[-1].facts
    assert [texts[n][start:end] for n, start, end in fact.evidence] == [quoted] * bool(quoted)


def test_every_fact_that_is_left_out_is_counted_with_its_cause(config_of, backbone, caplog):
    code = "x9" * 20
    rows = [
        "Ann is in Oslo.,Where is Ann?,Oslo",
        "It rains.,Who is Cy?,unknown",
        "Bo is tall.,Is Bo tall?,yes",
        f"It is {code}.,What is it?,{code}",
        f"Cy is 5.,How old {'z9 ' * 80}?,5",
        "Di lives with Ann.,Where is Di?,Oslo",
    ]
    text = HEADER + "\n".join(rows)

    def report(*overrides):
        config = config_of(text, "train.chunks=5", *overrides)
        caplog.clear()
        with caplog.at_level(logging.INFO, "jaxmem"):
            report_coverage("train", Mixture.of("train", config, backbone, Sources.open(config)))
        [message] = [message for message in caplog.messages if "mine.txt" in message]
        return message

    assert report().endswith(
        "the train phase uses 2 of the 6 facts. 4 cannot be trained on: "
        "1 whose answer is not in the text word for word; "
        "1 whose answer lies in an earlier example (raise train.rows and train.chunks); "
        "1 whose answer is too long; 1 whose question and answer do not fit in a row."
    )
    assert "in examples that are never drawn" in report("train.steps=1")


@pytest.mark.parametrize(
    ("rows", "message"),
    [("It rains.,,\n", "no questions"), ("Bo is tall.,Is Bo tall?,yes\n", "none of the 1 facts")],
)
def test_a_file_with_nothing_to_teach_is_refused(config_of, rows, message):
    with pytest.raises(InputError, match=message):
        Sources.open(config_of(HEADER + rows))


def test_the_command_records_the_file_and_notices_an_edit(tiny_model, tmp_path, capsys):
    (path := tmp_path / "mine.csv").write_text(HEADER + BOXES)
    steps = ["--config.warmup.steps=0", "--config.train.steps=0"]
    command = ["train", *tiny_flags(tiny_model), *steps, f"--workdir={tmp_path / 'run'}"]
    assert run([*command, f"--data={path}"]) == 0
    [source] = json.loads((tmp_path / "run/config.json").read_text())["config"]["data"]["sources"]
    assert (source["name"], source["path"]) == ("file", str(path))
    path.write_text(HEADER + BOXES.replace("Box", "Bag"))
    assert run([*command, f"--data={path}"]) == 2
    assert "changed" in capsys.readouterr().err
    assert run([*command, "--data=nowhere.csv"]) == 2
    assert "nowhere.csv does not exist" in capsys.readouterr().err
