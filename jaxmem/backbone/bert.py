"""BERT in Flax NNX, for inference."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from jaxmem.errors import InputError

Tensors = Callable[[str], np.ndarray]
"""Gives a checkpoint's tensor by its name in transformers' `BertModel`."""

_IMPLEMENTED = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    hidden_size: int
    num_layers: int
    num_heads: int
    max_positions: int
    norm_eps: float

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> Self:
        """Reads `config.json`, and refuses what is not implemented."""
        for name, implemented in _IMPLEMENTED.items():
            if raw.get(name, implemented) != implemented:
                raise InputError(f"the option {name}={raw[name]!r} is not implemented")
        try:
            return cls(
                hidden_size=raw["hidden_size"],
                num_layers=raw["num_hidden_layers"],
                num_heads=raw["num_attention_heads"],
                max_positions=raw["max_position_embeddings"],
                norm_eps=raw.get("layer_norm_eps", 1e-12),
            )
        except KeyError as error:
            raise InputError(f"{error} is missing") from None


class Linear(nnx.Module):
    """The named linear layers of a checkpoint, side by side as one."""

    def __init__(self, tensors: Tensors, *names: str) -> None:
        self.kernel = _parameter(np.concatenate([tensors(f"{name}.weight") for name in names]).T)
        self.bias = _parameter(np.concatenate([tensors(f"{name}.bias") for name in names]))

    def __call__(self, x: Float[Array, "N In"]) -> Float[Array, "N Out"]:
        return x @ self.kernel[...] + self.bias[None]


class LayerNorm(nnx.Module):
    def __init__(self, tensors: Tensors, name: str, epsilon: float) -> None:
        self.scale = _parameter(tensors(f"{name}.weight"))
        self.bias = _parameter(tensors(f"{name}.bias"))
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "N D"]) -> Float[Array, "N D"]:
        x -= x.mean(-1, keepdims=True)
        x *= jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + self.epsilon)
        return x * self.scale[None] + self.bias[None]


class Layer(nnx.Module):
    def __init__(self, config: BertConfig, tensors: Tensors, name: str) -> None:
        epsilon = config.norm_eps
        projections = [f"{name}.attention.self.{part}" for part in ("query", "key", "value")]
        self.heads = config.num_heads
        self.qkv = Linear(tensors, *projections)
        self.attention_out = Linear(tensors, f"{name}.attention.output.dense")
        self.attention_norm = LayerNorm(tensors, f"{name}.attention.output.LayerNorm", epsilon)
        self.up = Linear(tensors, f"{name}.intermediate.dense")
        self.down = Linear(tensors, f"{name}.output.dense")
        self.mlp_norm = LayerNorm(tensors, f"{name}.output.LayerNorm", epsilon)

    def __call__(self, x: Float[Array, "B*T D"], mask: Bool[Array, "B T"]) -> Float[Array, "B*T D"]:
        q, k, v = self.qkv(x).reshape(*mask.shape, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        logits = jnp.einsum("BHTK,BHSK->BHTS", q, k) * q.shape[-1] ** -0.5
        logits += jnp.where(mask, 0.0, -1e30)[:, None, None, :]
        # Dividing after the product spares a pass over the T x T weights.
        weights = jnp.exp(logits - logits.max(-1, keepdims=True))
        mixed = jnp.einsum("BHTS,BHSK->BHTK", weights, v) / weights.sum(-1, keepdims=True)
        mixed = mixed.transpose(0, 2, 1, 3).reshape(x.shape)
        x = self.attention_norm(x + self.attention_out(mixed))
        return self.mlp_norm(x + self.down(_gelu(self.up(x))))


class Bert(nnx.Module):
    """The encoder of a checkpoint, in float32, with its layers stacked for `lax.scan`."""

    def __init__(self, config: BertConfig, tensors: Tensors) -> None:
        self.words = _parameter(tensors("embeddings.word_embeddings.weight"))
        self.positions = _parameter(tensors("embeddings.position_embeddings.weight"))
        self.segments = _parameter(tensors("embeddings.token_type_embeddings.weight"))
        self.norm = LayerNorm(tensors, "embeddings.LayerNorm", config.norm_eps)
        count = config.num_layers
        layers = [Layer(config, tensors, f"encoder.layer.{number}") for number in range(count)]
        self.layers = jax.tree.map(lambda *leaves: jax.device_put(np.stack(leaves)), *layers)

    def __call__(self, ids: Int[Array, "B T"], mask: Bool[Array, "B T"]) -> Float[Array, "B T D"]:
        """The last hidden states. `mask` is false at the padding, which must be on the right."""
        x = self.words[ids] + self.positions[None, : ids.shape[1]] + self.segments[None, :1]
        tokens = self.norm(x.reshape(-1, x.shape[-1]))
        tokens, _ = jax.lax.scan(lambda x, layer: (layer(x, mask), None), tokens, self.layers)
        return tokens.reshape(x.shape)


def _gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The exact GELU. `jax.nn.gelu` goes through `erfc`, which is much slower on a CPU."""
    return 0.5 * x * (1 + jax.lax.erf(x * 2**-0.5))


def _parameter(tensor: np.ndarray) -> nnx.Param:
    return nnx.Param(jax.device_put(np.ascontiguousarray(tensor, np.float32)))
