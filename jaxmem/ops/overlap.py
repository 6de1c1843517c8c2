"""How much of a stored value a dense rule gives to a query that is only near its key."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmem.ops.delta import Delta
from jaxmem.ops.ridge import Ridge
from jaxmem.ops.rule import Rule, Writes, params_of, scan_writes, with_params

_KEYS, _REPEATS, _POINTS = 16, 4, 33


def overlap(rule: Rule[Any], cosines: Float[Array, " *B"]) -> Float[Array, " *B"]:
    """The share of a value that is read at each cosine to its key, and so 1 at the key itself."""
    if type(rule).read in (Delta.read, Ridge.read):
        return cosines**2
    grid = np.linspace(-1, 1, _POINTS, dtype=np.float32)
    fixed = with_params(rule, jax.lax.stop_gradient(params_of(rule)))
    return jnp.interp(cosines, grid, _measured(fixed, grid))


def _measured(rule: Rule[Any], cosines: Float[np.ndarray, " N"]) -> Float[Array, " N"]:
    """Writes a random key into an empty state, and turns a query away from it in a plane."""
    rng = np.random.default_rng(0)
    planes = np.linalg.qr(rng.normal(size=(_KEYS, rule.key_dim, 2))).Q.astype(np.float32)
    value = np.full(rule.value_dim, rule.value_dim**-0.5, np.float32)
    # To both sides, which cancels most of what is peculiar to a plane.
    sines = np.sqrt(1 - cosines**2)
    circle = np.stack([np.tile(cosines, 2), np.concatenate([sines, -sines])], axis=-1)

    def in_plane(plane: Float[Array, "K 2"]) -> Float[Array, "2 N"]:
        token = Writes(plane[:, 0], jnp.asarray(value), jnp.ones(()), jnp.zeros(()))
        writes = jax.tree.map(lambda x: jnp.broadcast_to(x, (_REPEATS, 1, *x.shape)), token)
        state = scan_writes(rule, rule.init(), writes)
        return (rule.read(state, circle @ plane.T).values @ value).reshape(2, -1)

    curve = jax.lax.map(in_plane, planes).mean(axis=(0, 1))
    return curve / jnp.where(curve[-1] == 0, 1, curve[-1])
