"""Which metrics each data set is scored by."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

from jaxmem.data.datasets import locomo
from jaxmem.data.stream import Fact
from jaxmem.errors import unknown_name
from jaxmem.evaluate.qa import metrics

Metric = Callable[[Fact, str], float]
"""Scores a reply to a fact's question, from 0 to 1."""

THRESHOLD = 0.5
"""The least score that counts as right, where STRATA needs right or wrong."""


@dataclasses.dataclass(frozen=True)
class Scoring:
    """A data set's metrics by name. The first is its headline.

    Attributes:
        remark: What a reader of the headline should know of it.
        graded: The headline takes values between 0 and 1.
        by_category: The headline is the mean over categories, and not over questions.
        max_tokens: The default allowance for an answer.
    """

    metrics: Mapping[str, Metric]
    remark: str
    graded: bool = False
    by_category: bool = False
    max_tokens: int = 32

    @property
    def metric(self) -> str:
        return next(iter(self.metrics))

    def is_right(self, fact: Fact, output: str) -> bool:
        if fact.kind == "absent":
            return metrics.abstains(output)
        return self.metrics[self.metric](fact, output) >= THRESHOLD


def scoring_of(dataset: str) -> Scoring:
    if dataset not in _SCORINGS:
        raise unknown_name("data set", dataset, _SCORINGS)
    return _SCORINGS[dataset]


def _babilong(fact: Fact, output: str) -> float:
    return float(metrics.babilong_correct(output, fact.answer, fact.question, fact.kind))


def _locomo(fact: Fact, output: str) -> float:
    return metrics.locomo_score(output, fact.answer, locomo.category_of(fact))


def _of_references(score: Callable[[str, Sequence[str]], float]) -> Metric:
    return lambda fact, output: float(score(output, (fact.answer, *fact.other_answers)))


def _squad(score: Callable[[str, Sequence[str]], float]) -> Metric:
    """SQuAD 2.0's own way to abstain is an empty reply."""
    scored = _or_abstention(_of_references(score))
    return lambda fact, output: (
        scored(fact, output) if output.strip() else float(fact.kind == "absent")
    )


def _or_abstention(score: Metric) -> Metric:
    """`score`, except that any abstention is right where the stream does not say."""
    return lambda fact, output: float(
        metrics.abstains(output) if fact.kind == "absent" else score(fact, output)
    )


def _of_answer(score: Callable[[str, str], float]) -> Metric:
    return _or_abstention(lambda fact, output: score(output, fact.answer))


def _like_squad(remark: str) -> Scoring:
    scores = {"f1": _squad(metrics.squad_f1), "exact_match": _squad(metrics.squad_exact_match)}
    return Scoring(scores, remark, graded=True)


_BABILONG = Scoring(
    {"accuracy": _babilong},
    "Accuracy is by BABILong's official rule, and its headline is the mean over the categories.",
    by_category=True,
    max_tokens=20,
)
_SCORINGS = {
    "babi": _BABILONG,
    "babilong": dataclasses.replace(
        _BABILONG,
        remark=f"{_BABILONG.remark} Most of qa4's stories are also in bAbI's train split.",
    ),
    "fairytaleqa": Scoring(
        {
            "rouge_l": _of_references(metrics.rouge_l),
            "rouge_l_stemmed": _of_references(functools.partial(metrics.rouge_l, stemmed=True)),
        },
        "ROUGE-L is the best F1 against either annotator's answer, without stemming. "
        "rouge_l_stemmed stems, as the authors' scorer does.",
        graded=True,
    ),
    "friendsqa": _like_squad("F1 is SQuAD's token F1, and each question is asked of ten scenes."),
    "locomo": Scoring(
        {"f1": _locomo, "f1_any_abstention": _or_abstention(_locomo)},
        "F1 is LoCoMo's official score, which accepts only two phrases on adversarial questions; "
        "f1_any_abstention also accepts others there, such as `unknown`.",
        graded=True,
    ),
    "longmemeval": Scoring(
        {
            "string_match": _of_answer(metrics.contains_answer),
            "token_f1": _of_answer(metrics.token_f1),
        },
        "These string scores are not LongMemEval's official accuracy. For that, give "
        "hypotheses.jsonl to its judge model.",
    ),
    "molweni": _like_squad("F1 is SQuAD's token F1; abstaining is right where there is no answer."),
    "qed": _like_squad("F1 is SQuAD's token F1, and each question is asked of 40 paragraphs."),
    "squad": _like_squad(
        "F1 is SQuAD's token F1, but each question is asked of a whole article, not a paragraph."
    ),
}
