"""`jaxmem.ops.gated_delta` beside transformers' and MaxText's chunked forms."""

import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from benchmarks.speed.bench import Bench
from benchmarks.speed.harness import Work, agree
from jaxmem.ops import gated_delta

SHAPES = ((1, 8192, 4, 64), (1, 8192, 4, 128), (4, 2048, 8, 128))


def works(bench: Bench) -> Iterator[Work]:
    for backward in (False, True):
        for batch, length, *rest in SHAPES:
            yield compare(bench, (batch, bench.scaled(length), *rest), backward)


def compare(bench: Bench, shape: tuple[int, ...], backward: bool) -> Work:
    inputs = _random_inputs(shape)
    arrays = [jnp.asarray(x, bench.dtype if x.ndim == 4 else None) for x in inputs]
    compiled = jax.jit(_with_gradients if backward else _forward)
    rivals = {"jaxmem": functools.partial(compiled, *arrays)}
    if bench.torch:
        rivals["transformers"] = _transformers(bench, inputs, backward)
    if importlib.util.find_spec("maxtext") and not backward:
        rivals["MaxText"] = functools.partial(_maxtext(bench.dtype), *arrays)

    def difference(outputs: Mapping[str, Any]) -> float:
        return max(agree(outputs["jaxmem"], other, bench.tolerance) for other in outputs.values())

    return Work(
        f"Gated delta, {'forward and backward' if backward else 'forward'}, {shape}",
        rivals,
        {"transformers": 2 if backward else 3, "MaxText": 1.5},
        count=shape[0] * shape[1],
        unit="tokens",
        # The recurrence itself: three products with the state for each token and head.
        flops=6.0 * np.prod(shape) * shape[-1] * (3 if backward else 1),
        difference=difference if len(rivals) > 1 else None,
    )


def _random_inputs(shape: tuple[int, ...]) -> list[np.ndarray]:
    """q, k, v, log_decay and beta."""
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, *shape), np.float32)
    decay, beta = rng.random((2, *shape[:3]), np.float32)
    return [q, k / np.linalg.norm(k, axis=-1, keepdims=True), v, -0.05 * decay, beta]


def _forward(q: Array, k: Array, v: Array, log_decay: Array, beta: Array) -> tuple[Array, Array]:
    return gated_delta(q=q, k=k, v=v, log_decay=log_decay, beta=beta, scale=q.shape[-1] ** -0.5)


def _with_gradients(*arrays: Array) -> tuple[Array, ...]:
    results, pull_back = jax.vjp(_forward, *arrays)
    return *results, *pull_back(results)


def _transformers(bench: Bench, inputs: Sequence[np.ndarray], backward: bool) -> Callable[[], Any]:
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

    torch, dtype = bench.torch, getattr(bench.torch, bench.dtype)
    tensors = [
        torch.tensor(x, dtype=dtype if x.ndim == 4 else None, requires_grad=backward)
        for x in inputs
    ]

    def run() -> Any:
        with torch.inference_mode(not backward):
            results = torch_chunk_gated_delta_rule(*tensors, output_final_state=True)
        detached = [x.detach() for x in results]
        gradients = torch.autograd.grad(results, tensors, detached) if backward else ()
        return bench.done([*detached, *gradients])

    return run


def _maxtext(dtype: str) -> Callable[..., Any]:
    os.environ["DECOUPLE_GCLOUD"] = "TRUE"  # Or importing it would look for Google Cloud.
    from maxtext.models.qwen3 import jax_chunk_gated_delta_rule

    @jax.jit
    def run(q: Array, k: Array, v: Array, log_decay: Array, beta: Array) -> Any:
        state = jnp.zeros((len(k), *k.shape[2:], v.shape[-1]))
        options = {"initial_state": state, "compute_dtype": jnp.dtype(dtype)}
        return jax_chunk_gated_delta_rule(q, k, v, log_decay, beta, **options)

    return run
