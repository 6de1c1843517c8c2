"""Inputs for the gated delta rule, and how its implementations are compared."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from jaxmem.ops import gated_delta, gated_delta_reference
from jaxmem.ops.platforms import accelerator_forms


def inputs(
    length=75,
    decay=0.1,
    key_spread=10.0,
    first_state=1.0,
    *,
    batch=2,
    heads=3,
    groups=1,
    widths=(8, 5),
    per_channel=False,
    resets=0.0,
    seed=0,
):
    rng = np.random.default_rng(seed)
    keys, tokens = (batch, length, heads, widths[0]), (batch, length, heads * groups)
    k = rng.normal(size=widths[0]) + key_spread * rng.normal(size=keys)
    decays = (*tokens, widths[0]) if per_channel else tokens
    arrays = {
        "q": rng.normal(size=keys),
        "k": k / np.linalg.norm(k, axis=-1, keepdims=True),
        "v": rng.normal(size=(*tokens, widths[1])),
        "log_decay": -decay * rng.random(decays),
        "beta": np.minimum(1, 2 * rng.random(tokens)),
        "state": first_state * rng.normal(size=(batch, heads * groups, *widths)),
    }
    arrays["log_decay"][rng.random(decays) < resets] = -np.inf
    return {name: x.astype(np.float32) for name, x in arrays.items()}


def in_bfloat16(arrays):
    return arrays | {name: arrays[name].astype(jnp.bfloat16) for name in "qkv"}


def for_accelerators(**arguments):
    with accelerator_forms():
        return gated_delta(**arguments)


def exact(q, k, v, **rest):
    """The reference, which would round each grouped head's gradient to bfloat16 by itself."""
    return gated_delta_reference(q=q.astype(jnp.float32), k=k.astype(jnp.float32), v=v, **rest)


def assert_close(actual, expected, tolerance=2e-5):
    """Of each array's largest entry, or of 1. bfloat16 may be one step off, either way."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        rtol = 2**-7 if a.dtype == jnp.bfloat16 else 0
        a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
        atol = tolerance * np.abs(b).max(initial=1)
        assert_allclose(a, b, rtol=rtol, atol=atol, equal_nan=False)


@functools.partial(
    jax.jit, static_argnums=0, static_argnames=("normalize_qk", "implementation", "precision")
)
def results_and_gradients(function, arrays, **options):
    def waves(x):
        return np.cos(np.arange(x.size) ** 1.5).reshape(x.shape).astype(x.dtype)

    results, pull_back = jax.vjp(lambda arrays: function(**arrays, **options), arrays)
    return results, pull_back(jax.tree.map(waves, results))[0]
