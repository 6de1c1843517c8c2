"""The gated delta rule (Yang et al. 2024, arXiv 2412.06464), and which implementation runs it."""

import functools
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxmem.errors import InputError, unknown_name
from jaxmem.ops import over_devices, segments, xla
from jaxmem.ops.dense import FEATURE_EPSILON
from jaxmem.ops.kernels import accelerators
from jaxmem.ops.kernels.cpu import native, primitive
from jaxmem.ops.linalg import QK_EPSILON, normalized
from jaxmem.ops.operands import Operands, Options, Results, tamed_by_group
from jaxmem.ops.platforms import takes_cpu_forms
from jaxmem.ops.rule import Writes, check_shape

Implementation = Literal["native", "xla", "tpu", "gpu", "tpu_interpreted", "gpu_interpreted"]


@jax.jit(static_argnames=("chunk_size", "implementation", "normalize_qk", "precision", "axis_name"))
def gated_delta(
    *,
    q: Float[Array, "B T H K"],
    k: Float[Array, "B T H K"],
    v: Float[Array, "B T G*H V"],
    log_decay: Float[Array, "B T G*H"] | Float[Array, "B T G*H K"],
    beta: Float[Array, "B T G*H"],
    state: Float[Array, "B G*H K V"] | None = None,
    scale: float | Float[Array, "..."] = 1.0,
    chunk_size: int | None = None,
    implementation: Implementation | None = None,
    segment_ids: Int[Array, "B T"] | None = None,
    normalize_qk: bool = False,
    precision: Literal["highest"] | None = None,
    axis_name: str | None = None,
) -> tuple[Float[Array, "B T G*H V"], Float[Array, "B G*H K V"]]:
    """Runs the gated delta rule over sequences of any length.

    For each token of each value head, with S the state:

        S = diag(exp(log_decay)) @ S
        S = S + beta * outer(k, v - k @ S)
        out = (scale * q) @ S

    Args:
        q: Queries.
        k: Keys, of unit length unless `normalize_qk` is set.
        v: Values, with G heads for each head of `q` and `k`. Value head h uses key head h // G.
        log_decay: At most 0, for each head or for each of its key channels. `-inf` is a reset.
        beta: From 0 to 2. Above 1, a token flips the sign of what its key held. A token whose
            `beta` and `log_decay` are 0 is padding, and changes nothing even if it holds NaN.
        state: Where to go on from; zeros by default.
        scale: A number, often `K ** -0.5`, or an array that broadcasts to the shape of `q`.
            A number saves a pass over `q`.
        chunk_size: Tokens in a chunk of the XLA forms. It changes the result only by rounding.
        implementation: `native`, the C++ kernel for CPUs, or `xla`. None takes that kernel wherever
            it can run. The kernels `gpu` and `tpu` have a gradient but no `jvp`, and have yet to
            run on their hardware; `gpu_interpreted` and `tpu_interpreted` run them on a CPU.
        segment_ids: For packed sequences: the state is reset wherever the id changes. `state`
            belongs to a row's first segment, and the state returned to its last. Padding is no
            segment. A reset multiplies by zero, so it does not clear a NaN.
        normalize_qk: Divides `q` and `k` by `sqrt(squared length + 1e-6)` first.
        precision: If `q`, `k` and `v` are all bfloat16, so may the factors of products be, unless
            this is `highest`. Sums, the triangular solve and the state are always float32.
        axis_name: Inside `jax.shard_map`, the mesh axis over which time is divided. `state` is
            then the same on all its devices, and so is the state returned.

    Returns:
        The outputs, in the dtype of `v`, and the last state.
    """
    if k.ndim != 4 or v.ndim != 4:
        raise InputError(f"expected k [B, T, H, K] and v [B, T, H, V], got {k.shape} and {v.shape}")
    if chunk_size is not None and chunk_size < 1:
        raise InputError(f"chunk_size must be positive, not {chunk_size}")
    if implementation not in (None, *get_args(Implementation)):
        raise unknown_name("implementation", str(implementation), get_args(Implementation))
    if precision not in (None, "highest"):
        raise InputError(f"precision must be None or 'highest', not {precision!r}")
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

    log_decay, beta = log_decay if log_decay.ndim == 4 else log_decay[..., None], beta[..., None]
    if segment_ids is not None:
        check_shape("segment_ids", segment_ids, (batch, length))
        real = ((beta != 0) | (log_decay != 0)).any(axis=(2, 3))
        resets = segments.resets(segment_ids, real, axis_name)
        log_decay = jnp.where(resets[..., None, None], -jnp.inf, log_decay)
    highest = precision == "highest" or any(x.dtype != jnp.bfloat16 for x in (q, k, v))
    options = Options(chunk_size, QK_EPSILON * normalize_qk, highest=highest)
    if jnp.ndim(scale):
        q, k = _scaled(q, k, beta, jnp.asarray(scale), options)
        scale, options = 1.0, options._replace(epsilon=0.0)
    operands = Operands(q, k, v, log_decay, beta, state, jnp.full(batch, scale))
    run = functools.partial(_run, implementation=implementation)
    if axis_name is not None:
        run = functools.partial(over_devices.gated_delta, run, axis_name=axis_name)
    out, state = run(operands, options)
    return out.astype(v.dtype), state.astype(jnp.float32)


@jax.jit
def write_features(state: Float[Array, "size V"], writes: Writes) -> Float[Array, "size V"]:
    """One head's state after `gated_delta` on the `key_features` of a chunk, with no outputs.

    The kernel skips padding at the end; its backward pass does so where the keys are zero too.
    """
    k, v, beta, log_decay = (x.reshape(1, len(x), 1, -1) for x in writes)
    operands = Operands(k[:, :, :0], k, v, log_decay, beta, state[None, None], jnp.ones(1))
    options = Options(k.shape[1], FEATURE_EPSILON, products=True)
    return _run(operands, options, None)[1][0, 0]


def default_implementation() -> str:
    """What runs on one device here, for records: `xla`, or such as `native (avx2)`."""
    return f"native ({native.instruction_sets()[0]})" if _kernel_is_default() else "xla"


def _kernel_is_default() -> bool:
    return takes_cpu_forms() and native.available()


def _scaled(
    q: Float[Array, "B T H K"],
    k: Float[Array, "B T H K"],
    beta: Float[Array, "B T G*H 1"],
    scale: Float[Array, "..."],
    options: Options,
) -> tuple[Float[Array, "B T H K"], Float[Array, "B T H K"]]:
    """`scale * q` and `k`, normalised first if `options` asks. Kernels take only a number."""
    sizes = zip(scale.shape[::-1], q.shape[::-1], strict=False)
    if scale.ndim > q.ndim or any(size not in (1, whole) for size, whole in sizes):
        raise InputError(f"scale of shape {scale.shape} does not broadcast to q's {q.shape}")
    q, k = (tamed_by_group(x, beta).astype(jnp.float32) for x in (q, k))
    if options.epsilon:
        q, k = normalized(q, options.epsilon), normalized(k, options.epsilon)
    factors = jnp.float32 if options.highest else jnp.bfloat16
    return (jnp.broadcast_to(scale, q.shape) * q).astype(factors), k.astype(factors)


def _run(given: Operands, options: Options, implementation: str | None) -> Results:
    operands = _alike(
        Operands(
            *(x if x.dtype == jnp.bfloat16 else x.astype(jnp.float32) for x in given[:3]),
            *(x.astype(jnp.float32) for x in given[3:]),
        )
    )
    divided = any(any(jax.typeof(x).sharding.spec) for x in operands)
    if implementation in accelerators.IMPLEMENTATIONS:
        if divided:
            raise InputError(f"on a mesh, call implementation={implementation!r} in jax.shard_map")
        return accelerators.gated_delta(operands, options, implementation)
    kernel = implementation == "native" or (implementation is None and _kernel_is_default())
    run = functools.partial(
        primitive.gated_delta if kernel else xla.gated_delta,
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
