"""`gated_delta` beside its XLA form and flash-linear-attention."""

import functools
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from benchmarks.speed.bench import Bench
from benchmarks.speed.gated_delta import on_device, random_inputs
from benchmarks.speed.harness import Work, agree
from jaxmem.ops import gated_delta

SHAPES = ((1, 8192, 8, 128), (1, 8192, 32, 128))
CALLS = 10  # In a row, since one call is over in about the time that it takes to wait for it.
FLA = "flash-linear-attention"


def has_fla() -> bool:
    return jax.default_backend() == "gpu" and importlib.util.find_spec("fla") is not None


def works(bench: Bench, implementation: str, with_fla: bool) -> Iterator[Work]:
    for batch, length, heads, width in SHAPES[: 1 if bench.scale < 1 else None]:
        for backward in (False, True):
            shape = (batch, bench.scaled(length), bench.scaled(heads), width)
            yield _compare(bench, shape, backward, implementation, with_fla)


def _compare(
    bench: Bench, shape: tuple[int, ...], backward: bool, implementation: str, with_fla: bool
) -> Work:
    inputs = random_inputs(shape)
    arrays = on_device(inputs, bench.dtype)
    ours = functools.partial(_run, backward, arrays)
    rivals = {implementation: functools.partial(ours, implementation, 32)}
    if with_fla:
        rivals[FLA] = _fla(bench, inputs, backward)
    elif implementation == "xla":
        rivals["xla, chunks of 64"] = functools.partial(ours, "xla", 64)
    else:
        rivals["xla"] = functools.partial(ours, "xla", 32)

    def difference(outputs: Mapping[str, Any]) -> float:
        # The peer's products round to bfloat16 or TensorFloat-32.
        return agree(*outputs.values(), max(bench.tolerance, 0.1 if with_fla else 1e-3))

    return Work(
        f"Gated delta, {'forward and backward' if backward else 'forward'}, {shape}, {CALLS} calls",
        {name: functools.partial(_repeated, run) for name, run in rivals.items()},
        {FLA: 1},
        count=CALLS * shape[0] * shape[1],
        unit="tokens",
        flops=CALLS * 6.0 * np.prod(shape) * shape[-1] * (3 if backward else 1),
        difference=difference,
    )


def _repeated(run: Callable[[], Any]) -> Any:
    for _ in range(CALLS):
        results = run()
    if hasattr(results[0], "cpu"):
        results[0].flatten()[0].cpu()  # Waits for PyTorch.
    return results


@functools.partial(jax.jit, static_argnums=(0, 2, 3))
def _run(
    backward: bool, arrays: Sequence[Array], implementation: Any, chunk_size: int
) -> tuple[Array, ...]:
    def forward(*arrays: Array) -> tuple[Array, Array]:
        named = dict(zip(("q", "k", "v", "log_decay", "beta"), arrays, strict=True))
        options = {"implementation": implementation, "chunk_size": chunk_size}
        return gated_delta(**named, **options, scale=arrays[0].shape[-1] ** -0.5)

    if not backward:
        return forward(*arrays)
    results, pull_back = jax.vjp(forward, *arrays)
    return *results, *pull_back(results)


def _fla(bench: Bench, inputs: Sequence[np.ndarray], backward: bool) -> Callable[[], Any]:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    if (torch := bench.torch) is None:
        raise RuntimeError(f"{FLA} needs a PyTorch that can use this GPU")
    dtype = getattr(torch, bench.dtype)
    tensors = [
        torch.tensor(x, dtype=dtype if x.ndim == 4 else None, requires_grad=backward)
        for x in inputs
    ]

    def run() -> Any:
        results = chunk_gated_delta_rule(*tensors, output_final_state=True)
        detached = [x.detach() for x in results]
        return [*detached, *(torch.autograd.grad(results, tensors, detached) if backward else ())]

    return run
