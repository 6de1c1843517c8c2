"""Scores a memory on held-out streams: by a fact's age, late in a stream, and once updated."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxmem.backbone import Backbone
from jaxmem.data import StreamSpec
from jaxmem.errors import InputError
from jaxmem.study.config import Design, StudyConfig
from jaxmem.study.probes.associative import Timeline
from jaxmem.study.probes.held_out import AnyExam, held_out_exam
from jaxmem.train.config import TrainingConfig

_KINDS = ("once", "updated", "multi_hop")  # A restatement would refresh a fact as it ages.


class Outcomes(NamedTuple):
    by_age: Bool[np.ndarray, "cohort ages"]  # The facts that stay true for the greatest age.
    natural: Bool[np.ndarray, " cohort"]
    late: Bool[np.ndarray, " _"]  # At age 0, those of the last third of the stream.
    new_value: Bool[np.ndarray, " U"]  # Of updated facts.
    old_value: Bool[np.ndarray, " U"]


def exam_for(config: StudyConfig, backbone: Backbone, split: str, seed: int) -> AnyExam:
    design = config.study
    kinds = tuple(kind for kind in config.data.kinds if kind in _KINDS) or _KINDS
    phrasings = "train" if design.plain else None
    spec = StreamSpec(split, design.chunks, kinds=kinds, phrasings=phrasings, plain=design.plain)
    numbers = range(seed * design.streams, (seed + 1) * design.streams)
    exam = held_out_exam(config, backbone, spec, numbers, rows=design.rows)
    if not any(_groups(facts, design)[0].any() for facts in exam.timelines):
        raise InputError("no held-out fact reaches the greatest age; raise study.rows or .chunks")
    return exam


def probe(exam: AnyExam, config: TrainingConfig, workdir: Path, design: Design) -> dict[str, Any]:
    marks = exam.mark(config, workdir, [_times(facts, design) for facts in exam.timelines])
    each = (_outcomes(*pair, design) for pair in zip(exam.timelines, marks, strict=True))
    by_age, natural, late, new_value, old_value = map(np.concatenate, zip(*each, strict=True))
    scores = {
        **_by_age(by_age, design),
        "late": {"n": len(late), "accuracy": _share(late)},
        "updated": {"n": len(new_value), "accuracy": _share(new_value), "stale": _share(old_value)},
    }
    if natural.any() and not natural.all():
        scores["natural"] = _by_age(by_age[natural], design)
        scores["generated"] = _by_age(by_age[~natural], design)
    return scores


def _by_age(marks: Bool[np.ndarray, "cohort ages"], design: Design) -> dict[str, Any]:
    return {
        "initial_accuracy": _share(marks[:, 0]),
        "ages": [
            {
                "age": age,
                "n": len(right),
                "accuracy": _share(right),
                "retention": _share(right[marks[:, 0]]),
            }
            for age, right in zip(design.ages, marks.T, strict=True)
        ],
    }


def _groups(facts: Timeline, design: Design) -> tuple[Bool[np.ndarray, " F"], ...]:
    """The cohort, the late facts and the updated ones."""
    lifetime = facts.last - facts.born
    return (
        lifetime >= max(design.ages[-1], 1),
        (lifetime >= 0) & (3 * facts.born > 2 * facts.updates),
        (facts.replaces >= 0) & (lifetime >= design.updated_age),
    )


def _times(facts: Timeline, design: Design) -> Int[np.ndarray, "ages+2 F"]:
    """A row for each age. The last two ask at once for a fact and for the one it replaced."""
    cohort, late, updated = _groups(facts, design)
    asked = np.zeros((len(design.ages) + 2, len(cohort)), bool)
    asked[:-2], asked[-2] = cohort, updated
    asked[0, late] = asked[-1, facts.replaces[updated]] = True
    later = np.stack([facts.born, facts.last + 1]) + design.updated_age
    times = np.vstack([facts.born + np.array(design.ages)[:, None], later])
    return np.where(asked, times.clip(0, facts.updates), -1)


def _outcomes(facts: Timeline, right: Bool[np.ndarray, "ages+2 F"], design: Design) -> Outcomes:
    cohort, late, updated = _groups(facts, design)
    old = right[-1, facts.replaces[updated]]
    by_age = right[:-2, cohort].T
    return Outcomes(by_age, facts.natural[cohort], right[0, late], right[-2, updated], old)


def _share(hits: Bool[np.ndarray, " N"]) -> float | None:
    return float(hits.mean()) if len(hits) else None
