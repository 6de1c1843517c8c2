"""The published scoring rules of the QA benchmarks, and string scores where there is none."""

import collections
import functools
import re
import statistics
import string
from collections.abc import Iterable
from typing import Any

from jaxmem.text.words import find, words

_ROOMS = ("bathroom", "bedroom", "garden", "hallway", "kitchen", "office")
_THINGS = ("apple", "football", "milk")
_BABILONG_LABELS = {
    **dict.fromkeys(("qa1", "qa2", "qa3", "qa4"), _ROOMS),
    "qa5": ("bill", "fred", "jeff", "mary", *_THINGS),
    **dict.fromkeys(("qa6", "qa9"), ("yes", "no")),
    "qa7": ("none", "one", "two", "three"),
    "qa8": (*_THINGS, "nothing"),
    "qa10": ("yes", "no", "maybe"),
}
_LOCOMO_REFUSALS = ("not mentioned", "no information available")
_REFUSAL = re.compile(
    r"^\W*unknown\W*$|\bnot mentioned\b|\bno information\b|\bdo(?: not|n['\u2019]t) know\b"
    r"|\bcan(?:not|['\u2019]t) be (?:answered|determined)\b",
    re.IGNORECASE,
)


def babilong_correct(output: str, target: str, question: str, task: str) -> bool:
    """BABILong's `compare_answers`: the first sentence names the target and no other label."""
    said = re.split(r"\.|<context>|<example>", output.lower(), maxsplit=1)[0]
    labels = {label for label in _BABILONG_LABELS[task] if label in said}
    labels -= {label for label in labels if label in question.lower()}
    return labels == set(target.lower().split(","))


def locomo_score(output: str, answer: str, category: str) -> float:
    """LoCoMo's score for one question of a category."""
    if category == "adversarial":
        return float(any(refusal in output.lower() for refusal in _LOCOMO_REFUSALS))
    if category == "multi_hop":
        return statistics.fmean(
            max(token_f1(said, part) for said in output.split(",")) for part in answer.split(",")
        )
    return token_f1(output, answer.partition(";")[0] if category == "open_domain" else answer)


def token_f1(output: str, answer: str) -> float:
    """F1 over Porter stems, without punctuation, articles or "and", as LoCoMo has it."""
    return _f1(_stems(output), _stems(answer))


def squad_f1(output: str, references: Iterable[str]) -> float:
    """SQuAD's token F1: the best against any reference, without punctuation or articles."""
    said = collections.Counter(_plain_words(output))
    return max(_f1(said, collections.Counter(_plain_words(each))) for each in references)


def squad_exact_match(output: str, references: Iterable[str]) -> bool:
    return _plain_words(output) in map(_plain_words, references)


def rouge_l(output: str, references: Iterable[str], stemmed: bool = False) -> float:
    """The best ROUGE-L F1 against any reference."""
    return float(_rouge_scorer(stemmed).score_multi(list(references), output)["rougeL"].fmeasure)


def contains_answer(output: str, answer: str) -> bool:
    """Whether the answer's words stand together in the output, ignoring case and articles."""
    return bool(find(words(answer), words(output)))


def abstains(output: str) -> bool:
    """Whether a reply is just `unknown`, or has one of a few stock ways of saying so."""
    return _REFUSAL.search(output) is not None


def _f1(said: collections.Counter[str], gold: collections.Counter[str]) -> float:
    shared = (said & gold).total()
    return 2 * shared / (said.total() + gold.total()) if shared else 0.0


def _plain_words(text: str, dropped: str = "a|an|the") -> list[str]:
    plain = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(rf"\b(?:{dropped})\b", " ", plain).split()


def _stems(text: str) -> collections.Counter[str]:
    return collections.Counter(map(_porter_stemmer().stem, _plain_words(text, "a|an|the|and")))


@functools.cache
def _porter_stemmer() -> Any:
    from nltk.stem import PorterStemmer  # PyStemmer's "porter" lacks NLTK's extensions.

    return PorterStemmer()


@functools.cache
def _rouge_scorer(stemmed: bool) -> Any:
    from rouge_score import rouge_scorer, tokenizers

    return rouge_scorer.RougeScorer(["rougeL"], tokenizer=tokenizers.DefaultTokenizer(stemmed))
