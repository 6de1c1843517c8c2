"""Times `jaxmem.ops.gated_delta` beside transformers' `torch_chunk_gated_delta_rule`, on CPU.

    python -m benchmarks.gated_delta [--runs=7] [--backward]

Needs the `peers` extra. Stops with an error if the two disagree.
"""

import os
from collections.abc import Callable, Sequence

import jax
import numpy as np
import torch
import transformers
from absl import app, flags
from jaxtyping import Array
from tqdm import tqdm
from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

from benchmarks.timing import markdown_table, time_alternating
from jaxmem.ops import gated_delta

RUNS = flags.DEFINE_integer("runs", 7, "Timed runs of each side at each shape.", lower_bound=1)
BACKWARD = flags.DEFINE_bool("backward", False, "Time the gradient of every input too.")

SHAPES = ((1, 8192, 4, 64), (1, 8192, 4, 128), (4, 2048, 8, 128))
TOLERANCE = 1e-4
HEADER = ("(B, T, H, D)", "jaxmem, ms", "transformers, ms", "Speed-up", "Largest difference")


def random_inputs(shape: tuple[int, ...]) -> list[np.ndarray]:
    """q, k, v, log_decay and beta."""
    rng = np.random.default_rng(0)
    q, k, v = rng.standard_normal((3, *shape), np.float32)
    decay, beta = rng.random((2, *shape[:3]), np.float32)
    return [q, k / np.linalg.norm(k, axis=-1, keepdims=True), v, -0.05 * decay, beta]


def ours(inputs: Sequence[np.ndarray], backward: bool) -> Callable[[], Sequence[Array]]:
    """A call that gives the outputs and the state, then any gradients."""

    def forward(q: Array, k: Array, v: Array, log_decay: Array, beta: Array) -> tuple[Array, Array]:
        # The peer scales its queries itself.
        return gated_delta(q=q * q.shape[-1] ** -0.5, k=k, v=v, log_decay=log_decay, beta=beta)

    def forward_and_backward(*arrays: Array) -> tuple[Array, ...]:
        results, pull_back = jax.vjp(forward, *arrays)
        return *results, *pull_back(results)

    compiled = jax.jit(forward_and_backward if backward else forward)
    arrays = jax.device_put(inputs, jax.devices("cpu")[0])
    return lambda: compiled(*arrays)


def peer(inputs: Sequence[np.ndarray], backward: bool) -> Callable[[], Sequence[torch.Tensor]]:
    """The same call, in transformers."""
    tensors = [torch.tensor(x, requires_grad=backward) for x in inputs]

    def run() -> list[torch.Tensor]:
        with torch.inference_mode(not backward):
            results = torch_chunk_gated_delta_rule(*tensors, output_final_state=True)
        detached = [x.detach() for x in results]
        return [*detached, *(torch.autograd.grad(results, tensors, detached) if backward else ())]

    return run


def compare(shape: tuple[int, ...], backward: bool, runs: int) -> tuple[object, ...]:
    """One row of the table."""
    inputs = random_inputs(shape)
    rivals = {"ours": ours(inputs, backward), "peer": peer(inputs, backward)}
    pairs = zip(*(map(np.asarray, run()) for run in rivals.values()), strict=True)
    difference = np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])
    if not difference <= TOLERANCE:
        raise SystemExit(f"at {shape} the results differ by {difference:.1e} of their largest")
    times = time_alternating(rivals, runs)
    speed_up = times["peer"].median / times["ours"].median
    return shape, times["ours"], times["peer"], f"{speed_up:.1f}x", f"{difference:.0e}"


def main(argv: Sequence[str]) -> None:
    if argv[1:]:
        raise app.UsageError(f"unexpected arguments: {' '.join(argv[1:])}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    torch.set_num_threads(cores or 1)  # As many as XLA uses.
    rows = [compare(shape, BACKWARD.value, RUNS.value) for shape in tqdm(SHAPES, disable=None)]
    print(
        f"{'Forward and backward' if BACKWARD.value else 'Forward'}, float32, {cores} cores; "
        f"median (fastest-slowest) of {RUNS.value} runs; jax {jax.__version__}, "
        f"torch {torch.__version__}, transformers {transformers.__version__}.\n"
    )
    print(markdown_table(HEADER, rows))


if __name__ == "__main__":
    app.run(main)
