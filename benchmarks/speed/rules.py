"""Updates a second for each rule and size: one scan, beside a Python loop of compiled updates."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from benchmarks.speed.bench import Bench
from benchmarks.speed.harness import Work, agree
from jaxmem import ops
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.ops.rule import traits_of
from jaxmem.report.tables import byte_size

SIZES = (2**18, 2**20, 2**22)
CHUNKS, TOKENS = 256, 32
FACT_SHARE = 0.2


def works(bench: Bench) -> Iterator[Work]:
    for name in ops.RULES:
        for size in SIZES[: bench.scaled(len(SIZES))]:
            rule = AssociativeConfig(rule=name, state_bytes=size).make_rule()
            yield _compare(f"{name}, {byte_size(size)}", rule, bench.scaled(CHUNKS, 2))


def _compare(name: str, rule: ops.Rule, count: int) -> Work:
    state = ops.scan_writes(rule, rule.init(), _random_writes(rule, 2 * count, seed=0))
    writes = _random_writes(rule, count, seed=1)
    chunks, write = [ops.Writes(*chunk) for chunk in zip(*writes, strict=True)], jax.jit(rule.write)
    rivals = {
        "scan": lambda: ops.scan_writes(rule, state, writes),
        # Each update is waited for, so this loop's time for one is the latency.
        "loop": lambda: functools.reduce(
            lambda before, chunk: jax.block_until_ready(write(before, chunk)), chunks, state
        ),
    }

    def same(outputs: Mapping[str, Any]) -> float:
        return agree(outputs["scan"], outputs["loop"], 1e-2)

    read = float(count * ops.state_bytes(rule))
    # A dense state's float32 entries each meet each token twice: to recall, and to correct.
    flops = 2 * 2 * TOKENS * read / 4 if traits_of(rule).dense else 0
    return Work(name, rivals, {}, count, "updates", flops, read, same)


def _random_writes(rule: ops.Rule, count: int, seed: int) -> ops.Writes:
    rng = np.random.default_rng(seed)
    keys = rng.standard_normal((count, TOKENS, rule.key_dim), np.float32)
    values = rng.uniform(-1, 1, (count, TOKENS, rule.value_dim)).astype(np.float32)
    gates = np.where(rng.random((count, TOKENS)) < FACT_SHARE, 0.9, 0.01).astype(np.float32)
    keys /= np.linalg.norm(keys, axis=-1, keepdims=True)
    return jax.device_put(ops.Writes(keys, values, gates, np.zeros_like(gates)))
