"""SRRM on statements that are given, not generated."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError
from jaxmem.cli.main import run
from jaxmem.data import Chunk, Fact, Stream, open_dataset
from jaxmem.data.synthetic.fact_lists import fact_list
from jaxmem.evaluate import run_srrm
from jaxmem.evaluate.runs import load_run
from jaxmem.evaluate.srrm.restatement import score_restatement
from jaxmem.evaluate.srrm.statements import statements
from tests.evaluate.oracles import Perfect, RecitesHalf

ROWS = [
    ("The Tarn bridge, begun in 1794, took nine years to finish.", "When was it begun?", "1794"),
    ("Dr. Okafor moved the clinic to St. Ives after the flood.", "Where is it now?", "St. Ives"),
    ("Good news. The spare key is under the blue pot.", "Where is the key?", "the blue pot"),
    ("Night trains do not stop at Crewe.", "Do night trains stop at Crewe?", "no"),
]
CHUNKS = [Chunk(text, (Fact(question, answer),)) for text, question, answer in ROWS]


def outcomes(text, chunks=CHUNKS):
    return "".join(outcome[0] for outcome in score_restatement(chunks, text).outcomes)


@given(
    rows=st.permutations(ROWS),
    form=st.sampled_from(["{t}\n", "{t} ", "{n}. {t}\n", "- **{t}**\n", "Fact {n}: {t}\n\n"]),
)
def test_any_order_and_layout_is_accepted(rows, form):
    body = "".join(form.format(n=n, t=row[0]) for n, row in enumerate(rows, 1))
    scores = score_restatement(CHUNKS, f"Sure! Here they are:\n{body}\nI hope this helps!")
    assert scores.outcomes == ["restated"] * 4
    assert (scores.repeated, scores.invented) == (0, 0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Work on the Tarn bridge began in 1794 and took nine years.", "rooo"),
        ("The Tarn bridge took nine years to finish.", "oooo"),
        ("It was in 1794.", "oooo"),
        ("The Tarn bridge, begun in 1749, took nine years to finish.", "oooo"),
        ("Dr. Okafor never moved the clinic to St. Ives after the flood.", "oooo"),
        ("Night trains stop at Crewe.", "oooo"),
        ("Night trains don't stop at Crewe.", "ooor"),
        ("The spare key is under St. Ives.", "ooco"),
        ("The spare key is under St. Ives. The spare key is under the blue pot.", "ooco"),
    ],
)
def test_the_rule(text, expected):
    assert outcomes(text) == expected


def test_repeats_and_inventions_are_counted():
    text = f"1. {ROWS[0][0]}\n2. {ROWS[0][0]}\n3. Otters juggle pebbles.\n4. Dr. Okafor mo"
    scores = score_restatement(CHUNKS, text, truncated=True)
    assert (scores.statements, scores.repeated, scores.invented) == (3, 1, 1)


@pytest.mark.parametrize("seed", range(4))
def test_shared_wording_and_heaps_of_words_earn_next_to_nothing(seed):
    chunks = fact_list(50, seed)
    facts = [chunk.facts[0] for chunk in chunks]
    assert outcomes("\n".join(chunk.text for chunk in chunks), chunks) == "r" * 50
    strangers = [c.text.replace(f.subject, "Zed Nemo") for c, f in zip(chunks, facts, strict=True)]
    swapped = [c.text.replace(facts[i].answer, facts[i - 1].answer) for i, c in enumerate(chunks)]
    assert "r" not in outcomes("\n".join(strangers), chunks) + outcomes("\n".join(swapped), chunks)
    heap = " ".join(chunk.text.rstrip(".") for chunk in chunks)
    assert outcomes(f"{heap}\n" * 50, chunks).count("r") <= 1


@given(st.text(), st.text(min_size=1), st.text())
def test_any_text_can_be_scored(reply, statement, answer):
    assert len(outcomes(reply, [*CHUNKS, Chunk(statement, (Fact("What?", answer),))])) == 5


def test_the_last_statement_of_a_question_holds_and_no_text_comes_twice():
    later = Chunk(
        "The key is in the shed.", (Fact("where is the key", "shed"), Fact("In?", "shed"))
    )
    unasked = [Chunk("Rain."), Chunk("Snow.", (Fact("Who won?", "unknown"),))]
    found = statements([Stream("s", [*CHUNKS, later, *unasked])])
    assert found == [CHUNKS[0], CHUNKS[1], CHUNKS[3], Chunk(later.text, later.facts[:1])]


@pytest.mark.parametrize(("reader", "restated"), [(Perfect, 1), (RecitesHalf, 0.5)])
def test_known_readers_get_their_scores(tmp_path, reader, restated):
    streams = [Stream("s", CHUNKS)]
    results = run_srrm(reader(streams), tmp_path, loads=[2, 4], streams=streams)
    assert (results["retrieval"], results["reconstruction"]) == (1, restated)
    assert results["settings"]["data"]["statements"] == 4
    with pytest.raises(InputError, match=r"a load of 5 needs .* the data has 4"):
        run_srrm(reader(streams), tmp_path / "more", loads=[5], streams=streams)


def test_the_command_takes_a_table_and_squad(tiny_model, tmp_path):
    (table := tmp_path / "notes.tsv").write_text(
        "\n".join(map("\t".join, [("statement", "question", "answer"), *ROWS]))
    )
    context = " ".join(row[0] for row in ROWS) + " The flood came in May."
    asked = {"When?": "1794", "Where?": "St. Ives", "After what?": "flood"}  # The last is twice.
    qas = [
        {"id": q, "question": q, "answers": [{"text": a, "answer_start": context.index(a)}]}
        for q, a in asked.items()
    ]
    squad = {"data": [{"title": "t", "paragraphs": [{"context": context, "qas": qas}]}]}
    (tmp_path / "squad.json").write_text(json.dumps(squad))
    common = ["srrm", f"--model={tiny_model}", "--loads=2", "--trials=1", "--tokens_per_fact=1"]
    assert run([*common, f"--data={table}", f"--out={tmp_path / 'a'}"]) == 0
    assert load_run(tmp_path / "a").results["settings"]["data"]["file"] == "notes.tsv"
    data = ["--dataset=squad", f"--data={tmp_path / 'squad.json'}"]
    assert run([*common, *data, f"--out={tmp_path / 'b'}"]) == 0
    *_, recital = load_run(tmp_path / "b").items()
    assert set(recital["given"]) == {ROWS[0][0], ROWS[1][0]}


@pytest.mark.real
def test_lists_of_squad_sentences_restate_themselves(real_data):
    pool = statements(open_dataset("squad", real_data / "squad", chunk_words=2000))
    assert len(pool) > 5000
    for seed in range(10):
        chunks = random.Random(seed).sample(pool, 50)
        reply = "\n".join(f"{n}. {chunk.text}" for n, chunk in enumerate(chunks, 1))
        assert outcomes(reply, chunks) == "r" * 50
