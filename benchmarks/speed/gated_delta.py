"""`jaxmem.ops.gated_delta` beside its own XLA form, ONNX Runtime, transformers and MaxText."""

import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from benchmarks.speed import onnx_peer
from benchmarks.speed.bench import Bench
from benchmarks.speed.harness import Work, agree
from jaxmem.ops import gated_delta
from jaxmem.ops.gated import default_implementation

SHAPES = (
    (1, 8192, 4, 64),
    (1, 4096, 32, 64),
    (1, 8192, 4, 128),
    (4, 2048, 8, 128),
    (1, 2048, 16, 128),
    (2, 5003, 3, 96),
    (1, 16384, 1, 128),
)
ONNX, XLA, FULL = "ONNX Runtime", "jaxmem, XLA form", "jaxmem, float32"


def works(bench: Bench) -> Iterator[Work]:
    shapes = [(batch, bench.scaled(length), *rest) for batch, length, *rest in SHAPES]
    for backward in (False, True):
        yield from (compare(bench, shape, backward) for shape in shapes)
        yield from (in_bfloat16(shape, backward) for shape in shapes)
    yield token_by_token(bench, (1, bench.scaled(1000), 16, 128))


def compare(bench: Bench, shape: tuple[int, ...], backward: bool) -> Work:
    inputs = random_inputs(shape)
    compiled = jax.jit(_with_gradients if backward else _forward, static_argnums=0)
    arrays = on_device(inputs, bench.dtype)
    rivals = {"jaxmem": functools.partial(compiled, None, *arrays)}
    if not backward and onnx_peer.runs(bench):
        rivals[ONNX] = onnx_peer.whole_sequences(inputs)
    if bench.torch:
        rivals["transformers"] = _transformers(bench, inputs, backward)
    if importlib.util.find_spec("maxtext") and not backward:
        rivals["MaxText"] = functools.partial(_maxtext(bench.dtype), *arrays)
    if default_implementation() != "xla":  # Last, so that no close rival follows PyTorch.
        rivals[XLA] = functools.partial(compiled, "xla", *arrays)

    def difference(outputs: Mapping[str, Any]) -> float:
        return max(agree(outputs["jaxmem"], other, bench.tolerance) for other in outputs.values())

    return Work(
        f"Gated delta, {'forward and backward' if backward else 'forward'}, {shape}",
        rivals,
        {XLA: 2.5, "transformers": 2} if backward else {ONNX: 2 if shape[3] < 128 else 2.4},
        count=shape[0] * shape[1],
        unit="tokens",
        # The recurrence itself: three products with the state for each token and head.
        flops=6.0 * np.prod(shape) * shape[-1] * (3 if backward else 1),
        difference=difference if len(rivals) > 1 else None,
    )


def in_bfloat16(shape: tuple[int, ...], backward: bool) -> Work:
    """The two types take turns by themselves, so that neither follows a peer's run."""
    inputs = random_inputs(shape)
    compiled = jax.jit(_with_gradients if backward else _forward, static_argnums=0)
    types = {"jaxmem": "bfloat16", FULL: "float32"}
    return Work(
        f"Gated delta, {'forward and backward' if backward else 'forward'} in bfloat16, {shape}",
        {by: functools.partial(compiled, None, *on_device(inputs, types[by])) for by in types},
        {} if backward else {FULL: 1.4},
        count=shape[0] * shape[1],
        unit="tokens",
        difference=lambda outputs: agree(outputs["jaxmem"], outputs[FULL], 2e-2),
    )


def token_by_token(bench: Bench, shape: tuple[int, ...]) -> Work:
    """Decoding: a call from Python for each token, with the state updated in place."""
    inputs = random_inputs(shape)
    tokens = [[x[:, t : t + 1].copy() for x in inputs] for t in range(shape[1])]
    placed = [on_device(token, bench.dtype) for token in tokens]
    step = jax.jit(
        lambda state, *token: _forward(None, *token, state=state), donate_argnames="state"
    )

    def decode() -> tuple[Array, Array]:
        state = jnp.zeros((shape[0], *shape[2:], shape[3]))
        for token in placed:
            out, state = step(state, *token)
        return out, state

    rivals = {"jaxmem": decode}
    if onnx_peer.runs(bench):
        rivals[ONNX] = onnx_peer.token_by_token(tokens)

    def difference(outputs: Mapping[str, Any]) -> float:
        return agree(outputs["jaxmem"], outputs[ONNX], bench.tolerance)

    name = f"Gated delta, a token at a time, {shape}"
    check = difference if ONNX in rivals else None
    return Work(name, rivals, {ONNX: 1}, shape[1], "tokens", difference=check)


def on_device(inputs: Sequence[np.ndarray], dtype: str) -> list[Array]:
    return [jnp.asarray(x, dtype if x.ndim == 4 else None) for x in inputs]


def random_inputs(shape: tuple[int, ...]) -> list[np.ndarray]:
    """q, k, v, log_decay and beta."""
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, *shape), np.float32)
    decay, beta = rng.random((2, *shape[:3]), np.float32)
    return [q, k / np.linalg.norm(k, axis=-1, keepdims=True), v, -0.05 * decay, beta]


def _forward(implementation: Any, *arrays: Array, state: Any = None) -> tuple[Array, Array]:
    named = dict(zip(("q", "k", "v", "log_decay", "beta"), arrays, strict=True))
    scale = arrays[0].shape[-1] ** -0.5
    return gated_delta(**named, state=state, scale=scale, implementation=implementation)


def _with_gradients(implementation: Any, *arrays: Array) -> tuple[Array, ...]:
    results, pull_back = jax.vjp(functools.partial(_forward, implementation), *arrays)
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
