"""What the episodic memory is taught, and a whole run on the tiny model."""

import jax
import numpy as np
import pytest

from jaxmem import InputError, Memory
from jaxmem.data import Chunk, Evidence, Fact, Stream
from jaxmem.data.synthetic.documents import documents
from jaxmem.memory.episodic import slots
from jaxmem.train import load_config, train
from jaxmem.train.episodic import finding
from jaxmem.train.episodic.corpus import Corpus
from jaxmem.train.episodic.questions import annotated
from jaxmem.train.episodic.reading import RowBuilder
from jaxmem.train.inputs.feeding import stacked
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.retention import ARMS
from jaxmem.train.workdir import read_metrics
from tests.tiny_training import episodic_config, stopped_after

SHORT = [
    *("warmup.steps=3", "warmup.batch=2", "warmup.rows=64", "warmup.chunks=8"),
    *("train.steps=40", "train.batch=2", "train.learning_rate=0.02", "calibration=120"),
]


@pytest.fixture(scope="module")
def corpus(tiny_model, episodic):
    return Corpus(Sources.open(episodic_config(tiny_model)), episodic.backbone.tokenizer)


def questions(episodic, *chunks, **options):
    return annotated(Stream("s", chunks), episodic.backbone.tokenizer, **options)


def test_evidence_finds_its_sentence_whatever_the_spacing(episodic):
    text = "Title\n=====\n\n  Bo  sings.\u00a0 Cem  hums. Bo rests."
    fact = Fact("Who hums?", "Cem", evidence=(Evidence(0, text.index("Cem"), text.index("  h")),))
    entries, [question], _ = questions(episodic, Chunk(text, (fact,)))
    assert [entries[at].tokens.text for at, _ in question.spans] == ["Cem hums."]


def test_a_changed_fact_is_taught_with_its_old_value_in_sight(episodic):
    chunks = [
        Chunk(f"Bo is in {town}.", (Fact("Where is Bo?", town, evidence=(Evidence(at, 9, 13),)),))
        for at, town in enumerate(["Oslo", "Rome"])
    ]
    [question] = questions(episodic, *chunks).questions
    assert (question.spans, question.evidence) == (((1, "Rome"),), (0, 1))


def test_a_later_mention_is_taught_if_the_question_is_about_it(episodic):
    fact = Fact("Where did the fleet anchor?", "Oslo", evidence=(Evidence(0, 0, 4),))
    chunk = Chunk("Oslo is old. The fleet anchored at Oslo.", (fact,))
    assert questions(episodic, chunk, first_mentions=True).questions[0].evidence == (1,)


def test_a_reworded_answer_is_taught_only_if_a_span_is_close(episodic):
    facts = (Fact("Why?", "He wanted golden apples."), Fact("How?", "By magic."))
    _, [question], unquoted = questions(
        episodic, Chunk("So he wants the golden apple for tea.", facts)
    )
    assert (question.spans, unquoted) == (((0, "wants the golden apple"),), 1)


def test_nearly_every_question_on_the_documents_can_be_taught(episodic):
    some = [annotated(stream, episodic.backbone.tokenizer) for stream in documents()[::12]]
    assert sum(each.unquoted for each in some) < 0.1 * sum(len(each.questions) for each in some)


def test_a_row_points_at_its_answers(corpus, episodic):
    examples = RowBuilder(corpus, episodic.answerer)
    source, checked = corpus.sources[1], 0
    for number in range(8):
        row = examples.row(source, number, 0.0)
        answers = {
            text.lower()
            for draw in range(6 * number, 6 * number + 6)
            if (posed := examples.posed(source, draw, False))
            for _, text in posed[1].spans
        }
        for first, last in row.targets[(row.targets[..., 0] > 0) & (row.targets[..., 1] < 256)]:
            assert (
                episodic.backbone.tokenizer.decode(row.page.ids[first : last + 1]).strip().lower()
                in answers
            )
            checked += 1
        assert row.shares.sum() == pytest.approx(row.page.segments.max())
    assert checked > 4


@pytest.mark.parametrize("arm", ["none", "gmr", "distill"])
def test_the_retention_term_is_what_reaches_worth(corpus, episodic, tiny_model, arm):
    index, blank = episodic.answerer.index, slots.blank_slots(128, 8, 512)
    batch = stacked([finding.make_example(corpus, index, blank, 8, corpus.sources[0], 0)])
    config = episodic_config(tiny_model, f"loss.arm={arm}", "loss.absorption=0")
    objective = finding.FinderObjective(config.warmup, config.loss)
    slopes = jax.jit(jax.grad(lambda *given: objective.totals(*given)["loss"]))(
        index.finder, episodic.backbone.decoder, batch, jax.random.key(0)[None]
    )
    assert np.any(slopes.appraise.kernel[...]) == bool(ARMS[arm].loss)
    assert np.any(slopes.key.kernel[...])


def test_its_sources_are_refused_to_an_associative_memory():
    with pytest.raises(InputError, match="everyday, which is for episodic memories"):
        load_config("smoke", ["data.sources.0.name=everyday"])


@pytest.mark.slow
def test_a_run_learns_and_resumes_to_the_same_weights(tiny_model, tmp_path):
    config = episodic_config(tiny_model, *SHORT, "save_every=2")
    train(config, tmp_path / "whole")
    losses = [row["loss"] for row in read_metrics(tmp_path / "whole") if row["phase"] == "train"]
    assert np.mean(losses[-5:]) < 0.8 * np.mean(losses[:3])

    for steps in (2, 9):
        with stopped_after(steps), pytest.raises(KeyboardInterrupt):
            train(config, tmp_path / "stopped")
    train(config, tmp_path / "stopped")
    whole, stopped = (Memory.load(tmp_path / name) for name in ("whole", "stopped"))
    assert whole.describe() == stopped.describe()
    assert np.count_nonzero(whole.network.calibration.weights[...]) > 3
