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
from jaxmem.ops.kernels import primitive
from jaxmem.sharding import Placement
from jaxmem.train import teacher
from jaxmem.train.arms import ARMS
from jaxmem.train.config import TrainingConfig
from jaxmem.train.episodes import Episode, has_anchor
from jaxmem.train.pipeline import training_episodes
from jaxmem.train.planning import abstract_inputs
from jaxmem.train.recipe import Recipe
from jaxmem.train.step import train_step
from jaxmem.train.streams import Sources
from jaxmem.train.workdir import read_metrics

_TEACHER_STREAMS = 8


class Ledger:
    """The accounts of runs that train on the streams of `config`, whatever their arms."""

    def __init__(self, config: TrainingConfig, backbone: Backbone) -> None:
        self.config, self.backbone = config, backbone

    def account(self, config: TrainingConfig, workdir: Path) -> dict[str, Any]:
        """The `cost` of a finished run, and the record of its `teacher` if it had one."""
        taught = self._teacher if ARMS[config.loss.arm].needs_teacher else None
        log, tokens = read_metrics(workdir), taught["tokens"] if taught else 0
        return {"cost": _totals(config, self.backbone.config, log, tokens), "teacher": taught}

    def flops_of_one_more_fact(self, config: TrainingConfig) -> float:
        """What a run of `uniform` pays for each unit of B."""
        count = config.loss.retained_facts + 1
        more = dataclasses.replace(
            config.loss, retained_facts=count, pool=max(config.loss.pool, count)
        )
        fixed = _fixed_flops(dataclasses.replace(config, loss=more)) - _fixed_flops(config)
        lengths = [(e.facts.targets[has_anchor(e.facts)] >= 0).sum(axis=1) for e in self._episodes]
        head = 2 * np.concatenate(lengths).mean() * _head_flops(self.backbone.config)
        return config.train.steps * (fixed + config.train.batch * float(head))

    @functools.cached_property
    def _episodes(self) -> list[Episode]:
        config = self.config
        episodes = training_episodes(config, config.train, 2, self.backbone, Sources.open(config))
        return [episodes[index] for index in range(len(episodes))]

    @functools.cached_property
    def _teacher(self) -> dict[str, Any]:
        """How well the teacher answers the facts that it teaches."""
        verdicts = [
            (teacher.teach(self.backbone, episode).right | (episode.facts.targets < 0))[
                has_anchor(episode.facts)
            ]
            for episode in self._episodes[:_TEACHER_STREAMS]
        ]
        right = np.concatenate(verdicts)
        return {
            "n": len(right),
            "accuracy": float(right.all(axis=1).mean()),
            "accuracy_but_for_the_end": float(right[:, :-1].all(axis=1).mean()),
            "tokens": sum(teacher.tokens_read(self.backbone, each) for each in self._episodes),
        }


def _totals(
    config: TrainingConfig, shape: DecoderConfig, log: Sequence[dict[str, Any]], teacher_tokens: int
) -> dict[str, Any]:
    """Totals over the `train` phase, whose rows of metrics are `log`. Features count as cached."""
    steps = config.train.steps

    def total(name: str) -> float:
        return config.train.batch * sum(row["steps"] * row[name] for row in log)

    def mean(name: str) -> float | None:
        return total(name) / (steps * config.train.batch) if name in log[0] else None

    return {
        "facts_scored": round(total("facts_scored")),
        "facts_given_gradient": round(total("facts_given_gradient")),
        "active_share": mean("active_share"),
        "replay_age": mean("replay_age"),
        "overlap": mean("overlap"),
        "teacher_tokens": teacher_tokens,
        "teacher_flops": 2.0 * parameter_count(shape) * teacher_tokens,
        "flops": steps * _fixed_flops(config) + _head_flops(shape) * total("head_passes"),
        # The best pace leaves out compilation, and the first reading of each stream.
        "seconds": steps * min(row["step_seconds"] for row in log),
    }


def _head_flops(shape: DecoderConfig) -> float:
    """Of one token's pass through the head."""
    return 2.0 * shape.vocab_size * shape.hidden_size


def _fixed_flops(config: TrainingConfig) -> float:
    """Of one step, less the head, whose loop runs for as long as there are tokens to score."""
    recipe = Recipe.main(config)
    inputs = abstract_inputs(config, recipe, Placement(), cached=True)
    return count_flops(train_step.trace(recipe, Placement(), *inputs).jaxpr.jaxpr)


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
