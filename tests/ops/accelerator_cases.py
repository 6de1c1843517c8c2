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


def rounded(length=300, *, most_beta=1, **changes):
    """Every input has a gradient. By default, the GPU's narrowest kernels."""
    arrays = inputs(length, **{"batch": 1, "heads": 1, "widths": (32, 32)} | changes)
    arrays |= {name: arrays[name].astype(jnp.bfloat16) for name in "qkv"}
    return arrays | {"beta": most_beta * arrays["beta"], "scale": np.float32(0.7)}


def rounded_layer(length=140, **changes):
    """Packed rows, keys of any length, and padding whose entries may be anything."""
    arrays = rounded(length, **{"batch": 2, "groups": 2, "widths": (24, 5)} | changes)
    arrays["k"] *= np.geomspace(0.5, 8, length).reshape(1, -1, 1, 1).astype(jnp.bfloat16)
    for name in ("beta", "log_decay"):
        arrays[name][0, 3:66:7] = arrays[name][-1, -4:] = 0
    for name, wild in zip("qkv", (np.nan, -np.inf, 1e30), strict=True):
        arrays[name][0, 3:66:7, :, 1::3] = wild
        arrays[name][-1, -4:] = np.nan
    ids = np.arange(length)[None] // np.array([[50], [135]])[: len(arrays["k"])]
    return arrays, {"segment_ids": ids, "normalize_qk": True}


ROUNDED_CASES = {
    "slow decay": lambda: (rounded(decay=0.01), {}),
    "strong decay": lambda: (rounded(decay=8), {}),
    "many resets": lambda: (rounded(resets=0.3), {}),
    "beta up to 2": lambda: (rounded(most_beta=2), {}),
    "near-equal keys": lambda: (rounded(decay=0, key_spread=1e-2), {}),
    "a layer": rounded_layer,
    "one token": lambda: (rounded(1), {}),
    "width 128": lambda: (rounded(260, widths=(128, 128)), {}),
    "keys 90 and values 150 wide": lambda: rounded_layer(70, batch=1, groups=1, widths=(90, 150)),
    "width 256": lambda: rounded_layer(70, batch=1, groups=1, widths=(256, 256)),
    "many heads": lambda: (rounded(65, batch=2, heads=17, groups=2, widths=(32, 64)), {}),
}
"""For products with bfloat16 factors."""


def rounding_limit(case):
    """On near-equal keys, the gradient of `beta` is a small difference of rounded terms."""
    return 0.08 if case == "near-equal keys" else 0.02


def cases_for(implementation):
    refused = {"a decay for each channel"} if implementation.startswith("tpu") else set()
    return [name for name in CASES if name not in refused]


def on_the_cpu():
    """If JAX has it too: the reference would compound a device's coarser `exp` at every token."""
    with contextlib.suppress(RuntimeError):
        if jax.default_backend() != "cpu":
            return jax.default_device(jax.devices("cpu")[0])
    return contextlib.nullcontext()


def beside_the_reference(function, arrays, options, **more):
    actual = results_and_gradients(function, arrays, **options, **more)
    with on_the_cpu():
        expected = results_and_gradients(exact, arrays, **options)
    types = [jax.tree.map(lambda x: (x.shape, x.dtype), each) for each in (actual, expected)]
    assert types[0] == types[1]
    return actual, expected


def largest_error(function, case, **more):
    """In any result or gradient, measured as `assert_close` does. NaN if there is one."""

    def error(a, b):
        step = 2**-7 if a.dtype == jnp.bfloat16 else 0
        a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
        return np.max(np.abs(a - b) - step * np.abs(b), initial=0) / np.abs(b).max(initial=1)

    both = beside_the_reference(function, *CASES[case](), **more)
    return float(np.max(jax.tree.leaves(jax.tree.map(error, *both))))


def rounding_error(function, case, **more):
    """The length of the worst result's or gradient's error, as a share of its own length."""
    both = beside_the_reference(function, *ROUNDED_CASES[case](), **more)
    actual, expected = jax.tree.map(lambda x: np.asarray(x, np.float64), both)
    lengths = jax.tree.map(np.linalg.norm, expected)
    lengths[1]["scale"] = lengths[0][0]  # It is one sum of the outputs, which may cancel.
    errors = jax.tree.map(lambda a, b, x: np.linalg.norm(a - b) / x, actual, expected, lengths)
    return float(np.max(jax.tree.leaves(errors)))
