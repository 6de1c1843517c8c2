"""Slow, obvious forms of every rule, to read first and to test the fast forms against."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmem.ops.delta import Delta
from jaxmem.ops.dense import key_features
from jaxmem.ops.linalg import QK_EPSILON, matmul, normalized
from jaxmem.ops.operands import tamed
from jaxmem.ops.ridge import Ridge
from jaxmem.ops.rule import Writes
from jaxmem.ops.segments import resets
from jaxmem.ops.slots import FULL_GATE, REPLACING_GATE, Slots


def gated_delta_reference(
    *,
    q: Float[Array, "B T H K"],
    k: Float[Array, "B T H K"],
    v: Float[Array, "B T G*H V"],
    log_decay: Float[Array, "B T G*H"] | Float[Array, "B T G*H K"],
    beta: Float[Array, "B T G*H"],
    state: Float[Array, "B G*H K V"] | None = None,
    scale: float | Float[Array, "..."] = 1.0,
    segment_ids: Int[Array, "B T"] | None = None,
    normalize_qk: bool = False,
) -> tuple[Float[Array, "B T G*H V"], Float[Array, "B G*H K V"]]:
    """`gated_delta`, one token at a time."""

    def step(state: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
        q, k, v, log_decay, beta, opens_segment, scale = token
        q, k, v = (tamed(x, beta[None] == 0) for x in (q, k, v))
        if normalize_qk:
            q, k = normalized(q, QK_EPSILON), normalized(k, QK_EPSILON)
        state = jnp.exp(log_decay).reshape(-1, 1) * jnp.where(opens_segment, 0, state)
        state = state + beta * jnp.outer(k, v - matmul(k, state))
        return state, matmul(scale * q, state)

    def head(state: Array, tokens: tuple[Array, ...]) -> tuple[Array, Array]:
        return jax.lax.scan(step, state, tokens)

    if state is None:
        state = jnp.zeros((len(v), v.shape[2], k.shape[-1], v.shape[-1]), jnp.float32)
    opens = jnp.zeros(beta.shape, bool)
    if segment_ids is not None:
        real = (beta != 0) | (log_decay != 0).any(axis=tuple(range(3, log_decay.ndim)))
        opens |= resets(segment_ids, real.any(axis=2), None)[..., None]
    group = v.shape[2] // k.shape[2]
    q, k, scale = (jnp.repeat(x, group, axis=2) for x in (q, k, jnp.broadcast_to(scale, q.shape)))
    tokens = tuple(x.astype(jnp.float32) for x in (q, k, v, log_decay, beta, opens, scale))
    heads = jax.vmap(head, in_axes=(0, 1), out_axes=(0, 1))
    state, out = jax.vmap(heads)(state.astype(jnp.float32), tokens)
    return out.astype(v.dtype), state


def delta_reference(
    rule: Delta, writes: Writes, queries: Float[Array, "Q K"]
) -> Float[Array, "Q V"]:
    """The values that `rule` recalls after N chunks of `writes`, written one token at a time."""
    keys, values, gates, log_decay = (x.reshape(1, -1, 1, *x.shape[2:]) for x in writes)
    features = key_features(keys[0, :, 0], rule.size)[None, :, None]
    _, state = gated_delta_reference(
        q=features, k=features, v=values, log_decay=log_decay, beta=gates
    )
    return matmul(key_features(queries, rule.size), state[0, 0])


def ridge_reference(
    rule: Ridge, writes: Writes, queries: Float[Array, "Q K"]
) -> Float[Array, "Q V"]:
    """The values that `rule` recalls after N chunks of `writes`, from the normal equations."""
    keys, values, gates, log_decay = (x.reshape(-1, *x.shape[2:]) for x in writes)
    features = key_features(keys, rule.size)
    later = jax.lax.cumsum(jnp.append(log_decay[1:], 0), reverse=True)
    faded = values * jnp.exp(later)[:, None]
    weighted = (gates[:, None] * features).T
    gram = rule.penalty * jnp.eye(rule.size) + matmul(weighted, features)
    weights = jnp.linalg.solve(gram, matmul(weighted, faded))
    return matmul(key_features(queries, rule.size), weights)


def slots_reference(
    rule: Slots, writes: Writes, queries: Float[Array, "Q K"]
) -> Float[Array, "Q V"]:
    """The values that `rule` recalls after N chunks of `writes`, unrounded whatever its storage.

    Tokens are placed in plain Python, so this can be differentiated but not compiled.
    """
    table = _fill_table(rule, jax.lax.stop_gradient(writes))
    if not table:
        return jnp.zeros((len(queries), rule.value_dim))
    held = tuple(np.array(table).T)
    weights = jax.nn.softmax(rule.sharpness * matmul(queries, writes.keys[held].T))
    return matmul(weights, writes.values[held])


def _fill_table(rule: Slots, writes: Writes) -> list[tuple[int, int]]:
    """For each occupied slot, the chunk and position of the token that it ends up holding."""
    keys, _, gates, log_decay = map(np.asarray, writes)
    table: dict[int, tuple[int, int]] = {}
    expiry = [0] * rule.size
    for clock, chunk in enumerate(np.flatnonzero(gates.any(axis=1)).tolist(), start=1):
        live = np.flatnonzero(gates[chunk]).tolist()
        replacing = np.flatnonzero(gates[chunk] >= REPLACING_GATE).tolist()
        own_expiry, match = {}, {}
        for t in live:
            own_expiry[t] = clock + round(rule.horizon * min(1, gates[chunk, t] / FULL_GATE) ** 2)
            cosines = {slot: keys[chunk, t] @ keys[table[slot]] for slot in sorted(table)}
            best = max(cosines.values(), default=0)
            if t in replacing and best > 0 and best >= rule.match * np.exp(log_decay[chunk, t]):
                match[t] = max(cosines, key=cosines.__getitem__)
        spare = sorted(set(range(rule.size)) - set(match.values()), key=lambda s: (expiry[s], s))

        for t in live:
            rivals = [
                u
                for u in live
                if keys[chunk, t] @ keys[chunk, u] >= rule.match
                or (t in match and match[t] == match.get(u))
            ]
            if any(u > t and u in replacing for u in rivals):
                continue
            slot = match[t] if t in match else spare.pop(0)
            inherited = expiry[slot] if t in match else 0
            replaced = [u for u in rivals if u < t and t in replacing]
            expiry[slot] = max(inherited, *(own_expiry[u] for u in [t, *replaced]))
            table[slot] = (chunk, t)
    return list(table.values())
