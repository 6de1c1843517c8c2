"""A decoding step on a CPU, which should read the weights and the cache once, as they are stored.

XLA there repacks the operands of a product, and converts a whole bfloat16 array to float32 to read
or write one row. Each function has a `plain` form in XLA. That serves for derivatives, exports
and other devices, for sizes that the C++ kernel does not take, and where it was not built.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.ops.kernels.cpu import native
from jaxmem.ops.kernels.cpu.lowering import either
from jaxmem.ops.platforms import takes_cpu_forms

_MOST_ROWS, _MOST_QUERIES = 8, 16  # Past these, arithmetic takes longer than reading does.
_WIDEST_VECTOR = 16


def project(
    plain: Callable[[Array, Array], Array],
    x: Float[Array, "... I"],
    weight: Float[Array, "O I"],
    instructions: str = "",
) -> Float[Array, "... O"]:
    count = math.prod(x.shape[:-1])

    def kernel(x: Array, weight: Array) -> Array:
        result = jax.ShapeDtypeStruct((count, len(weight)), jnp.float32)
        call = jax.ffi.ffi_call(native.PROJECT, result)
        y = call(x.reshape(count, -1).astype(jnp.float32), weight, instructions=instructions)
        return y.reshape(*x.shape[:-1], -1)

    suits = 0 < count <= _MOST_ROWS and _can_read(weight)
    return either(kernel, plain, x, weight) if suits else plain(x, weight)


def attend(
    plain: Callable[[Array, Array, Array, Array], tuple[Array, ...]],
    queries: Float[Array, "B G N K"],
    keys: Float[Array, "B G S K"],
    values: Float[Array, "B G S K"],
    visible: Bool[Array, "B S"],
    hidden_score: float,
    instructions: str = "",
) -> tuple[Array, ...]:
    """Each query's highest score, the sum of its weights, and its weighted sum of values."""

    def kernel(queries: Array, keys: Array, values: Array, visible: Array) -> tuple[Array, ...]:
        by_head = [jax.lax.collapse(x, 0, 2) for x in (queries, keys, values)]
        widths = (1, 1, queries.shape[-1])
        results = [jax.ShapeDtypeStruct((*by_head[0].shape[:2], n), jnp.float32) for n in widths]
        found = jax.ffi.ffi_call(native.ATTEND, results)(
            *by_head, visible, hidden_score=np.float32(hidden_score), instructions=instructions
        )
        return tuple(x.reshape(*queries.shape[:3], -1) for x in found)

    is_single = queries.dtype == keys.dtype == jnp.float32
    suits = is_single and queries.shape[2] <= _MOST_QUERIES and _can_read(values)
    arrays = queries, keys, values, visible
    return either(kernel, plain, *arrays) if suits else plain(*arrays)


def put(
    slots: Float[Array, "B G S K"], new: Float[Array, "B G T K"], start: Int[Array, ""] | int
) -> Float[Array, "B G S K"]:
    """`slots` with `new` from slot `start`, which is clamped to fit.

    In float32 too: XLA would copy all the slots, to hand them to `attend` and to the next step.
    """

    def plain(slots: Array, new: Array, start: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(slots, new, start, 2)

    def kernel(slots: Array, new: Array, start: Array) -> Array:
        result = jax.ShapeDtypeStruct(slots.shape, slots.dtype)
        return jax.ffi.ffi_call(native.PUT, result, input_output_aliases={0: 0})(slots, new, start)

    arrays = slots, new, jnp.asarray(start, jnp.int32)
    suits = slots.dtype == new.dtype and _can_read(slots)
    return either(kernel, plain, *arrays) if suits else plain(*arrays)


def rows(table: Float[Array, "V D"], ids: Int[Array, "..."]) -> Float[Array, "... D"]:
    def plain(table: Array, ids: Array) -> Array:
        return table[ids]

    def by_bits(table: Array, ids: Array) -> Array:
        return table.view(jnp.uint16)[ids].view(jnp.bfloat16)

    suits = table.dtype == jnp.bfloat16 and _off_any_mesh()
    return either(by_bits, plain, table, jnp.asarray(ids)) if suits else table[ids]


def _can_read(array: Array) -> bool:
    fits = array.dtype in (jnp.float32, jnp.bfloat16) and array.shape[-1] % _WIDEST_VECTOR == 0
    return _off_any_mesh() and fits and native.available()


def _off_any_mesh() -> bool:
    """On a CPU and outside a mesh, whose axes the results of `either` would not carry."""
    return takes_cpu_forms() and jax.sharding.get_abstract_mesh().empty
