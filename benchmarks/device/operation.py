"""`gated_delta`'s implementations beside each other and flash-linear-attention."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from benchmarks.speed.bench import Bench
from benchmarks.speed.gated_delta import on_device, random_inputs
from benchmarks.speed.harness import Work, agree
from jaxmem.ops import gated_delta

LENGTH, HEADS, WIDTH = 8192, (16, 32), 128
FLA, TARGET = "flash-linear-attention", 1.3


def works(bench: Bench, sides: Sequence[str], heads: Sequence[int]) -> Iterator[Work]:
    """Each side is an implementation, or `FLA`."""
    # A call on an accelerator is over in about the time that it takes to wait for it.
    calls = 1 if jax.default_backend() == "cpu" else 20

    def difference(outputs: Mapping[str, Any]) -> float:
        return agree(outputs[sides[0]], outputs[sides[-1]], max(bench.tolerance, 1e-3))

    for count in heads:
        shape = (1, bench.scaled(LENGTH), bench.scaled(count), WIDTH)
        inputs = random_inputs(shape)
        arrays = on_device(inputs, bench.dtype)
        for backward, passes in enumerate(("forward", "forward and backward")):
            ours = functools.partial(_ours, backward, arrays)
            runs = {
                x: _fla(inputs, bench.dtype, backward) if x == FLA else functools.partial(ours, x)
                for x in sides
            }
            yield Work(
                f"Gated delta, {passes}, {shape}" + f", {calls} calls" * (calls > 1),
                {name: functools.partial(_repeated, run, calls) for name, run in runs.items()},
                {FLA: TARGET},
                count=calls * shape[1],
                unit="tokens",
                flops=calls * 6.0 * np.prod(shape) * WIDTH * (3 if backward else 1),
                difference=difference if sides[1:] else None,
            )


def _repeated(run: Callable[[], Any], calls: int) -> Any:
    for _ in range(calls):
        results = run()
    if hasattr(results[0], "cpu"):
        results[0].flatten()[0].cpu()  # Waits for PyTorch.
    return results


@functools.partial(jax.jit, static_argnums=(0, 2))
def _ours(backward: int, arrays: Sequence[Array], implementation: Any) -> tuple[Array, ...]:
    def forward(*arrays: Array) -> tuple[Array, Array]:
        named = dict(zip(("q", "k", "v", "log_decay", "beta"), arrays, strict=True))
        return gated_delta(**named, scale=WIDTH**-0.5, implementation=implementation)

    if not backward:
        return forward(*arrays)
    results, pull_back = jax.vjp(forward, *arrays)
    return *results, *pull_back(results)


def _fla(inputs: Sequence[np.ndarray], dtype: str, backward: int) -> Callable[[], Any]:
    import torch
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    tensors = [
        torch.from_numpy(x)
        .to(device, getattr(torch, dtype) if x.ndim == 4 else None)
        .requires_grad_(bool(backward))
        for x in inputs
    ]

    def run() -> Any:
        results = chunk_gated_delta_rule(*tensors, output_final_state=True)
        detached = [x.detach() for x in results]
        return [*detached, *(torch.autograd.grad(results, tensors, detached) if backward else ())]

    return run
