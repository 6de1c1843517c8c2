"""What a run cost. FLOPs are those of matrix products, at two for a multiply and an add."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.extend
import numpy as np

from jaxmem.backbone import Backbone
from jaxmem.backbone.shapes import parameter_count
from jaxmem.files import user_path
from jaxmem.ops.kernels.cpu import primitive
from jaxmem.train.associative.config import AssociativeTrainingConfig
from jaxmem.train.associative.examples.arrays import Example, has_anchor
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.associative.footprint import abstract_arguments
from jaxmem.train.associative.teacher import Teacher, tokens_read
from jaxmem.train.config import TrainingConfig
from jaxmem.train.inputs.feeding import stacked
from jaxmem.train.inputs.sources import Sources
from jaxmem.train.retention import find_arm
from jaxmem.train.step import train_step
from jaxmem.train.workdir import read_metrics

_TEACHER_STREAMS = 32

Log = Sequence[dict[str, Any]]


def account(
    config: TrainingConfig, workdir: Path, backbone: Backbone, sources: Sources
) -> dict[str, Any]:
    """The `cost` of a finished run, and the record of its `teacher` if it had one."""
    cost, teacher = _gradients(config, log := read_metrics(workdir)), {}
    if isinstance(config, AssociativeTrainingConfig):
        if config.loss.needs_teacher:
            teacher = sources.once(Teacher, lambda: _teacher(config, backbone, sources))
        cost |= {f"teacher_{name}": teacher.get(name, 0) for name in ("tokens", "flops")}
        cost["flops"] = _flops(config, backbone, _mean(log, "head_passes") or 0)
    return {"cost": cost, "teacher": teacher or None}


def flops_of_one_more_fact(config: Any, backbone: Backbone, sources: Sources) -> float:
    """What a run of `uniform` pays for each unit of B."""
    count, facts = (
        config.loss.retained_facts + 1,
        stacked(_examples(config, backbone, sources)).facts,
    )
    more = config.replace(loss={"retained_facts": count, "pool": max(config.loss.pool, count)})
    tokens = float(np.mean((facts.targets[has_anchor(facts)] >= 0).sum(axis=1)))
    return _flops(more, backbone, 2 * tokens) - _flops(config, backbone, 0)


def _examples(
    config: AssociativeTrainingConfig, backbone: Backbone, sources: Sources
) -> list[Example]:
    return sources.once(Example, lambda: list(Mixture.of("train", config, backbone, sources)))


def _teacher(
    config: AssociativeTrainingConfig, backbone: Backbone, sources: Sources
) -> dict[str, Any]:
    """How well the teacher answers the facts that it teaches."""
    teacher = Teacher(config.loss.teacher, backbone, user_path(config.data.feature_cache))
    examples = _examples(config, backbone, sources)
    facts = stacked([each.facts for each in examples[:_TEACHER_STREAMS]])
    right = np.stack([teacher.predict(each).right for each in examples[:_TEACHER_STREAMS]])
    taught = has_anchor(facts)
    right, natural = (right | (facts.targets < 0))[taught], facts.natural[taught] > 0
    whole, tokens = right.all(axis=1), sum(tokens_read(backbone, each) for each in examples)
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


def _gradients(config: TrainingConfig, log: Log) -> dict[str, Any]:
    """Totals over the phase whose rows of metrics are `log`."""
    loss, phase = config.loss, getattr(config, config.retention_phase)
    arm, streams, active = find_arm(loss.arm), phase.steps * phase.batch, _mean(log, "active_share")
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


def _flops(config: AssociativeTrainingConfig, backbone: Backbone, head_passes: float) -> float:
    """Features count as cached. The head's loop runs for as long as there are tokens to score."""
    step = count_flops(train_step.trace(**abstract_arguments(config, cached=True)).jaxpr.jaxpr)
    head = 2.0 * backbone.decoder.head_weights.size * head_passes
    return config.train.steps * (step + config.train.batch * head)


def count_flops(jaxpr: jax.extend.core.Jaxpr) -> float:
    """Of the forms for CPUs, less any `while`. XLA's own count takes a scan's body only once."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name == "dot_general":
            (contracted, _), _ = params["dimension_numbers"]
            left, result = (var.aval.shape for var in (equation.invars[0], equation.outvars[0]))  # type: ignore[attr-defined]
            total += 2.0 * math.prod(result) * math.prod(left[axis] for axis in contracted)
        elif name == "gated_delta":
            total += primitive.flops(*(var.aval for var in equation.invars), **params)
        elif platforms := params.get("branches_platforms"):
            cpu = next(n for n, names in enumerate(platforms) if not names or "cpu" in names)
            total += count_flops(params["branches"][cpu].jaxpr)
        elif name != "while":
            inner = [count_flops(each) for each in jax.extend.core.jaxprs_in_params(params)]
            total += max(inner, default=0) * (params["length"] if name == "scan" else 1)
    return total
