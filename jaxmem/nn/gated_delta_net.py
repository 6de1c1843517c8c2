"""The Gated DeltaNet layer (Yang et al. 2024, arXiv 2412.06464), as Qwen3.5 has it."""

from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxmem.errors import InputError, unknown_name
from jaxmem.nn.convolution import convolve
from jaxmem.nn.linear import Linear
from jaxmem.ops import segments
from jaxmem.ops.gated import Implementation, gated_delta
from jaxmem.ops.rule import check_shape

_HALF_LIVES = (8192, 64)
"""In tokens, of a new layer's first and last head. The usual start forgets within ten."""


class GatedDeltaCache(NamedTuple):
    """All that a layer keeps of earlier tokens: its state, and the convolution's last inputs."""

    state: Float[Array, "B H K V"]
    tail: Float[Array, "B W-1 C"]


class GatedDeltaNet(nnx.Module):
    """Projections, a short convolution, `gated_delta`, and a gated norm of each head.

    Args:
        width: Of the inputs and the outputs.
        heads: Of the queries and the keys.
        key_dim, value_dim: The widths of a head.
        value_heads: A multiple of `heads`, which is the default.
        conv_size: The tokens that the convolution sees, its own included.
        decay: One for each `head`, or for each key `channel`, as in KDA.
        norm_eps: Of the gated norm.
        dtype: Of the projections, and of the queries, keys and values. The rest is float32.
        implementation, axis_name: As for `gated_delta`.
    """

    def __init__(
        self,
        width: int,
        *,
        heads: int,
        key_dim: int,
        value_dim: int,
        rngs: nnx.Rngs,
        value_heads: int | None = None,
        conv_size: int = 4,
        decay: Literal["head", "channel"] = "head",
        norm_eps: float = 1e-6,
        dtype: DTypeLike = jnp.float32,
        implementation: Implementation | None = None,
        axis_name: str | None = None,
    ) -> None:
        value_heads = heads if value_heads is None else value_heads
        if min(width, heads, key_dim, value_dim, value_heads, conv_size) < 1:
            raise InputError("width, heads, key_dim, value_dim and conv_size must be positive")
        if value_heads % heads:
            raise InputError(f"value_heads must be a multiple of {heads} heads, not {value_heads}")
        if decay not in ("head", "channel"):
            raise unknown_name("decay", decay, ("head", "channel"))
        self.heads, self.value_heads = heads, value_heads
        self.key_dim, self.value_dim, self.norm_eps = key_dim, value_dim, norm_eps
        self.implementation, self.axis_name = implementation, axis_name

        inner = value_heads * value_dim
        channels = 2 * heads * key_dim + inner
        rates = np.log(2) / np.geomspace(*_HALF_LIVES, value_heads)
        rates = np.tile(rates[:, None], key_dim) if decay == "channel" else rates
        self.qkv = Linear(width, channels, dtype, rngs=rngs)
        self.gates = Linear(width, inner + value_heads + rates.size, dtype, rngs=rngs)
        self.conv = nnx.Param(nnx.initializers.lecun_normal()(rngs.params(), (conv_size, channels)))
        self.decay_bias = nnx.Param(jnp.asarray(np.log(np.expm1(rates)), jnp.float32))
        self.decay_log_scale = nnx.Param(jnp.zeros(rates.shape, jnp.float32))
        self.norm = nnx.Param(jnp.ones(value_dim, jnp.float32))
        self.out = Linear(inner, width, dtype, rngs=rngs)

    def init_cache(self, batch: int) -> GatedDeltaCache:
        state = batch, self.value_heads, self.key_dim, self.value_dim
        tail = batch, self.conv.shape[0] - 1, self.conv.shape[1]
        return GatedDeltaCache(jnp.zeros(state, jnp.float32), jnp.zeros(tail, jnp.float32))

    def __call__(
        self,
        x: Float[Array, "B T D"],
        cache: GatedDeltaCache | None = None,
        segment_ids: Int[Array, "B T"] | None = None,
        mask: Bool[Array, "B T"] | None = None,
    ) -> tuple[Float[Array, "B T D"], GatedDeltaCache]:
        """The outputs, in the dtype of `x`, and the cache after the last token.

        A token sees nothing before the last change of `segment_ids`; `cache` belongs to a row's
        first segment. `mask` is false at padding, which may stand anywhere and changes nothing.
        """
        if x.ndim != 3 or x.shape[1] == 0 or x.shape[2] != self.qkv.weight.shape[1]:
            raise InputError(f"expected x [B, T > 0, {self.qkv.weight.shape[1]}], got {x.shape}")
        empty = self.init_cache(len(x))
        cache = empty if cache is None else cache
        check_shape("cache.tail", cache.tail, empty.tail.shape)
        for name, given in (("segment_ids", segment_ids), ("mask", mask)):
            if given is not None:
                check_shape(name, given, x.shape[:2])
        if mask is None:
            return self._mix(x, cache, segment_ids, jnp.ones(x.shape[:2], bool))

        # With a row's tokens moved to its front, the convolution's neighbours are all real.
        mask = jnp.asarray(mask, bool)
        order = jnp.argsort(~mask, axis=1, stable=True)
        ids = None if segment_ids is None else _taken(segment_ids, order)
        x = _taken(jnp.where(mask[..., None], x, 0), order)
        y, cache = self._mix(x, cache, ids, _taken(mask, order))
        return _taken(y, jnp.argsort(order, axis=1)), cache

    def _mix(
        self,
        x: Float[Array, "B T D"],
        cache: GatedDeltaCache,
        ids: Int[Array, "B T"] | None,
        real: Bool[Array, "B T"],
    ) -> tuple[Float[Array, "B T D"], GatedDeltaCache]:
        """For rows whose padding is at their ends."""
        tokens, keys = x.shape[:2], self.heads * self.key_dim
        resets = None if ids is None else real & segments.resets(ids, real, self.axis_name)
        mixed, tail = convolve(
            self.conv[...], self.qkv(x), cache.tail, real.sum(axis=1), resets, self.axis_name
        )
        q, k, v = jnp.split(jax.nn.silu(mixed).astype(self.qkv.weight.dtype), [keys, 2 * keys], -1)
        gate, beta, rate = jnp.split(
            self.gates(x), v.shape[2] + np.array([0, self.value_heads]), -1
        )

        rate = jax.nn.softplus(rate + self.decay_bias[...].reshape(1, 1, -1))
        log_decay = -jnp.exp(self.decay_log_scale[...]).reshape(1, 1, -1) * rate * real[..., None]
        if resets is not None:
            log_decay = jnp.where(resets[..., None], -jnp.inf, log_decay)
        out, state = gated_delta(
            q=q.reshape(*tokens, self.heads, self.key_dim),
            k=k.reshape(*tokens, self.heads, self.key_dim),
            v=v.reshape(*tokens, self.value_heads, self.value_dim),
            log_decay=log_decay.reshape(*tokens, *self.decay_bias.shape),
            beta=jax.nn.sigmoid(beta) * real[..., None],
            state=cache.state,
            scale=self.key_dim**-0.5,
            normalize_qk=True,
            implementation=self.implementation,
            axis_name=self.axis_name,
        )
        out = out.astype(jnp.float32)
        out *= jax.lax.rsqrt(jnp.mean(out**2, axis=-1, keepdims=True) + self.norm_eps)
        out = (out * self.norm[...].reshape(1, 1, 1, -1)).reshape(gate.shape) * jax.nn.silu(gate)
        return self.out(out).astype(x.dtype), GatedDeltaCache(state, tail)


def _taken(x: Array, order: Int[Array, "B T"]) -> Array:
    return jax.vmap(lambda row, places: row[places])(x, order)
