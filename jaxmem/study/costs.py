"""What a run cost. FLOPs are those of matrix products, at two for a multiply and an add."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.extend
import numpy as np

from jaxmem.backbone import Backbone, DecoderConfig
from jaxmem.backbone.shapes import parameter_count
from jaxmem.files import user_path
from jaxmem.ops.kernels.cpu import primitive
from jaxmem.sharding import Placement
from jaxmem.train.associative.examples.arrays import Example, has_anchor
from jaxmem.train.associative.examples.mixture import stacked, training_examples
from jaxmem.train.associative.objective import Objective
from jaxmem.train.associative.teacher import Teacher, tokens_read
from jaxmem.train.config import EpisodicTrainingConfig, LossConfig, PhaseConfig, TrainingConfig
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.planning import abstract_inputs
from jaxmem.train.retention import ARMS
from jaxmem.train.step import train_step
from jaxmem.train.workdir import read_metrics

_TEACHER_STREAMS = 32

Log = Sequence[dict[str, Any]]


class Ledger:
    """The accounts of runs that train on `sources`, whatever their arms."""

    def __init__(self, sources: Sources, backbone: Backbone) -> None:
        self._sources, self.backbone = sources, backbone

    def account(self, config: TrainingConfig, workdir: Path) -> dict[str, Any]:
        """The `cost` of a finished run, and the record of its `teacher` if it had one."""
        log = read_metrics(workdir)
        if isinstance(config, EpisodicTrainingConfig):
            return {"cost": _gradients(config.loss, config.warmup, log), "teacher": None}
        taught = None
        if ARMS[config.loss.arm].needs_teacher:
            taught = self._sources.once(Teacher, functools.partial(self._teacher, config))
        cost = _gradients(config.loss, config.train, log)
        cost |= _flops(config, self.backbone.config, log, taught or {"tokens": 0, "flops": 0})
        return {"cost": cost, "teacher": taught}

    def flops_of_one_more_fact(self, config: TrainingConfig) -> float:
        """What a run of `uniform` pays for each unit of B."""
        count = config.loss.retained_facts + 1
        more = dataclasses.replace(
            config.loss, retained_facts=count, pool=max(config.loss.pool, count)
        )
        fixed = _fixed_flops(dataclasses.replace(config, loss=more)) - _fixed_flops(config)
        lengths = [(e.facts.targets[has_anchor(e.facts)] >= 0).sum(axis=1) for e in self._examples]
        head = 2 * np.concatenate(lengths).mean() * _head_flops(self.backbone.config)
        return config.train.steps * (fixed + config.train.batch * float(head))

    @functools.cached_property
    def _examples(self) -> list[Example]:
        config = self._sources.config
        examples = training_examples(config, config.train, 2, self.backbone, self._sources)
        return [examples[index] for index in range(len(examples))]

    def _teacher(self, config: TrainingConfig) -> dict[str, Any]:
        """How well the teacher answers the facts that it teaches."""
        cache = config.data.feature_cache
        teacher = Teacher(config.loss.teacher, self.backbone, user_path(cache) if cache else None)
        sample = self._examples[:_TEACHER_STREAMS]
        facts = stacked([each.facts for each in sample])
        predicted, taught = stacked([teacher.predict(x).right for x in sample]), has_anchor(facts)
        right, natural = (predicted | (facts.targets < 0))[taught], facts.natural[taught] > 0
        whole = right.all(axis=1)
        tokens = sum(tokens_read(self.backbone, each) for each in self._examples)
        groups = {"natural": whole[natural], "generated": whole[~natural]}
        return {
            "model": teacher.backbone.name,
            "n": len(right),
            "accuracy": float(whole.mean()),
            "accuracy_but_for_the_end": float(right[:, :-1].all(axis=1).mean()),
            "by_origin": {name: float(x.mean()) for name, x in groups.items() if len(x)},
            "tokens": tokens,
            "flops": 2.0 * parameter_count(teacher.backbone.config) * tokens,
        }


def _mean(log: Log, name: str) -> float | None:
    """For one stream in one step."""
    if name not in log[0]:
        return None
    return sum(row["steps"] * row[name] for row in log) / sum(row["steps"] for row in log)


def _gradients(loss: LossConfig, phase: PhaseConfig, log: Log) -> dict[str, Any]:
    """Totals over the phase whose rows of metrics are `log`."""
    arm, streams, active = ARMS[loss.arm], phase.steps * phase.batch, _mean(log, "active_share")
    scored = loss.pool_size if arm.priority else loss.retained_facts
    unlearnt = _mean(log, "unlearnt_share")
    return {
        "facts_scored": streams * scored if arm.loss else 0,
        "facts_given_gradient": round(streams * loss.retained_facts * (active or 0)),
        "active_share": active,
        "on_unlearnt": unlearnt / active if active and unlearnt is not None else None,
        "replay_age": _mean(log, "replay_age"),
        "overlap": _mean(log, "overlap"),
        # The best pace leaves out compilation, and the first reading of each stream.
        "seconds": phase.steps * min(row["step_seconds"] for row in log),
    }


def _flops(
    config: TrainingConfig, shape: DecoderConfig, log: Log, teacher: dict[str, Any]
) -> dict[str, float]:
    """Features count as cached."""
    head = config.train.batch * _head_flops(shape) * (_mean(log, "head_passes") or 0)
    return {
        "teacher_tokens": teacher["tokens"],
        "teacher_flops": teacher["flops"],
        "flops": config.train.steps * (_fixed_flops(config) + head),
    }


def _head_flops(shape: DecoderConfig) -> float:
    """Of one token's pass through the head."""
    return 2.0 * shape.vocab_size * shape.hidden_size


def _fixed_flops(config: TrainingConfig) -> float:
    """Of one step, less the head, whose loop runs for as long as there are tokens to score."""
    objective = Objective.main(config)
    inputs = abstract_inputs(config, objective, Placement(), cached=True)
    return count_flops(train_step.trace(objective, Placement(), *inputs).jaxpr.jaxpr)


def count_flops(jaxpr: jax.extend.core.Jaxpr) -> float:
    """XLA's own count takes the body of a scan once, whatever its length. This skips `while`."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name == "dot_general":
            (contracted, _), _ = params["dimension_numbers"]
            left, result = (var.aval.shape for var in (equation.invars[0], equation.outvars[0]))  # type: ignore[attr-defined]
            total += 2.0 * math.prod(result) * math.prod(left[axis] for axis in contracted)
        elif name == "gated_delta":
            total += primitive.flops(*(var.aval for var in equation.invars), **params)
        elif name != "while":
            inner = [count_flops(each) for each in jax.extend.core.jaxprs_in_params(params)]
            total += max(inner, default=0) * (params["length"] if name == "scan" else 1)
    return total
