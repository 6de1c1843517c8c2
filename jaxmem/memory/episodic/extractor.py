"""The reader: a question and recalled text go through the backbone, and every span gets a score.

A row may hold several questions end to end. Axes: B rows, T tokens, D hidden size, W width.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone.decoder import Decoder, Layer, View, view_of
from jaxmem.memory.episodic.adapters import Adapters, matmul
from jaxmem.memory.episodic.config import HEADS, EpisodicConfig
from jaxmem.memory.episodic.slots import AnyArray
from jaxmem.memory.norms import unit_rms
from jaxmem.text.words import UNKNOWN

VERDICTS = (UNKNOWN, "yes", "no")
"""The replies that are not copied."""

MARKS, _WORD_MARKS = 10, 6  # A memory without an encoder takes only the first ones.
SPAN_TOKENS = 64
RULED_OUT = -1e9

_PAIR_DIM = 32
# For each head, its bias to later tokens, which may overrule this one, and against distance.
_LEANINGS = ((0.0, 1.0), (0.0, 0.5), (0.0, 0.0), (2.0, 0.0))
_WINDOW = (-2, -1, 0, 1, 2)


class Page(NamedTuple):
    """Questions, each followed by the text that was recalled for it."""

    ids: Int[AnyArray, "*B T"]
    segments: Int[AnyArray, "*B T"]  # The question's number in its row, from 1; 0 is padding.
    marks: Float[AnyArray, "*B T MARKS"]  # What recall and matching of words say of it.
    lines: Int[AnyArray, "*B T"]  # A span stays in one line. The question is 0, and has none.
    may_start: Bool[AnyArray, "*B T"]
    may_end: Bool[AnyArray, "*B T"]


class SpanScores(NamedTuple):
    """Log-probabilities. The verdicts and `several` are at a question's first token."""

    replies: Float[Array, "*B T T+3"]  # By first token, then by last token or verdict.
    several: Float[Array, "*B T"]  # The logit that more than one span is needed.


class _Dense(nnx.Module):
    """Multiplies in the backbone's type."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, scale: float = 1.0) -> None:
        self.kernel = nnx.Param(jax.random.normal(rngs(), (outputs, inputs)) * scale / inputs**0.5)
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Float[Array, "... I"], dtype: jnp.dtype) -> Float[Array, "... O"]:
        return matmul(x.astype(dtype), self.kernel[...].astype(dtype)) + self.bias[...]


class _Block(nnx.Module):
    """Looks both ways, which the backbone cannot: where a span starts depends on what follows."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.local = _Dense(len(_WINDOW) * width, width, rngs, 0.5)
        self.qkv = _Dense(width, 3 * width, rngs)
        self.out = _Dense(width, width, rngs, 0.3)
        self.up = _Dense(width, 2 * width, rngs)
        self.down = _Dense(2 * width, width, rngs, 0.3)

    def __call__(
        self, hidden: Float[Array, "B T W"], segments: Int[Array, "B T"], dtype: jnp.dtype
    ) -> Float[Array, "B T W"]:
        batch, length, _ = hidden.shape
        normed = unit_rms(hidden)
        window = [
            _shifted(normed, by) * (_shifted(segments, by) == segments)[..., None] for by in _WINDOW
        ]
        hidden += jax.nn.gelu(self.local(jnp.concatenate(window, axis=-1), dtype))
        heads = self.qkv(unit_rms(hidden), dtype).reshape(batch, length, 3, HEADS, -1)
        queries, keys, values = heads.transpose(2, 0, 3, 1, 4)
        scores = queries * queries.shape[-1] ** -0.5 @ keys.swapaxes(-1, -2)
        offsets = jnp.arange(length) - jnp.arange(length)[:, None]
        ahead, slopes = jnp.array(_LEANINGS).T[..., None, None]
        bias = ahead * jnp.sign(offsets) - slopes * jnp.log1p(jnp.abs(offsets))
        together = segments[:, None, :, None] == segments[:, None, None, :]
        mixed = jax.nn.softmax(jnp.where(together, scores + bias, RULED_OUT)) @ values
        hidden += self.out(mixed.swapaxes(1, 2).reshape(hidden.shape), dtype)
        return hidden + self.down(jax.nn.relu(self.up(unit_rms(hidden), dtype)), dtype)


class Extractor(nnx.Module):
    def __init__(self, config: EpisodicConfig, decoder: Decoder, rngs: nnx.Rngs) -> None:
        self.config = config
        size, width = decoder.config.hidden_size, config.width
        adapted = range(config.plain_layers, config.taps[-1])
        self.adapters = nnx.List(Adapters(decoder.layers[i], config.rank, rngs) for i in adapted)
        self.marks = MARKS if config.encoder else _WORD_MARKS
        self.marks_below = nnx.Param(jnp.zeros((self.marks, size)))
        self.marks_above = nnx.Param(jax.random.normal(rngs(), (self.marks, width)) / 2)
        # A few channels of a residual stream dwarf the rest. Measured once, and never trained.
        self.centre = nnx.Param(jnp.zeros(len(config.taps) * size))
        self.spread = nnx.Param(jnp.ones(len(config.taps) * size))
        self.project = _Dense(len(config.taps) * size, width, rngs)
        self.blocks = nnx.List(_Block(width, rngs) for _ in range(config.depth))
        self.point = _Dense(width, 2 * _PAIR_DIM + 2, rngs, 0.3)
        self.weigh = _Dense(2 * width, len(VERDICTS) + 1, rngs, 0.3)

    def taps(self, decoder: Decoder, page: Page) -> Float[Array, "B T taps*D"]:
        config, mask = self.config, page.segments > 0
        hidden, _ = decoder.run(
            decoder.embed(page.ids), mask, stop=config.plain_layers, segments=page.segments
        )
        size = jnp.sqrt(jnp.mean(jnp.square(hidden.astype(jnp.float32)), -1, keepdims=True))
        hidden += (size * (page.marks[..., : self.marks] @ self.marks_below[...])).astype(
            hidden.dtype
        )
        view, found = view_of(decoder.config, mask, None, page.segments), [hidden]
        for layer, adapters in zip(
            decoder.layers[config.plain_layers :], self.adapters, strict=False
        ):
            if len(found) > len(self.adapters) - config.open_layers:
                view = view._replace(visible=view.visible | view.visible.swapaxes(1, 2))
            found.append(_adapted_layer(adapters, layer, found[-1], view))
        tapped = (found[tap - config.plain_layers] for tap in config.taps)
        return jnp.concatenate([unit_rms(each.astype(jnp.float32)) for each in tapped], axis=-1)

    def __call__(self, decoder: Decoder, page: Page) -> SpanScores:
        dtype, segments = decoder.dtype, page.segments
        centre, spread = jax.lax.stop_gradient((self.centre[...], self.spread[...]))
        features = jnp.clip((self.taps(decoder, page) - centre) / spread, -6, 6)
        hidden = self.project(features, dtype)
        hidden += page.marks[..., : self.marks] @ self.marks_above[...]
        for block in self.blocks:
            hidden = block(hidden, segments, dtype)
        hidden = unit_rms(hidden)

        points = self.point(hidden, jnp.float32)
        first, last = jnp.split(points[..., 2:], 2, axis=-1)
        spans = 3 * points[:, :, None, 0] + 3 * points[:, None, :, 1] + first @ last.swapaxes(1, 2)
        together = segments[:, :, None] == segments[:, None, :]
        extent = jnp.arange(segments.shape[1]) - jnp.arange(segments.shape[1])[:, None]
        allowed = together & (page.lines[:, :, None] == page.lines[:, None, :])
        allowed &= page.may_start[:, :, None] & page.may_end[:, None, :]
        spans = jnp.where(allowed & (extent >= 0) & (extent < SPAN_TOKENS), spans, RULED_OUT)

        # The verdicts see the question, and the tokens where an answer seems to start.
        starts = jax.lax.stop_gradient(jax.nn.logsumexp(spans, axis=-1))
        asked = jnp.where(page.lines == 0, 0.0, RULED_OUT)
        summaries = [
            jax.nn.softmax(jnp.where(together, logits[:, None, :], 2 * RULED_OUT)) @ hidden
            for logits in (asked, starts)
        ]
        weighed = 3 * self.weigh(jnp.concatenate(summaries, axis=-1), jnp.float32)
        is_first = segments != _shifted(segments, -1)
        verdicts = jnp.where(is_first[..., None], weighed[..., :-1], RULED_OUT)
        logits = jnp.concatenate([spans, verdicts], axis=-1)
        by_start = jax.nn.logsumexp(logits, axis=-1)
        total = jax.nn.logsumexp(jnp.where(together, by_start[:, None, :], RULED_OUT), axis=-1)
        return SpanScores(logits - total[..., None], weighed[..., -1])


@jax.jit  # So that one layer is traced and differentiated for all of them.
def _adapted_layer(
    adapters: Adapters, layer: Layer, hidden: Float[Array, "B T D"], view: View
) -> Float[Array, "B T D"]:
    return adapters.on(layer)(hidden, view, None, None)[0]


def _shifted(x: Array, by: int) -> Array:
    """At each token, the value `by` tokens further on, and zeros past the ends."""
    padded = jnp.pad(x, [(0, 0), (abs(by), abs(by)), *[(0, 0)] * (x.ndim - 2)])
    return padded[:, abs(by) + by : abs(by) + by + x.shape[1]]
