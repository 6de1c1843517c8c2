"""The loop of the gated delta rule as one Mosaic GPU kernel for Hopper, in both passes.

XLA does what is local to a chunk, for all chunks at once. The kernel does the rest in one launch:
a warpgroup keeps 64 columns of a head's state in registers while the chunks stream past.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, BFloat16, Float

from jaxmem.errors import InputError
from jaxmem.ops.carry import Carried, Steps
from jaxmem.ops.chunked import Operands, Results, scan_chunks
from jaxmem.ops.linalg import matmul, padded

TILE = 64
"""Tokens in a chunk, and what widths are padded to: the rows of a tensor core's product."""

MOST_KEY_WIDTH = 128  # A block then takes 176 KiB of Hopper's 227 KiB of shared memory.

_STAGES = 2

State = Float[Array, "B H K V"]


def gated_delta(operands: Operands, epsilon: float, interpreted: bool) -> Results:
    if (width := operands.k.shape[3]) > MOST_KEY_WIDTH:
        raise InputError(
            f"the GPU kernel takes keys up to {MOST_KEY_WIDTH} wide, not {width}; pass 'xla'"
        )
    return scan_chunks(operands, TILE, epsilon, functools.partial(_carry_any_size, interpreted))


def _carry_any_size(interpreted: bool, state: State, steps: Steps) -> Carried:
    (key_dim, value_dim), size = state.shape[2:], steps.keys.shape[3]
    decay = jnp.broadcast_to(steps.decay, (*steps.decay.shape[:3], key_dim, 1))
    tiled = Steps._make(
        [*(padded(x, 1, 1, 1, TILE, TILE) for x in steps[:3]), padded(decay, 1, 1, 1, TILE, 1)]
    )
    last, states, corrections = _carry(interpreted, padded(state, 1, 1, TILE, TILE), tiled)
    last, states = (x[..., :key_dim, :value_dim] for x in (last, states))
    return Carried(last, states, corrections[..., :size, :value_dim])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _carry(interpreted: bool, state: State, steps: Steps) -> Carried:
    return _launch(interpreted, state, steps)


def _carry_forward(interpreted: bool, state: State, steps: Steps) -> tuple[Carried, Any]:
    carried = _launch(interpreted, state, steps)
    return carried, (steps.probes, steps.keys, steps.decay, carried.states, carried.corrections)


def _carry_backward(interpreted: bool, kept: Any, d: Carried) -> tuple[State, Steps]:
    """The state's gradient obeys the same recurrence, with probes and keys exchanged."""
    probes, keys, decay, states, corrections = kept
    mirrored = Steps(d.corrections, -keys, -probes, decay)
    d_state, d_after, d_values = _launch(interpreted, d.last, mirrored, d.states)
    d_decay = jnp.sum(states * d_after, axis=-1, keepdims=True)
    d_probes, d_keys = -matmul(d_values, states.mT), matmul(corrections, d_after.mT)
    return d_state, Steps(d_values, d_probes, d_keys, d_decay)


_carry.defvjp(_carry_forward, _carry_backward)


def _launch(
    interpreted: bool,
    state: State,
    steps: Steps,
    d_states: Float[Array, "N B H K V"] | None = None,
) -> Carried:
    """With `d_states`, it runs from the last chunk to the first, and adds each to the state."""
    count, (batch, heads, key_dim, value_dim) = len(steps.keys), state.shape
    # The copy engine takes five axes at most, and tiling needs four of them.
    flat = functools.partial(jax.lax.collapse, start_dimension=0, stop_dimension=3)
    inputs = {
        "first": jax.lax.collapse(state, 0, 2),
        "values": flat(steps.values),
        "probes": _split(flat(steps.probes)),
        "keys": _split(flat(steps.keys).mT),
        "decay": flat(steps.decay)[..., 0],
        "added": None if d_states is None else flat(d_states),
    }
    arrays, structure = jax.tree.flatten(inputs)
    shapes = (state.shape, (count, *state.shape), steps.values.shape)

    def gated_delta_carry(*refs: Any, **scratch: Any) -> None:
        *sources, last, states, corrections = refs
        # JAX 0.10's interpreter knows no layouts, and so no `plgpu.load`.
        load = (lambda ref: ref[...]) if interpreted else _load
        given = jax.tree.unflatten(structure, sources)
        _kernel(load, last, states, corrections, **given, **scratch)

    results = plgpu.kernel(
        gated_delta_carry,
        out_type=[
            jax.ShapeDtypeStruct((math.prod(shape[:-2]), *shape[-2:]), jnp.float32)
            for shape in shapes
        ],
        scratch_types={
            "probe_tiles": _halves(_STAGES, TILE, key_dim),
            "key_tiles": _halves(_STAGES, key_dim, TILE),
            "state_tile": _halves(key_dim, TILE),
            "correction_tile": _halves(TILE, TILE),
            "arrived": plgpu.Barrier(num_arrivals=4, num_barriers=_STAGES),
        },
        grid=(batch * heads, value_dim // TILE),
        grid_names=("head", "columns"),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Warpgroup),
        interpret=_interpreter() if interpreted else None,
    )(*arrays)
    # Inside `jax.shard_map`, the kernel's results lack the type that says how they vary.
    varying = tuple(jax.typeof(state).manual_axis_type.varying)
    typed = (jax.lax.pcast(x, varying, to="varying") for x in results)
    return Carried._make(map(jnp.reshape, typed, shapes))


def _kernel(
    load: Callable[[Any], Array],
    last: Any,
    states: Any,
    corrections: Any,
    *,
    first: Any,
    values: Any,
    probes: Any,
    keys: Any,
    decay: Any,
    added: Any,
    probe_tiles: Any,
    key_tiles: Any,
    state_tile: Any,
    correction_tile: Any,
    arrived: Any,
) -> None:
    """The tiles are in shared memory. The other arrays are in global memory, a head a row."""
    heads, count = first.shape[0], values.shape[0] // first.shape[0]
    head, columns = jax.lax.axis_index("head"), pl.ds(jax.lax.axis_index("columns") * TILE, TILE)

    def place(step: Any) -> Any:
        return (step if added is None else count - 1 - step) * heads + head

    def fetch(step: Any, stage: Any) -> None:
        for source, tiles in zip((*probes, *keys), (*probe_tiles, *key_tiles), strict=True):
            plgpu.copy_gmem_to_smem(source.at[place(step)], tiles.at[stage], arrived.at[stage])

    def advance(step: Array, state: Float[Array, "K 64"]) -> Float[Array, "K 64"]:
        at, stage = place(step), jax.lax.rem(step, jnp.int32(_STAGES))
        states[at, :, columns] = state
        wanted, fade = load(values.at[at, :, columns]), load(decay.at[at])  # Early, to hide a wait.
        _store(state, state_tile)
        plgpu.barrier_wait(arrived.at[stage])
        correction = wanted - _product([tiles.at[stage] for tiles in probe_tiles], state_tile)
        corrections[at, :, columns] = correction
        _store(correction, correction_tile)
        state = jax.lax.broadcast_in_dim(fade, state.shape, (0,)) * state
        if added is not None:
            state += load(added.at[at, :, columns])
        state += _product([tiles.at[stage] for tiles in key_tiles], correction_tile)
        pl.when(step + _STAGES < count)(lambda: fetch(step + _STAGES, stage))
        return state

    for step in range(min(_STAGES, count)):
        fetch(step, step)
    # Inside `jax.shard_map`, a value that was only loaded has another type than a computed one.
    state = 1.0 * load(first.at[head, :, columns])
    last[head, :, columns] = jax.lax.fori_loop(0, count, advance, state)


def _product(a: Any, b: Any) -> Float[Array, "M 64"]:
    """Three products of bfloat16 halves keep 16 bits, where one would keep 8."""

    def accumulate(total: Any) -> Float[Array, "M 64"]:
        for left, right in ((1, 0), (0, 1), (0, 0)):
            plgpu.wgmma(total, a[left], b[right])
        return total[...]

    return pl.run_scoped(accumulate, plgpu.ACC((a[0].shape[0], TILE), jnp.float32))


def _load(ref: Any) -> Float[Array, "M *columns"]:
    """From global memory, straight into the registers where a product's result lies."""
    layout = plgpu.Layout.WGMMA if len(ref.shape) == 2 else plgpu.Layout.WGMMA.reduce(1)
    index = [()] * ("idx" in inspect.signature(plgpu.load).parameters)  # Later JAX has none.
    return plgpu.load(ref, *index, layout=layout, optimized=False)


def _store(x: Float[Array, "M 64"], halves: Any) -> None:
    high = x.astype(jnp.bfloat16)
    halves[0][...] = high
    halves[1][...] = (x - high.astype(jnp.float32)).astype(jnp.bfloat16)
    plgpu.commit_smem()


def _split(x: Float[Array, "*shape"]) -> list[BFloat16[Array, "*shape"]]:
    # On a GPU, XLA would drop a cast to bfloat16 and back, and leave no low half.
    high = jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    return [high.astype(jnp.bfloat16), (x - high).astype(jnp.bfloat16)]


def _halves(*shape: int) -> list[Any]:
    """Shared memory for a high and a low half. Mosaic infers their tiling and swizzle."""
    return [plgpu.SMEM(shape, jnp.bfloat16)] * 2


def _interpreter() -> Any:
    from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams  # Not yet public.

    return InterpretGPUParams(detect_races=True)
