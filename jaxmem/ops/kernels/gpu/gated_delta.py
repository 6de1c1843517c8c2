"""The gated delta rule and its gradient, as launches of the four kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxmem.ops.kernels.gpu import launcher, plan
from jaxmem.ops.operands import Operands, Options, Results

_MOST_HEADS = 2**16  # Within a chunk, the kernels' offsets have 32 bits.


class _Settings(NamedTuple):
    gpu: plan.Gpu
    epsilon: float
    interpreted: bool


class _Kept(NamedTuple):
    """For the backward pass. The last three are in the layouts of problem.h."""

    inputs: tuple[Array, ...]
    solved: Array
    states: Array
    residuals: Array


def takes(operands: Operands, options: Options) -> bool:
    """Whether the kernels compute this. Values may have any width."""
    q, k, v, log_decay = operands[:4]
    return (
        q.dtype == k.dtype == v.dtype == jnp.bfloat16
        and not options.highest
        and q.shape == k.shape
        and log_decay.shape[3] == 1
        and 0 not in (*k.shape, *v.shape)
        and k.shape[3] <= plan.MOST_KEY_WIDTH
        and v.shape[2] * -(-v.shape[3] // 64) <= _MOST_HEADS
    )


def gated_delta(operands: Operands, options: Options, interpreted: bool) -> Results:
    """Pads to the kernels' widths. The columns of wide values become heads that share a key."""
    q, k, v, log_decay, beta, state, scale = operands
    (batch, length, heads, value_width), key_width = v.shape, k.shape[3]
    gpu = launcher.smallest_gpu()
    keys, values, slices = plan.widths(key_width, value_width, gpu)
    state = _padded(state, keys, slices * values).reshape(batch, heads, keys, slices, values)
    fitted = Operands(
        _padded(q, keys),
        _padded(k, keys),
        _padded(v, slices * values).reshape(batch, length, -1, values),
        jnp.repeat(log_decay, slices, axis=2),
        jnp.repeat(beta, slices, axis=2),
        state.swapaxes(2, 3).reshape(batch, -1, keys, values),
        scale,
    )
    out, state = _run(_Settings(gpu, options.epsilon, interpreted), fitted)
    state = state.reshape(batch, heads, slices, keys, values).swapaxes(2, 3)
    return (
        out.reshape(batch, length, heads, -1)[..., :value_width],
        state.reshape(batch, heads, keys, -1)[..., :key_width, :value_width],
    )


def _padded(x: Array, *widths: int) -> Array:
    shape = (*x.shape[: -len(widths)], *widths)
    return jnp.pad(x, [(0, wide - size) for wide, size in zip(shape, x.shape, strict=True)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run(settings: _Settings, operands: Operands) -> Results:
    return _forward(settings, operands, keep=False)[0]


def _forward(settings: _Settings, operands: Operands, keep: bool = True) -> tuple[Results, _Kept]:
    q, k, v, log_decay, beta, state, scale = operands
    (batch, length, heads, values), keys = v.shape, k.shape[3]
    launch = _launcher(settings, heads)

    def for_each_chunk(size: int) -> Array:
        # Made like an operand, for its type under `shard_map`. Only the type is used.
        shape = (batch, heads, -(-length // plan.CHUNK), size // 4)
        return jnp.zeros_like(state, jnp.uint32, shape)

    inputs = (q, k, log_decay, beta, scale)
    (solved,) = launch(plan.solve(keys), inputs, [for_each_chunk(plan.SOLVED_BYTES)])
    kernel = plan.carrying("forward", keys, values, batch * heads, settings.gpu)
    to_keep = [for_each_chunk(2 * rows * values if keep else 16) for rows in (keys, plan.CHUNK)]
    out, last, *kept = launch(
        kernel._replace(keep=keep), (q, k, v, solved, state), (v, state, *to_keep)
    )
    return (out, last), _Kept(inputs, solved, *kept)


def _backward(settings: _Settings, kept: _Kept, cotangents: Results) -> tuple[Operands]:
    (q, k, _, beta, _), (d_out, d_last) = kept.inputs, cotangents
    (batch, length, heads, values), (key_heads, keys) = d_out.shape, k.shape[2:]
    launch = _launcher(settings, heads)
    d_v, d_state, d_states = launch(
        plan.carrying("backward", keys, values, batch * heads, settings.gpu),
        (q, k, d_out, kept.solved, d_last),
        (d_out, d_last, kept.states),
    )
    by_value_head = jnp.zeros_like(k, shape=(batch, length, heads, keys))
    d_q, d_k, d_log_decay, d_beta, d_scale = launch(
        plan.gradients(keys, values),
        (*kept.inputs, d_out, d_v, kept.residuals, kept.states, d_states),
        (by_value_head, by_value_head, beta, beta, beta),
    )
    d_q, d_k = (x.reshape(batch, length, key_heads, -1, keys).sum(3) for x in (d_q, d_k))
    return (Operands(d_q, d_k, d_v, d_log_decay, d_beta, d_state, d_scale.sum((1, 2, 3))),)


def _launcher(settings: _Settings, heads: int) -> Callable[..., Sequence[Array]]:
    return functools.partial(
        launcher.launch, heads=heads, epsilon=settings.epsilon, interpreted=settings.interpreted
    )


_run.defvjp(_forward, _backward)
