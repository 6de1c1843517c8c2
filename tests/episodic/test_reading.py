"""Recall, the reader's page, and the replies that can be copied from it."""

import jax
import numpy as np
import pytest

from jaxmem import InputError
from jaxmem.memory.episodic import adapters, pages, recall, replies
from jaxmem.memory.episodic.answering import Answerer, within
from jaxmem.memory.episodic.extractor import Extractor
from jaxmem.text.words import unbreakable

FILLER = " ".join(f"Shelf {number} holds pale jars." for number in range(60))


@pytest.fixture(scope="module")
def answerer(episodic):
    return episodic.answerer


def extractor_input(answerer, memory, text, question, **labels):
    state = memory.write(memory.empty(), FILLER)
    contents = memory.contents(memory.write(memory.write(state, text, **labels), FILLER[9:]))
    recalled = recall.recall(answerer.index, contents, question)
    return pages.fitted(memory.backbone.tokenizer, contents, recalled, 200, 256)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("order 4417", 1),
        ("ORDER 4471?", 0),
        ("who LIVED with oona kerr", 2),
        ("what did Bo say", 3),
    ],
)
def test_recall_matches_words_exactly(episodic, query, found):
    written = ["Order 4471 is late.", "Order 4417 is lost.", "Oona Kerr lives here.", "Hello all."]
    state = episodic.feed(episodic.write(episodic.empty(), FILLER), written[:3])
    best = episodic.recall(episodic.write(state, written[3], speaker="Bo"), query, limit=3)
    assert best[0].text == written[found]
    assert [each.score for each in best] == sorted((each.score for each in best), reverse=True)


@pytest.mark.parametrize(
    ("text", "question", "context"),
    [
        ("Oona Kerr rang. She wants a piano.", "Who wants a piano?", "Oona Kerr rang. She wants"),
        (
            "(1 May 2020) Oona: Good day to all. A piano came.",
            "When? A piano?",
            "(1 May 2020) Oona: ",
        ),
        ("## 2.4\n- one\n- two\n### Fixed\n- three\n- the piano", "piano", "## 2.4\n"),
        (f"Oona pays Tuv. {FILLER[18:400]} Tuv sells figs.", "Whom does Oona pay?", "Tuv sells"),
    ],
)
def test_a_sentence_comes_with_its_context(answerer, episodic, text, question, context):
    assert context in extractor_input(answerer, episodic, text, question).text


def test_the_latest_of_many_statements_is_read(answerer, episodic):
    text = " ".join(f"The oven is at {heat} degrees." for heat in range(100, 140))
    assert "139 degrees" in extractor_input(answerer, episodic, text, "What is the oven at?").text


def test_no_span_can_cut_a_word_or_a_character(answerer, episodic):
    found = extractor_input(
        answerer, episodic, "Zoë pays 1,000.50 for 東京 👍🏽 pianos.", "Zoë pays?"
    )
    starts, ends = zip(*unbreakable(found.text), strict=True)
    assert set(found.offsets[found.page.may_start, 0]) <= set(starts)
    assert set(found.offsets[found.page.may_end, 1]) <= set(ends)
    assert found.offsets[found.page.may_start, 0].min() > found.text.index("\n")
    assert found.text.index("東") in found.offsets[found.page.may_start, 0]


def test_questions_that_share_a_row_do_not_see_each_other(answerer, episodic):
    contents = episodic.contents(episodic.write(episodic.empty(), "Bo sings. Cem hums."))
    one, other = (
        pages.extractor_input(episodic.backbone.tokenizer, contents, recalled, [place], 64).page
        for question, place in (("Who sings?", 0), ("And who hums, then?", 1))
        for recalled in [recall.recall(answerer.index, contents, question)]
    )
    rows = jax.tree.map(
        lambda *x: np.stack(x), *(pages.row_of(x, 96) for x in ([one], [other, one]))
    )
    scores = np.exp(
        jax.jit(Extractor.__call__)(
            episodic.network.reader, episodic.backbone.decoder, rows
        ).replies
    )
    size, start = len(one.ids), len(other.ids)
    assert scores[0, :size].sum() == pytest.approx(1, abs=1e-4)
    together = scores[1, start : start + size, start : start + size]
    np.testing.assert_allclose(scores[0, :size, :size], together, atol=1e-4)


def test_an_answer_is_copied_with_its_source_and_a_calibrated_confidence(episodic, monkeypatch):
    text, question = "Zoë sells 東京 maps.", "What does Zoë sell?"
    state = episodic.write(episodic.empty(), text, source="a")
    considered = episodic.answerer.consider(episodic.contents(state), question)
    copying = considered._replace(best=considered.best._replace(verdicts=np.zeros(3), several=-1))
    monkeypatch.setattr(Answerer, "consider", lambda *_: copying)
    [answer] = episodic.answer([state], [question])
    assert answer.text and answer.text in text
    assert [each.source for each in answer.episodes] == ["a"]
    odds = np.exp(replies.candidate(*copying, 0.0).signs[1])  # Uncalibrated, only these count.
    assert answer.confidence == pytest.approx(odds / (1 + odds), rel=1e-4)


@pytest.mark.parametrize(
    ("question", "reply"), [("When?", "13 March 2025"), ("What?", "Yesterday")]
)
def test_a_time_is_answered_as_a_date(episodic, monkeypatch, question, reply):
    state = episodic.write(episodic.empty(), "Yesterday it rained.", time="2025-03-14")
    monkeypatch.setattr(replies, "candidate", lambda *_: ("Yesterday", [0], np.ones(10)))
    assert episodic.ask(state, question) == reply


@pytest.mark.parametrize(
    ("span", "reply"),
    [
        ('Leeds".', "Leeds"),
        ("(5%),", "(5%)"),
        ("5%).", "5%"),
        ("the U.S.", "the U.S."),
        ("-5", "-5"),
    ],
)
def test_punctuation_that_shares_a_token_is_trimmed(span, reply):
    assert replies._trimmed(span) == reply


def test_an_allowance_cuts_between_words(episodic):
    text, _, truncated = within(episodic.backbone, "the 1234567890 question", 6)
    assert (text, truncated) == ("the", True)


@pytest.mark.parametrize(("question", "cause"), [(" ", "empty"), ("why " * 200, "may have 128")])
def test_a_bad_question_is_refused(episodic, question, cause):
    with pytest.raises(InputError, match=cause):
        episodic.ask(episodic.empty(), question)


def test_the_adapters_product_has_the_usual_gradients():
    x, weight = np.random.default_rng(0).normal(size=(2, 5, 7)).astype(np.float32)
    ours, usual = (
        jax.grad(lambda x, w, f=f: (f(x, w) ** 2).sum(), (0, 1))(x[None], weight[:3])
        for f in (adapters.matmul, lambda x, w: x @ w.T)
    )
    for one, other in zip(ours, usual, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5)
