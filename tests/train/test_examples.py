import jax
import numpy as np
import pytest

from jaxmem import Memory, load_backbone
from jaxmem.data import Chunk, Evidence, Fact, Stream
from jaxmem.memory.associative import reading, writing
from jaxmem.memory.associative.readout import Move
from jaxmem.train.associative import teacher
from jaxmem.train.associative.examples.annotation import ExampleBuilder
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.inputs.sources import Sources
from tests.tiny import write_tiny_qwen
from tests.tiny_training import tiny_config

CITY = "Where does Ada live?"
STREAM = Stream(
    "by hand",
    [
        Chunk("Ada lives in Oslo.", (Fact(CITY, "Oslo", evidence=(Evidence(0, 13, 17),)),)),
        Chunk("Oslo is Ada's home.", (Fact(CITY, "Oslo", evidence=(Evidence(1, 0, 4),)),)),
        Chunk("Bo works for Ada.", (Fact("Who is Cy?", "unknown", "absent"),)),
        Chunk(
            "Ada moved to Rome.",
            (
                Fact(CITY, "Rome", evidence=(Evidence(3, 13, 17),)),
                Fact(
                    "Bo's boss's home?", "Rome", evidence=(Evidence(2, 13, 16), Evidence(3, 13, 17))
                ),
            ),
        ),
        Chunk("It rained."),
    ],
)


@pytest.fixture(scope="module")
def backbone(tiny_model):
    return load_backbone(tiny_model)


def test_anchors_stay_through_a_restatement_and_retire_at_a_replacement(backbone, tiny_model):
    config = tiny_config(tiny_model)
    facts = ExampleBuilder(backbone, config.memory, config.train, [0]).build(STREAM).facts
    decode = backbone.tokenizer.decode
    found = {
        (decode(targets[targets >= 0][:-1]).replace(" ", ""), born, last)
        for targets, born, last in zip(facts.targets, facts.born, facts.last, strict=True)
        if targets[-1] >= 0
    }
    assert found == {
        ("Oslo", 1, 3),
        ("Oslo", 2, -1),
        ("unknown", 3, -1),
        ("Rome", 4, 5),
        ("Ada->Rome", 4, 5),
    }


def test_every_copied_token_is_the_one_that_comes_next(backbone, tiny_model):
    config = tiny_config(tiny_model, "train.streams=12", "train.rows=8")
    for example in list(Mixture.of("train", config, backbone, Sources.open(config))):
        labels = example.labels
        copying = labels.move == Move.COPY
        assert copying.any()
        np.testing.assert_array_equal(
            example.chunks.ids.ravel()[labels.source[copying]],
            example.prompts.ids.ravel()[labels.place[copying] + 1],
        )
        assert (example.worth[labels.source[copying]] == 1).all()
        # An accelerator scores only as many tokens as there is room for labels.
        assert (example.facts.targets >= 0).sum() <= (labels.place >= 0).sum()


def test_training_and_use_give_the_backbone_the_same_tokens(tiny_model, tiny_memory, monkeypatch):
    question = " Where  is Zoe\u0308?"

    def chunk(number, text, answer):
        start = text.index(answer)
        evidence = (Evidence(number, start, start + len(answer)),)
        return Chunk(text, (Fact(question, answer, evidence=evidence),))

    chunks = [
        chunk(0, "  Zoe\u0308\u200b  is\nin Oslo", "Oslo"),
        chunk(1, "It rained all day long. " * 12 + "So\xa0Zoe\u0308 went to Rome", "Rome"),
        Chunk(""),
        chunk(3, "Zoë is in Bern!", "Bern"),
    ]
    memory, config = Memory.load(tiny_memory), tiny_config(tiny_model, "train.rows=8")
    example = ExampleBuilder(memory.backbone, config.memory, config.train, [0]).build(
        Stream("s", chunks)
    )
    trained = [example.chunks.ids.ravel()[row[row >= 0]].tolist() for row in example.places]
    trained = [ids for ids in trained if ids]

    written, asked, batches = [], [], writing.batches
    monkeypatch.setattr(writing, "batches", lambda ids, n: written.extend(ids) or batches([], n))
    state = memory.write_chunks(memory.empty(), [each.text for each in chunks])
    assert trained == written
    assert len(written) > len(chunks)

    decode = reading.decode
    monkeypatch.setattr(
        reading, "decode", lambda *a, **k: asked.append(a[4][a[5]]) or decode(*a, **k)
    )
    memory.ask(state, question)
    answers = []
    for places, targets in zip(example.facts.places[:3], example.facts.targets, strict=False):
        row, column = divmod(places[-1], config.memory.chunk_tokens)
        ids, segments = (each[row] for each in example.prompts)
        answer = targets[targets >= 0][:-1].tolist()
        assert ids[segments == segments[column]].tolist() == asked[0].tolist() + answer
        answers.append(memory.backbone.tokenizer.decode(answer).strip())
    assert answers == ["Oslo", "Rome", "Bern"]


def test_the_teacher_reads_a_stream_for_as_long_as_the_fact_is_true(backbone, tiny_model):
    config, tutor = tiny_config(tiny_model), teacher.Teacher("", backbone, None)

    def taught(changed):
        chunks = list(STREAM.chunks)
        chunks[changed] = Chunk(chunks[changed].text[:-1] + "!", chunks[changed].facts)
        example = ExampleBuilder(backbone, config.memory, config.train, [0]).build(
            Stream("s", chunks)
        )
        return tutor.predict(example).expected_rows[example.facts.born == 1].astype(np.float32)

    while_true, once_replaced, later = map(taught, (2, 3, 4))
    np.testing.assert_array_equal(once_replaced, later)
    assert np.abs(while_true - later).max() > 0


def test_another_model_teaches_as_it_would_answer_a_plain_prompt(backbone, tiny_model, tmp_path):
    other = write_tiny_qwen(tmp_path / "other", seed=1, hidden_size=32, vocab_size=496)
    tutor = teacher.Teacher(str(other), backbone, tmp_path / "cache")
    config = tiny_config(tiny_model)
    start = Stream("s", STREAM.chunks[:3])
    example = ExampleBuilder(backbone, config.memory, config.train, [0]).build(start)
    lines = [
        *(statement for statement, _, _ in teacher.DEMONSTRATIONS),
        *(chunk.text for chunk in STREAM.chunks[:3]),
        *(f"{question}\nAnswer: {answer}" for _, question, answer in teacher.DEMONSTRATIONS),
        f"{CITY}\nAnswer: Oslo",
    ]
    parts = (part for line in lines for part in f" {line}".split("\n"))
    [line_break] = backbone.tokenizer.encode("\n")
    ids = [i for part in parts for i in (line_break, *backbone.tokenizer.encode(part))]
    [fact] = np.flatnonzero(example.facts.born == 1)
    scored = example.facts.targets[fact] >= 0
    chances = jax.nn.softmax(tutor.backbone.logits([ids])[0, -scored.sum() :])
    head = backbone.decoder.head_weights[:496]
    expected = chances @ head.at[line_break].set(head[backbone.end_ids[0]])
    rows = tutor.predict(example).expected_rows[fact, scored].astype(np.float32)
    np.testing.assert_allclose(rows, expected, atol=0.005 * np.abs(expected).max())
