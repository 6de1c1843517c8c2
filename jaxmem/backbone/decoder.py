"""Llama's decoder. Qwen2 adds a bias to queries, keys and values; Qwen3 normalises the first two.

Qwen3.5 also gates its attention, and has a recurrent layer in its place in most layers.

Axes: B batch, T new tokens, S cache slots, D hidden size, G key-value heads, R query heads to a
key-value head, K head size, V vocabulary.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone.attention import SharedContext, attend
from jaxmem.backbone.cache import Cache, KeyValues, LayerCache
from jaxmem.backbone.config import DecoderConfig
from jaxmem.errors import InputError
from jaxmem.nn import GatedDeltaCache, GatedDeltaNet
from jaxmem.nn.linear import Linear, project
from jaxmem.ops.kernels.cpu import decoding


class View(NamedTuple):
    """Where the new tokens stand and what they may attend to: the same in every layer.

    A recurrent layer cannot follow `visible`. It sees the earlier tokens of `mask` in its segment.
    """

    cos: Float[Array, "B 1 T K"]
    sin: Float[Array, "B 1 T K"]
    visible: Bool[Array, "B T S"]
    cursor: Int[Array, ""] | int = 0
    mask: Bool[Array, "B T"] | None = None
    segments: Int[Array, "B T"] | None = None


class RMSNorm(nnx.Module):
    def __init__(self, config: DecoderConfig, dtype: DTypeLike, size: int | None = None) -> None:
        self.eps, self.offset = config.norm_eps, config.norm_offset
        self.weight = nnx.Param(jnp.full(size or config.hidden_size, 1 - self.offset, dtype))

    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        wide = x.astype(jnp.float32)
        scale = jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + self.eps)
        weight = self.weight[...].astype(jnp.float32)
        return (wide * scale * (weight + self.offset if self.offset else weight)).astype(x.dtype)


class Layer(nnx.Module):
    """Attention or a `recurrent` layer, and then an MLP."""

    def __init__(self, config: DecoderConfig, dtype: DTypeLike, is_recurrent: bool) -> None:
        self.config = config
        size, inner, head = config.hidden_size, config.intermediate_size, config.head_dim
        self.attention_norm = RMSNorm(config, dtype)
        self.recurrent = _recurrent(config, dtype) if is_recurrent else None
        if not is_recurrent:
            heads = (1 + config.attention_gate) * config.num_heads + 2 * config.num_kv_heads
            self.qkv = Linear(size, heads * head, dtype, bias=config.qkv_bias)
            if config.qk_norm:
                self.query_norm, self.key_norm = (RMSNorm(config, dtype, head) for _ in range(2))
            self.out = Linear(config.num_heads * head, size, dtype)
        self.mlp_norm = RMSNorm(config, dtype)
        self.gate_up = Linear(size, 2 * inner, dtype)
        self.down = Linear(inner, size, dtype)

    def __call__(
        self,
        hidden: Float[Array, "B T D"],
        view: View,
        past: LayerCache | None,
        shared: SharedContext | None,
    ) -> tuple[Float[Array, "B T D"], LayerCache]:
        normed = self.attention_norm(hidden)
        after: LayerCache
        if self.recurrent is None:
            mixed, after = self._attend(normed, view, past, shared)
        elif view.mask is None:
            raise InputError("a recurrent layer cannot choose among earlier tokens; use `run`")
        else:
            assert not isinstance(past, KeyValues)
            mixed, after = self.recurrent(normed, past, view.segments, view.mask)
        hidden += mixed.astype(hidden.dtype)
        gate, up = jnp.split(self.gate_up(self.mlp_norm(hidden)), 2, axis=-1)
        return hidden + self.down(jax.nn.silu(gate) * up).astype(hidden.dtype), after

    def _attend(
        self,
        x: Float[Array, "B T D"],
        view: View,
        past: LayerCache | None,
        shared: SharedContext | None,
    ) -> tuple[Float[Array, "B T D"], KeyValues]:
        config, (batch, length, _) = self.config, x.shape
        heads = self.qkv(x).reshape(batch, length, -1, config.head_dim)
        if config.attention_gate:
            pairs, rest = jnp.split(heads, [2 * config.num_heads], axis=2)
            heads, gates = jnp.concatenate([pairs[:, :, ::2], rest], axis=2), pairs[:, :, 1::2]
        heads = heads.swapaxes(1, 2)
        rotated, values = jnp.split(heads, [config.num_heads + config.num_kv_heads], axis=1)
        if config.qk_norm:
            queries, keys = jnp.split(rotated, [config.num_heads], axis=1)
            rotated = jnp.concatenate([self.query_norm(queries), self.key_norm(keys)], axis=1)
        queries, keys = jnp.split(rotate(rotated, view.cos, view.sin), [config.num_heads], axis=1)
        own = KeyValues(keys, values.astype(self.qkv.weight.dtype))
        if past is not None:
            own = jax.tree.map(lambda old, new: decoding.put(old, new, view.cursor), past, own)
        queries = queries.reshape(batch, config.num_kv_heads, -1, length, config.head_dim)
        attended = attend(queries, own, view.visible, shared).transpose(0, 3, 1, 2, 4)
        if config.attention_gate:
            attended *= jax.nn.sigmoid(gates).reshape(attended.shape)
        return self.out(attended.reshape(batch, length, -1)), own


def _recurrent(config: DecoderConfig, dtype: DTypeLike) -> GatedDeltaNet:
    assert config.recurrence is not None
    sizes = config.recurrence._asdict()
    del sizes["layers"]
    return GatedDeltaNet(
        config.hidden_size, **sizes, norm_eps=config.norm_eps, dtype=dtype, rngs=nnx.Rngs(0)
    )


class Decoder(nnx.Module):
    """A pytree of weights: pass it to a jitted function as an argument, never in a closure.

    The constructor only lays the weights out. `load_decoder` fills them from a checkpoint.
    """

    def __init__(self, config: DecoderConfig, dtype: DTypeLike = jnp.float32) -> None:
        self.config = config
        table = (config.vocab_size, config.hidden_size)
        self.input_table = nnx.Param(jnp.zeros(table, dtype))
        self.layers = nnx.List(
            Layer(config, dtype, config.is_recurrent(i)) for i in range(config.num_layers)
        )
        self.final_norm = RMSNorm(config, dtype)
        self.output_table = None if config.tied_head else nnx.Param(jnp.zeros(table, dtype))

    @property
    def dtype(self) -> jnp.dtype:
        return self.input_table.dtype

    @property
    def embeddings(self) -> Float[Array, "V D"]:
        return self.input_table.get_value()

    @property
    def head_weights(self) -> Float[Array, "V D"]:
        return self.embeddings if self.output_table is None else self.output_table.get_value()

    def embed(self, ids: Int[Array, "..."]) -> Float[Array, "... D"]:
        return decoding.rows(self.embeddings, ids)

    def head(self, normed: Float[Array, "... D"]) -> Float[Array, "... V"]:
        """Float32 logits from the output of `final_norm`."""
        return project(normed, self.head_weights)

    def init_cache(self, batch: int, length: int, shared: Cache | None = None) -> Cache:
        """An empty cache of `length` slots a row, whose tokens will follow those of `shared`."""
        shape = (batch, self.config.num_kv_heads, length, self.config.head_dim)

        def first(i: int) -> LayerCache:
            if (recurrent := self.layers[i].recurrent) is None:
                # Qwen2.5's key biases reach the hundreds, where bfloat16 steps by 2.
                return KeyValues(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, self.dtype))
            if shared is None:
                return recurrent.init_cache(batch)
            return GatedDeltaCache(*(x.repeat(batch, axis=0) for x in shared.layers[i]))

        layers = tuple(map(first, range(self.config.num_layers)))
        return Cache(layers, jnp.zeros((batch, length), bool), jnp.zeros((), jnp.int32), shared)

    def run(
        self,
        hidden: Float[Array, "B T D"],
        mask: Bool[Array, "B T"],
        *,
        start: int = 0,
        stop: int | None = None,
        cache: Cache | None = None,
        segments: Int[Array, "B T"] | None = None,
        window: int | None = None,
    ) -> tuple[Float[Array, "B T D"], Cache | None]:
        """Applies layers `start` to `stop - 1` to the residual stream.

        `mask` is false at padding, which may stand anywhere in a row. One step may be split into
        several calls over consecutive layers: the cache moves on when the last layer has run.
        The caller must leave `T` free slots in it. If they run out, the result is NaN.

        Without a cache, a row may hold several sequences end to end: a token then sees only those
        with its own number in `segments`. Positions need no reset, since RoPE is relative.

        With a `window`, attention sees only that many of the tokens before each one in its row.
        """
        depth = self.config.num_layers
        stop = depth if stop is None else stop
        if not 0 <= start <= stop <= depth:
            raise InputError(f"layers {start} to {stop} are not among the model's {depth}")
        if start == stop:
            return hidden, cache
        mask = jnp.asarray(mask, bool)
        view = view_of(self.config, mask, cache, segments, window)
        if cache is None:
            return self.run_in(view, hidden, start, stop), None

        layers, end = list(cache.layers), cache.cursor + mask.shape[1]
        for i in range(start, stop):
            shared = _shared_context(cache.shared, i)
            hidden, layers[i] = _apply(self.layers[i], hidden, view, layers[i], shared)
        cache = cache._replace(layers=tuple(layers))
        if stop == depth:
            cache = cache._replace(mask=_slot_mask(cache, mask), cursor=end)
        # Traced code cannot raise, and XLA would quietly write over the last slots instead.
        return jnp.where(end <= cache.mask.shape[1], hidden, jnp.nan), cache

    def run_in(
        self, view: View, hidden: Float[Array, "B T D"], start: int = 0, stop: int | None = None
    ) -> Float[Array, "B T D"]:
        """`run` without a cache, for any `view` in which no token sees a later one.

        Recurrent layers take only a view from `view_of`.
        """
        for i in range(self.config.num_layers)[start:stop]:
            hidden, _ = _apply(self.layers[i], hidden, view, None, None)
        return hidden

    def taps(
        self,
        ids: Int[Array, "B T"],
        mask: Bool[Array, "B T"],
        layers: Sequence[int],
        segments: Int[Array, "B T"] | None = None,
    ) -> Float[Array, "B T L D"]:
        """The residual stream after each number of `layers`, where 0 is the embedding."""
        hidden, done, found = self.embed(ids), 0, {}
        for depth in sorted(set(layers)):
            hidden, _ = self.run(hidden, mask, start=done, stop=depth, segments=segments)
            found[depth], done = hidden, depth
        return jnp.stack([found[depth] for depth in layers], axis=2)


# Layers are unrolled because a scan over stacked weights copies them at every step on a CPU.
# With this jit, one layer is traced, differentiated and lowered for all of them.
# A backward pass recomputes each layer, and so keeps only its input.
_apply = jax.jit(jax.checkpoint(Layer.__call__))


def _shared_context(cache: Cache | None, layer: int) -> SharedContext | None:
    if cache is None or not isinstance(slots := cache.layers[layer], KeyValues):
        return None
    return SharedContext(slots, cache.mask[0], cache.cursor)


def _slot_mask(cache: Cache, mask: Bool[Array, "B T"]) -> Bool[Array, "B S"]:
    return jax.lax.dynamic_update_slice_in_dim(cache.mask, mask, cache.cursor, 1)


def view_of(
    config: DecoderConfig,
    mask: Bool[Array, "B T"],
    cache: Cache | None,
    segments: Int[Array, "B T"] | None,
    window: int | None = None,
) -> View:
    cursor: Array | int
    positions, slots = jnp.cumsum(mask, axis=1) - 1, jnp.arange(mask.shape[1])
    filled, cursor = mask, 0
    if cache is not None:
        positions, slots = positions + cache.lengths[:, None], slots + cache.cursor
        filled, cursor = _slot_mask(cache, mask), cache.cursor
    visible = filled[:, None, :] & (jnp.arange(filled.shape[1]) <= slots[:, None])
    if segments is not None:
        if cache is not None:
            raise InputError("rows of several segments cannot be cached")
        visible &= segments[:, :, None] == segments[:, None, :]
    if window is not None:
        counts = jnp.cumsum(filled, axis=1)
        visible &= counts[:, slots, None] - counts[:, None, :] <= window
    return View(*cos_and_sin(config, positions), visible, cursor, mask, segments)


def view_at(
    config: DecoderConfig, positions: Int[Array, "B T"], visible: Bool[Array, "B T S"]
) -> View:
    return View(*cos_and_sin(config, positions), visible)


def cos_and_sin(
    config: DecoderConfig, positions: Int[Array, "B T"]
) -> tuple[Float[Array, "B 1 T K"], Float[Array, "B 1 T K"]]:
    # Angles are float32 in every model: bfloat16 cannot tell position 257 from 256.
    angles = positions[:, None, :, None] * jnp.tile(_frequencies(config), 2)
    # Without the barrier, XLA computes these anew for every head of every layer.
    return jax.lax.optimization_barrier((jnp.cos(angles), jnp.sin(angles)))


def _frequencies(config: DecoderConfig) -> Float[Array, " K/2"]:
    size = config.rotary_dim or config.head_dim
    exponents = jnp.arange(0, size, 2, dtype=jnp.float32) / size
    frequencies = 1 / config.rope_theta**exponents
    if config.rope_scaling is None:
        return frequencies
    factor, few, many, window = config.rope_scaling
    turns = frequencies * window / (2 * math.pi)
    return frequencies * jnp.interp(turns, jnp.array([few, many]), jnp.array([1 / factor, 1]))


def rotate(x: Float[Array, "B H T K"], cos: Array, sin: Array) -> Float[Array, "B H T K"]:
    """Turns as many of the first channels as there are angles."""
    if (size := cos.shape[-1]) < x.shape[-1]:
        return jnp.concatenate([rotate(x[..., :size], cos, sin), x[..., size:]], axis=-1)
    first, second = jnp.split(x, 2, axis=-1)
    return x * cos + jnp.concatenate([-second, first], axis=-1) * sin
