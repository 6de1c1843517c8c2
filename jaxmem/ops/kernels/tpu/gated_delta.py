"""The gated delta rule as Pallas kernels for a TPU, one for each pass.

A head's state stays in vector memory while its chunks stream past. The forward pass keeps the
state before each chunk, and the backward pass recomputes the rest, last chunk first.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxmem.errors import InputError
from jaxmem.ops.kernels.tpu import chunk
from jaxmem.ops.kernels.tpu.chunk import Chunk
from jaxmem.ops.linalg import LOG_OF_NOTHING, normalized, padded
from jaxmem.ops.operands import Operands, Options, Results, tamed_by_group

TILE = 128
"""Tokens in a chunk, and what widths are padded to: the lanes of a vector register."""

MOST_WIDTH = 256  # So that the backward pass stays well inside 16 MiB of vector memory.

State = Float[Array, "B H K V"]


class _Tokens(NamedTuple):
    """Heads lie side by side, so that a block of one head is whole tiles."""

    q: Float[Array, "B T Hk*K"]
    k: Float[Array, "B T Hk*K"]
    v: Float[Array, "B T H*V"]
    log_decay: Float[Array, "B H 1 T"]
    beta: Float[Array, "B H 1 T"]
    scale: Float[Array, "B H 1 T"]


class _Mode(NamedTuple):
    factors: DTypeLike
    interpreted: bool


def gated_delta(operands: Operands, options: Options, interpreted: bool) -> Results:
    q, k, v, log_decay, beta, state, scale = operands
    (batch, length, heads, value_dim), key_dim = v.shape, k.shape[3]
    if log_decay.shape[3] != 1:
        raise InputError("the TPU kernel takes a decay for each head, not each channel; pass 'xla'")
    if (width := max(key_dim, value_dim)) > MOST_WIDTH:
        raise InputError(f"the TPU kernel takes widths up to {MOST_WIDTH}, not {width}; pass 'xla'")
    factors = jnp.float32 if options.highest else jnp.bfloat16
    q, k, v = (tamed_by_group(x, beta) for x in (q, k, v))
    if options.epsilon:
        q, k = (normalized(x.astype(jnp.float32), options.epsilon).astype(factors) for x in (q, k))
    scale = jnp.broadcast_to(scale.reshape(-1, 1, 1, 1), beta.shape)
    gates = (jnp.maximum(log_decay, LOG_OF_NOTHING), beta, scale)
    tokens = _Tokens(
        *(jax.lax.collapse(padded(x, 1, TILE, 1, TILE), 2) for x in (q, k, v)),
        *(padded(x, 1, TILE, 1, 1).transpose(0, 2, 3, 1) for x in gates),
    )
    out, state = _rule(_Mode(factors, interpreted), tokens, padded(state, 1, 1, TILE, TILE))
    out = out[:, :length].reshape(batch, length, heads, -1)
    return out[..., :value_dim], state[:, :, :key_dim, :value_dim]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _rule(mode: _Mode, tokens: _Tokens, state: State) -> tuple[Float[Array, "B T H*V"], State]:
    out, last = _forward(mode, tokens, state, keep=False)
    return out, last


def _rule_forward(mode: _Mode, tokens: _Tokens, state: State) -> tuple[Any, Any]:
    out, last, states = _forward(mode, tokens, state, keep=True)
    return (out, last), (tokens, states)


def _rule_backward(mode: _Mode, kept: Any, cotangents: Any) -> tuple[_Tokens, State]:
    (tokens, states), (d_out, d_last) = kept, cotangents
    blocks = _blocks(tokens, d_last, backward=True)
    batch, heads, key_dim, _ = d_last.shape
    # Each value head writes its own share of its key head's gradients.
    grouped = tokens.k.shape[2] != heads * key_dim
    q, k = (
        _like(x, (*x.shape[:2], heads * key_dim), jnp.float32 if grouped else x.dtype)
        for x in tokens[:2]
    )
    found, d_state = _launch(
        _backward_kernel,
        mode,
        (tokens, states, d_out, d_last),
        (blocks.tokens, blocks.states, blocks.tokens.v, blocks.state),
        (_Tokens._make((q, k, *map(_like, tokens[2:]))), _like(d_last)),
        (blocks.tokens._replace(q=blocks.own_keys, k=blocks.own_keys), blocks.state),
    )

    def gathered(shares: Float[Array, "B T H*K"], like: Array) -> Float[Array, "B T Hk*K"]:
        shares = shares.reshape(batch, like.shape[1], like.shape[2] // key_dim, -1, key_dim)
        return shares.sum(axis=3).reshape(like.shape).astype(like.dtype)

    return found._replace(q=gathered(found.q, tokens.q), k=gathered(found.k, tokens.k)), d_state


_rule.defvjp(_rule_forward, _rule_backward)


def _forward(mode: _Mode, tokens: _Tokens, state: State, *, keep: bool) -> Sequence[Array]:
    blocks = _blocks(tokens, state, backward=False)
    states = _like(state, (tokens.v.shape[1] // TILE, *state.shape))
    return _launch(
        _forward_kernel,
        mode,
        (tokens, state),
        (blocks.tokens, blocks.state),
        (_like(tokens.v), _like(state), states)[: 2 + keep],
        (blocks.tokens.v, blocks.state, blocks.states)[: 2 + keep],
    )


def _forward_kernel(
    factors: DTypeLike, tokens: Any, first: Any, out: Any, state: Any, kept: Any = None
) -> None:
    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        state[...] = first[...]

    if kept is not None:
        kept[...] = state[...]
    outputs, state[...] = chunk.forward(_read(tokens), state[...], factors)
    out[...] = outputs.astype(out.dtype)


def _backward_kernel(
    factors: DTypeLike,
    tokens: Any,
    state: Any,
    d_out: Any,
    d_last: Any,
    d_tokens: Any,
    d_state: Any,
) -> None:
    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        d_state[...] = d_last[...]

    gradients, d_state[...] = chunk.backward(
        _read(tokens), state[...], d_out[...].astype(jnp.float32), d_state[...], factors
    )
    for block, gradient in zip(d_tokens, gradients, strict=True):
        block[...] = gradient.astype(block.dtype)


def _read(tokens: Any) -> Chunk:
    return Chunk._make(block[...].astype(jnp.float32) for block in tokens)


class _Blocks(NamedTuple):
    """What the step for a row, a head and a chunk sees of each kind of array."""

    tokens: Any
    own_keys: pl.BlockSpec
    state: pl.BlockSpec
    states: pl.BlockSpec


def _blocks(tokens: _Tokens, state: State, *, backward: bool) -> _Blocks:
    _, heads, key_dim, value_dim = state.shape
    group, last = heads * key_dim // tokens.k.shape[2], tokens.v.shape[1] // TILE - 1

    def block(shape: tuple[int | None, ...], index: Callable[..., Any]) -> pl.BlockSpec:
        return pl.BlockSpec(shape, lambda b, h, n: index(b, h, last - n if backward else n))

    keys = block((None, TILE, key_dim), lambda b, h, n: (b, n, jax.lax.div(h, jnp.int32(group))))
    values = block((None, TILE, value_dim), lambda b, h, n: (b, n, h))
    gates = block((None, None, 1, TILE), lambda b, h, n: (b, h, 0, n))
    return _Blocks(
        _Tokens._make((keys, keys, values, gates, gates, gates)),
        block((None, TILE, key_dim), lambda b, h, n: (b, n, h)),
        block((None, None, key_dim, value_dim), lambda b, h, n: (b, h, 0, 0)),
        block((None, None, None, key_dim, value_dim), lambda b, h, n: (n, b, h, 0, 0)),
    )


def _launch(
    kernel: Callable[..., None],
    mode: _Mode,
    inputs: tuple[Any, ...],
    in_blocks: tuple[Any, ...],
    results: tuple[Any, ...],
    out_blocks: tuple[Any, ...],
) -> Any:
    batch, heads, _, length = inputs[0].beta.shape
    # Two cores share the rows and heads, as on a v4 or v5p, so that there is a race to look for.
    checked = pltpu.InterpretParams(detect_races=True, num_cores_or_threads=2)
    return pl.pallas_call(
        functools.partial(kernel, mode.factors),
        results,
        grid=(batch, heads, length // TILE),
        in_specs=in_blocks,
        out_specs=out_blocks,
        compiler_params=pltpu.CompilerParams(("parallel", "parallel", "arbitrary")),
        interpret=checked if mode.interpreted else False,
        name=f"gated_delta{kernel.__name__}",
    )(*inputs)


def _like(x: Array, shape: tuple[int, ...] = (), dtype: Any = None) -> jax.ShapeDtypeStruct:
    """A result that varies as `x` does inside `jax.shard_map`."""
    varying = jax.typeof(x).manual_axis_type
    return jax.ShapeDtypeStruct(shape or x.shape, dtype or x.dtype, manual_axis_type=varying)
