import pytest

from jaxmem.evaluate.qa import metrics


@pytest.mark.parametrize(
    ("output", "target", "question", "task", "right"),
    [
        ("In the KITCHEN. Or the garden.", "kitchen", "Where is Mary?", "qa1", True),
        ("kitchen or garden", "kitchen", "Where is Mary?", "qa1", False),
        ("kitchen <context> garden", "kitchen", "Where is Mary?", "qa1", True),
        ("kitchen <example> garden", "kitchen", "Where is Mary?", "qa1", True),
        ("kitchen\nQuestion: garden", "kitchen", "Where is Mary?", "qa1", False),
        ("the gardener", "garden", "Where is Mary?", "qa1", True),
        ("office, then garden", "office", "Where was it before the garden?", "qa3", True),
        ("Fred gave Jeff the milk", "Fred", "Who gave the milk to Jeff?", "qa5", True),
        ("milk and apple", "apple,milk", "What is Mary carrying?", "qa8", True),
        ("milk", "apple,milk", "What is Mary carrying?", "qa8", False),
        ("", "kitchen", "Where is Mary?", "qa1", False),
    ],
)
def test_babilong(output, target, question, task, right):
    assert metrics.babilong_correct(output, target, question, task) is right


@pytest.mark.parametrize(
    ("output", "answer", "category", "score"),
    [
        ("Running, and the painting!", "runs paints", "single_hop", 1),
        ("dying", "die", "single_hop", 1),  # Only with NLTK's extensions to Porter.
        ("may may 2023", "7 May 2023", "temporal_reasoning", 2 / 3),
        ("dont", "don't", "single_hop", 1),
        ("the", "the", "single_hop", 0),
        ("yes", "Yes; she paddles", "open_domain", 1),
        ("yes", "Yes; she paddles", "single_hop", 1 / 2),
        ("pottery, red kayak", "kayak, pottery, chess", "multi_hop", (2 / 3 + 1 + 0) / 3),
        ("It is Not Mentioned.", "unknown", "adversarial", 1),
        ("unknown", "unknown", "adversarial", 0),
    ],
)
def test_locomo(output, answer, category, score):
    assert metrics.locomo_score(output, answer, category) == pytest.approx(score)


def test_rouge_l_takes_the_better_reference_and_minds_order():
    assert metrics.rouge_l("The grey goose.", ["a hen", "goose"]) == pytest.approx(1 / 2)
    assert metrics.rouge_l("goose grey", ["grey goose"]) == pytest.approx(1 / 2)
    assert metrics.rouge_l("", ["goose"]) == 0
    scores = [metrics.rouge_l("she jumped", ["she jumps"], stemmed) for stemmed in (False, True)]
    assert scores == [0.5, 1]


def test_string_match_goes_by_whole_words():
    assert metrics.contains_answer("You own 3 bikes.", "3")
    assert not metrics.contains_answer("You own 30 bikes.", "3")


def test_abstentions():
    assert all(map(metrics.abstains, ["Unknown.", "I don’t know.", "That is not mentioned."]))
    assert not any(map(metrics.abstains, ["", "An unknown sailor", "No"]))
