"""The steps that must follow each other when 8,192 tokens go through an accelerator's forms.

usage: python -m benchmarks.steps --out=DIR

It only traces, so it needs no accelerator. A step is one pass through the body of a loop.
"""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from absl import flags
from flax import nnx
from jax.extend.core import Jaxpr, jaxprs_in_params

from benchmarks import command, record
from jaxmem import ops
from jaxmem.memory.episodic import index, slots
from jaxmem.memory.episodic.config import EpisodicConfig
from jaxmem.memory.episodic.finder import Finder
from jaxmem.ops.platforms import accelerator_forms
from jaxmem.ops.rule import scan_states
from jaxmem.train.associative.likelihood import score_answers

TOKENS, CHUNK = 8192, 32


class Loop(NamedTuple):
    """`steps` counts all runs of the loop. It is None if the data decides the length."""

    steps: int | None
    products: int


def loops(function: Callable[..., Any], *arguments: Any) -> list[Loop]:
    """Every loop in a function, outer ones first, with the matrix products in its own body."""
    return list(_loops(jax.make_jaxpr(function)(*arguments).jaxpr, 1))


def _loops(jaxpr: Jaxpr, runs: int | None) -> Iterator[Loop]:
    for equation in _opened(jaxpr):
        if body := equation.params.get("body_jaxpr") or equation.params.get("jaxpr"):
            steps = (
                runs * equation.params["length"] if runs and "length" in equation.params else None
            )
            yield Loop(steps, sum(x.primitive.name == "dot_general" for x in _opened(body.jaxpr)))
            yield from _loops(body.jaxpr, steps)


def _opened(jaxpr: Jaxpr) -> Iterator[Any]:
    """The equations, with calls opened up and loops left whole."""
    for equation in jaxpr.eqns:
        is_loop = equation.primitive.name in ("scan", "while")
        inner = [] if is_loop else list(jaxprs_in_params(equation.params))
        yield from (x for each in inner for x in _opened(each)) if inner else [equation]


def works() -> Iterator[tuple[str, Callable[..., Any], tuple[Any, ...]]]:
    def floats(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    x, gates = floats(1, TOKENS, 32, 128), floats(1, TOKENS, 32)
    arrays = {"q": x, "k": x, "v": x, "log_decay": gates, "beta": gates}
    yield "gated_delta, 32 heads of 128", lambda arrays: ops.gated_delta(**arrays), (arrays,)
    writes = ops.Writes(*(floats(TOKENS // CHUNK, CHUNK, *n) for n in ([192], [128], [], [])))
    for name, kind in ops.RULES.items():
        rule = ops.largest_within(kind(1, 192, 128), 2**22)
        for use, scan in {"writing": ops.scan_writes, "training": scan_states}.items():
            arguments = jax.eval_shape(rule.init), writes
            yield f"{name}, {use}", functools.partial(scan, rule), arguments
    config = EpisodicConfig()
    finder = jax.eval_shape(lambda: Finder(config, 576, nnx.Rngs(0)))
    block = slots.blank_slots(2 * TOKENS // slots.SLOT_TOKENS, config.key_dim, 49152)  # Half full.
    yield "episodic, writing", index.encode, (finder, floats(49152, 576), block)
    answers = floats(TOKENS // 16, 16, 896), jax.ShapeDtypeStruct((TOKENS // 16, 16), jnp.int32)
    yield "Qwen2.5's head, training", score_answers, (floats(151936, 896), answers)


def run(_: flags.FlagValues, out: Path) -> None:
    figures = {}
    with accelerator_forms():
        for name, function, arguments in works():
            steps = [each.steps for each in loops(function, *arguments)]
            known = sum(filter(None, steps))
            figures[name] = {"Steps": known, "Loops of unknown length": steps.count(None)}
    record.save(out / "steps.json", figures=figures)
    print(record.table(figures))


if __name__ == "__main__":
    command.main(lambda: None, run)
