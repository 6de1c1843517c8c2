"""The gated delta rule with time divided over devices, which exchange only states.

A stretch of tokens is affine in the state S that it starts from: it ends at `M @ S + N`, and its
outputs are `O + R @ S`. The state's columns never mix, so one call gives all four: beside the
values, it carries K more columns that start as the identity and are written only zeros.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxmem.ops.linalg import matmul, matmul_bfloat16
from jaxmem.ops.operands import Operands, Options, Results


def gated_delta(
    run: Callable[[Operands, Options], Results],
    operands: Operands,
    options: Options,
    axis_name: str,
) -> Results:
    """`operands.state` is that before the first device, and every device returns the last one's."""
    v, first = operands.v, operands.state
    key_dim, value_dim = first.shape[2:]
    v = v.astype(jnp.float32) if options.highest else v  # So the outputs are rounded only once.
    identity = jnp.eye(key_dim, value_dim + key_dim, value_dim, jnp.float32)
    widened = operands._replace(
        v=jnp.pad(v, [(0, 0), (0, 0), (0, 0), (0, key_dim)]),
        state=jnp.broadcast_to(identity, (*first.shape[:2], *identity.shape)),
    )
    out, own = run(widened, options)

    def after(stretch: Float[Array, "B H K V+K"], state: Float[Array, "B H K V"]) -> Array:
        return stretch[..., :value_dim] + matmul(stretch[..., value_dim:], state)

    stretches, place = jax.lax.all_gather(own, axis_name), jax.lax.axis_index(axis_name)
    state = first
    for index in range(len(stretches) - 1):
        state = jnp.where(index < place, after(stretches[index], state), state)

    product = matmul if options.highest else matmul_bfloat16
    inherited = product(out[..., value_dim:].swapaxes(1, 2).astype(jnp.float32), state)
    out = out[..., :value_dim] + inherited.swapaxes(1, 2)
    # A sum over the devices shows `shard_map` that they all hold the same.
    last = jax.lax.psum(jnp.where(place == len(stretches) - 1, after(own, state), 0), axis_name)
    return out.astype(operands.v.dtype), last
