"""The gated delta rule (Yang et al. 2024, arXiv 2412.06464), and which implementation runs it."""

import functools
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxmem.errors import InputError, unknown_name
from jaxmem.ops.chunked import Operands, Results
from jaxmem.ops.dense import FEATURE_EPSILON
from jaxmem.ops.kernels import native, pallas, primitive
from jaxmem.ops.linalg import QK_EPSILON
from jaxmem.ops.rule import Writes, check_shape

IMPLEMENTATIONS = ("native", "xla")
"""Those that are a default somewhere, and take every argument and transformation."""

Implementation = Literal["native", "xla", "tpu", "gpu", "tpu_interpreted", "gpu_interpreted"]


@functools.partial(jax.jit, static_argnames=("chunk_size", "implementation", "normalize_qk"))
def gated_delta(
    *,
    q: Float[Array, "B T H K"],
    k: Float[Array, "B T H K"],
    v: Float[Array, "B T G*H V"],
    log_decay: Float[Array, "B T G*H"] | Float[Array, "B T G*H K"],
    beta: Float[Array, "B T G*H"],
    state: Float[Array, "B G*H K V"] | None = None,
    scale: float = 1.0,
    chunk_size: int = 32,
    implementation: Implementation | None = None,
    segment_ids: Int[Array, "B T"] | None = None,
    normalize_qk: bool = False,
) -> tuple[Float[Array, "B T G*H V"], Float[Array, "B G*H K V"]]:
    """Runs the gated delta rule over sequences of any length.

    For each token of each value head, with S the state:

        S = diag(exp(log_decay)) @ S
        S = S + beta * outer(k, v - k @ S)
        out = scale * q @ S

    Args:
        q: Queries.
        k: Keys, of unit length unless `normalize_qk` is set.
        v: Values, with G heads for each head of `q` and `k`. Value head h uses key head h // G.
        log_decay: At most 0, for each head or for each of its key channels. `-inf` is a reset.
        beta: From 0 to 1. A token whose `beta` and `log_decay` are 0 is padding.
        state: Where to go on from; zeros by default.
        scale: Often `K ** -0.5`. Giving it here saves a pass over `q`.
        chunk_size: Tokens a step of the XLA form. It changes the result only by rounding.
        implementation: `native`, the C++ kernel for CPUs, or `xla`. None takes that kernel wherever
            it can run. `tpu` and `gpu` (Hopper) are Pallas kernels with a gradient but no `jvp`,
            which have yet to run on their hardware; `tpu_interpreted` and `gpu_interpreted`
            simulate them on a CPU, slowly.
        segment_ids: For packed sequences: the state is reset wherever the id changes. `state`
            belongs to a row's first segment, and the state returned to its last. A reset
            multiplies by zero, so it does not clear a NaN.
        normalize_qk: Divides `q` and `k` by `sqrt(squared length + 1e-6)` first.

    Returns:
        The outputs, in the dtype of `v`, and the last state. The state and all arithmetic are
        float32, except that the factors of `gpu`'s products with the state keep 16 bits.
    """
    if k.ndim != 4 or v.ndim != 4:
        raise InputError(f"expected k [B, T, H, K] and v [B, T, H, V], got {k.shape} and {v.shape}")
    if chunk_size < 1:
        raise InputError(f"chunk_size must be positive, not {chunk_size}")
    if implementation not in (None, *get_args(Implementation)):
        raise unknown_name("implementation", str(implementation), get_args(Implementation))
    (batch, length, key_heads, key_dim), (heads, value_dim) = k.shape, v.shape[2:]
    if heads != key_heads and (heads == 0 or key_heads == 0 or heads % key_heads):
        raise InputError(f"expected v to have a multiple of k's {key_heads} heads, got {heads}")
    tokens, state_shape = (batch, length, heads), (batch, heads, key_dim, value_dim)
    state = jnp.zeros(state_shape, jnp.float32) if state is None else state
    check_shape("q", q, k.shape)
    check_shape("v", v, (*tokens, value_dim))
    check_shape("log_decay", log_decay, (*tokens, key_dim) if log_decay.ndim > 3 else tokens)
    check_shape("beta", beta, tokens)
    check_shape("state", state, state_shape)

    log_decay = log_decay if log_decay.ndim == 4 else log_decay[..., None]
    if segment_ids is not None:
        check_shape("segment_ids", segment_ids, (batch, length))
        before = jnp.concatenate([segment_ids[:, :1], segment_ids[:, :-1]], axis=1)
        log_decay = jnp.where((segment_ids != before)[..., None, None], -jnp.inf, log_decay)
    inner, outer = (scale, 1) if jnp.ndim(scale) == 0 else (1, scale)
    operands = Operands(q, k, v, log_decay, beta[..., None], state, jnp.full(batch, inner))
    options = primitive.Options(chunk_size, QK_EPSILON * normalize_qk)
    out, state = _run(operands, options, implementation)
    return (outer * out).astype(v.dtype), state


@jax.jit
def write_features(state: Float[Array, "size V"], writes: Writes) -> Float[Array, "size V"]:
    """One head's state after `gated_delta` on the `key_features` of a chunk, with no outputs.

    The kernel skips padding at the end; its backward pass does so where the keys are zero too.
    """
    k, v, beta, log_decay = (x.reshape(1, len(x), 1, -1) for x in writes)
    operands = Operands(k[:, :, :0], k, v, log_decay, beta, state[None, None], jnp.ones(1))
    options = primitive.Options(k.shape[1], FEATURE_EPSILON, products=True)
    return _run(operands, options, None)[1][0, 0]


def default_implementation() -> str:
    """What runs on one device here, for records: `xla`, or such as `native (avx2)`."""
    return f"native ({native.instruction_sets()[0]})" if _kernel_is_default() else "xla"


def _kernel_is_default() -> bool:
    return jax.default_backend() == "cpu" and native.available()


def _run(given: Operands, options: primitive.Options, implementation: str | None) -> Results:
    operands = _alike(
        Operands(
            *(x if x.dtype == jnp.bfloat16 else x.astype(jnp.float32) for x in given[:3]),
            *(x.astype(jnp.float32) for x in given[3:]),
        )
    )
    divided = any(any(jax.typeof(x).sharding.spec) for x in operands)
    if implementation in pallas.IMPLEMENTATIONS:
        if divided:
            raise InputError(f"on a mesh, call implementation={implementation!r} in jax.shard_map")
        return pallas.gated_delta(operands, options.epsilon, implementation)
    kernel = implementation == "native" or (implementation is None and _kernel_is_default())
    run = functools.partial(
        primitive.gated_delta if kernel else primitive.by_xla,
        options=options._replace(insist=implementation == "native"),
    )
    if divided:
        # On a mesh with explicit axes, the compiler places the work, and the results lie as `v`.
        out = jax.typeof(operands.v).sharding
        rows, _, heads, columns = out.spec
        state = out.update(spec=jax.P(rows, heads, None, columns))
        return jax.sharding.auto_axes(run, out_sharding=(out, state))(operands)
    return run(operands)


def _alike(operands: Operands) -> Operands:
    """Inside `jax.shard_map`, makes all the operands vary over the same mesh axes."""
    varying = [jax.typeof(x).manual_axis_type.varying for x in operands]
    missing = [tuple(frozenset.union(*varying) - axes) for axes in varying]
    return Operands._make(
        jax.lax.pcast(x, axes, to="varying") for x, axes in zip(operands, missing, strict=True)
    )
