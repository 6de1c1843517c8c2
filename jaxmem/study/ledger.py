"""What a run cost. FLOPs are those of matrix products, at two for a multiply and an add."""

import math
from collections.abc import Sequence
from typing import Any

import jax.extend

from jaxmem.backbone import DecoderConfig
from jaxmem.backbone.shapes import parameter_count
from jaxmem.sharding import Placement
from jaxmem.train.config import TrainingConfig
from jaxmem.train.planning import abstract_inputs
from jaxmem.train.recipe import Recipe
from jaxmem.train.step import train_step


def ledger(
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
        "flops": steps * fixed_flops(config) + head_flops(shape) * total("head_passes"),
        # The best pace leaves out compilation, and the first reading of each stream.
        "seconds": steps * min(row["step_seconds"] for row in log),
    }


def head_flops(shape: DecoderConfig) -> float:
    """Of one token's pass through the head."""
    return 2.0 * shape.vocab_size * shape.hidden_size


def fixed_flops(config: TrainingConfig) -> float:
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
        elif name != "while":
            inner = [count_flops(each) for each in jax.extend.core.jaxprs_in_params(params)]
            total += max(inner, default=0) * (params["length"] if name == "scan" else 1)
    return total
