"""The shapes of well-known models, for planning and timing without their files."""

import jax
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxmem.backbone.checkpoint import tensor_shapes
from jaxmem.backbone.config import DecoderConfig, Recurrence
from jaxmem.backbone.decoder import Decoder


def _qwen(hidden: int, intermediate: int, layers: int, heads: int) -> DecoderConfig:
    return DecoderConfig(
        vocab_size=151936,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_layers=layers,
        num_heads=heads,
        num_kv_heads=2,
        head_dim=hidden // heads,
        max_positions=32768,
        rope_theta=1e6,
        norm_eps=1e-6,
        qkv_bias=True,
        tied_head=True,
    )


def _hybrid(hidden: int, intermediate: int, layers: int, heads: int) -> DecoderConfig:
    return DecoderConfig(
        vocab_size=248320,
        hidden_size=hidden,
        intermediate_size=intermediate,
        num_layers=layers,
        num_heads=heads,
        num_kv_heads=heads // 4,
        head_dim=256,
        max_positions=262144,
        rope_theta=1e7,
        norm_eps=1e-6,
        qkv_bias=False,
        tied_head=True,
        qk_norm=True,
        rotary_dim=64,
        attention_gate=True,
        norm_offset=1,
        recurrence=Recurrence(
            layers=tuple(i for i in range(layers) if i % 4 < 3),
            heads=16,
            value_heads=2 * heads,
            key_dim=128,
            value_dim=128,
            conv_size=4,
        ),
    )


SHAPES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": DecoderConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_layers=30,
        num_heads=9,
        num_kv_heads=3,
        head_dim=64,
        max_positions=8192,
        rope_theta=1e5,
        norm_eps=1e-5,
        qkv_bias=False,
        tied_head=True,
    ),
    "Qwen/Qwen2.5-0.5B-Instruct": _qwen(896, 4864, 24, 14),
    "Qwen/Qwen2.5-1.5B-Instruct": _qwen(1536, 8960, 28, 12),
    "Qwen/Qwen2.5-3B-Instruct": _qwen(2048, 11008, 36, 16),
    "Qwen/Qwen3.5-0.8B": _hybrid(1024, 3584, 24, 8),
    "Qwen/Qwen3.5-2B": _hybrid(2048, 6144, 24, 8),
    "Qwen/Qwen3.5-4B": _hybrid(2560, 9216, 32, 16),
}


def parameter_count(config: DecoderConfig) -> int:
    return sum(int(np.prod(shape)) for shape in tensor_shapes(config).values())


def layer_activations(config: DecoderConfig) -> int:
    """Roughly how many numbers a token leaves in its widest layer, for a backward pass."""
    sizes = config.recurrence
    recurrent = 3 * sizes.channels + 4 * sizes.value_heads * sizes.value_dim if sizes else 0
    return 4 * config.intermediate_size + 8 * config.hidden_size + recurrent


def abstract_decoder(config: DecoderConfig, dtype: DTypeLike) -> Decoder:
    """A decoder whose weights are `jax.ShapeDtypeStruct`s."""
    return jax.eval_shape(lambda: nnx.clone(Decoder(config, dtype)))
