"""What the forms for accelerators are held to: by the tests, and by `benchmarks.device` on one."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np

from tests.ops.gated_cases import exact, inputs, results_and_gradients


def one_head(**changes):
    """More chunks than any kernel has buffers, and one shape, so that it is compiled once."""
    return inputs(300, batch=1, heads=1, **changes), {}


def layer(per_channel=False):
    arrays = inputs(140, heads=2, groups=2, per_channel=per_channel, resets=0.002)
    arrays["k"] *= 3
    arrays["k"][:, 7] = 0
    ids = np.stack([np.arange(140) // 50, np.arange(140) // 135])
    return arrays | {"scale": np.float32(0.5)}, {"segment_ids": ids, "normalize_qk": True}


def wide_bfloat16():
    arrays = inputs(130, batch=1, heads=1, groups=2, widths=(128, 150))
    return arrays | {name: arrays[name].astype(jnp.bfloat16) for name in "qkv"}, {}


CASES = {
    "slow decay": lambda: one_head(decay=0.01),
    "near-equal keys": lambda: one_head(decay=0, key_spread=1e-3),
    "equal keys": lambda: one_head(decay=0, key_spread=0),
    "strong decay": lambda: one_head(decay=8),
    "many resets": lambda: one_head(resets=0.3),
    "a layer": layer,
    "a decay for each channel": lambda: layer(per_channel=True),
    "wide bfloat16": wide_bfloat16,
    "one token": lambda: (inputs(1, batch=1, heads=1), {}),
}


def cases_for(implementation):
    refused = {"a decay for each channel"} if implementation.startswith("tpu") else set()
    return [name for name in CASES if name not in refused]


def on_the_cpu():
    """If JAX has it too: the reference would compound a device's coarser `exp` at every token."""
    with contextlib.suppress(RuntimeError):
        if jax.default_backend() != "cpu":
            return jax.default_device(jax.devices("cpu")[0])
    return contextlib.nullcontext()


def largest_error(function, case, **more):
    """In any result or gradient, measured as `assert_close` does. NaN if there is one."""
    arrays, options = CASES[case]()
    actual = results_and_gradients(function, arrays, **options, **more)
    with on_the_cpu():
        expected = results_and_gradients(exact, arrays, **options)

    def error(a, b):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        step = 2**-7 if a.dtype == jnp.bfloat16 else 0
        a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
        return np.max(np.abs(a - b) - step * np.abs(b), initial=0) / np.abs(b).max(initial=1)

    return float(np.max(jax.tree.leaves(jax.tree.map(error, actual, expected))))
