"""The models and text that the sections work on. By default nothing is downloaded."""

import dataclasses
import functools
import importlib.util
import json
import shutil
from pathlib import Path
from typing import Any

import jax
import ml_dtypes
import numpy as np
import safetensors.numpy
import tokenizers
from jaxtyping import Int

from benchmarks.record import cores
from jaxmem.backbone import Backbone, DecoderConfig, load_backbone
from jaxmem.backbone.batching import generate_batch
from jaxmem.backbone.checkpoint import tensor_shapes
from jaxmem.backbone.model import shape_of
from jaxmem.data import StreamSpec, generate_stream
from jaxmem.files import cache_dir
from jaxmem.memory import AssociativeMemory, Memory
from jaxmem.memory.associative.network import initial_network
from jaxmem.train import load_config
from jaxmem.train.config import TrainingConfig

SHIPPED = "associative"
NO_END = (-1,)


@dataclasses.dataclass(frozen=True)
class Bench:
    """`scale` shrinks the work, to try the suite out."""

    model: str
    dtype: str = "float32"
    real: bool = False
    scale: float = 1.0

    def scaled(self, size: int, least: int = 1) -> int:
        return max(round(size * self.scale), least)

    @property
    def tolerance(self) -> float:
        return 1e-4 if self.dtype == "float32" else 1e-1

    @functools.cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self.model if self.real else _random_model(self.model), self.dtype)

    @functools.cached_property
    def config(self) -> TrainingConfig:
        """The shipped memory's, cut down where this backbone is smaller."""
        shape, shipped = self.backbone.config, load_config(SHIPPED)
        limits = dict.fromkeys(("key_dim", "value_dim", "context_dim"), shape.hidden_size)
        sizes = {key: min(getattr(shipped.memory, key), limit) for key, limit in limits.items()}
        taps = tuple(sorted({min(tap, shape.num_layers) for tap in shipped.memory.taps}))
        memory = dataclasses.replace(
            shipped.memory, backbone=self.backbone.name, taps=taps, **sizes
        )
        return dataclasses.replace(shipped, memory=memory)

    @functools.cached_property
    def memory(self) -> Memory:
        """The shipped memory on its own backbone; on any other, an untrained one of its shape."""
        if self.real and self.model == load_config(SHIPPED).memory.backbone:
            return Memory.load(SHIPPED, backbone=self.backbone)
        config, width = self.config.memory, self.backbone.config.hidden_size
        taps = np.random.default_rng(0).standard_normal((4 * width, len(config.taps), width), "f")
        return AssociativeMemory(
            config, self.backbone, initial_network(config, self.backbone, taps, seed=0)
        )

    @functools.cached_property
    def torch(self) -> Any:
        """PyTorch on the same cores, or None where it is missing or cannot use JAX's device."""
        if not importlib.util.find_spec("torch"):
            return None
        import torch

        torch.set_num_threads(cores())
        if jax.default_backend() == "gpu" and torch.cuda.is_available():
            torch.set_default_device("cuda")
            torch.set_float32_matmul_precision("high")  # As JAX's default is.
        elif jax.default_backend() != "cpu":
            return None
        return torch

    @functools.cached_property
    def peer(self) -> Any:
        """The same weights in transformers, or None."""
        if self.torch is None:
            return None
        import transformers

        load = transformers.AutoModelForCausalLM.from_pretrained
        model = load(self.backbone.folder, dtype=getattr(self.torch, self.dtype))
        return model.to(self.torch.get_default_device()).requires_grad_(False)

    def done(self, result: Any) -> Any:
        """`result`, once PyTorch has really computed it."""
        if self.torch.get_default_device().type == "cuda":
            self.torch.cuda.synchronize()
        return result

    def text(self, tokens: int) -> str:
        """Generated statements, to about this many tokens."""
        text = " ".join(sentences(tokens // 8))
        return self.backbone.tokenizer.decode(self.backbone.tokenizer.encode(text)[:tokens])


def continued(
    backbone: Backbone, ids: Int[np.ndarray, "B T"], tokens: int
) -> Int[np.ndarray, "B tokens"]:
    """Greedy decoding that no end token stops."""
    generated = generate_batch(
        *(backbone.decoder, backbone.placement, list(ids)),
        batch=len(ids),
        shared=None,
        max_tokens=tokens,
        end_ids=np.array(NO_END),
        vocab_size=backbone.tokenizer.size,
    )
    return np.asarray(generated.tokens)[:, :tokens]


def sentences(count: int) -> list[str]:
    return [chunk.text for chunk in generate_stream(StreamSpec(facts=0, tail=count), 0).chunks]


def layer_parameters(shape: DecoderConfig) -> int:
    """Of a layer, on average."""
    sizes = (size for name, size in tensor_shapes(shape).items() if ".layers." in name)
    return sum(int(np.prod(size)) for size in sizes) // shape.num_layers


def centre_of(name: str, shape: DecoderConfig) -> int:
    """Of a random weight, by either of its names: norms scale by about 1, and decay is slow."""
    if "A_log" in name or "decay_log_scale" in name:
        return -4
    has_offset = "linear_attn" not in name and "recurrent" not in name
    return ("norm" in name) * (1 - has_offset * shape.norm_offset)


def write_tokenizer(folder: Path, shape: DecoderConfig) -> None:
    """One learned from generated statements, whose end token is 0."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    corpus = [*sentences(5000), *[" unknown ->"] * 9]
    size = min(shape.vocab_size, 4096)
    tokenizer.train_from_iterator(corpus, size, show_progress=False, special_tokens=["<end>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def _random_model(name: str) -> Path:
    """A checkpoint of seeded random weights in the shape of `name`, made once."""
    folder = cache_dir() / "random-models" / name.strip("/").replace("/", "--")
    if folder.exists():
        return folder
    shape, rng, scratch = shape_of(name), np.random.default_rng(0), folder.with_name("unfinished")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    tensors = {
        key: (
            (rng.random(size, "f") - 0.5) * (12 / size[-1]) ** 0.5 + centre_of(key, shape)
        ).astype(ml_dtypes.bfloat16)
        for key, size in tensor_shapes(shape).items()
    }
    safetensors.numpy.save_file(tensors, scratch / "model.safetensors")
    write_tokenizer(scratch, shape)
    config: dict[str, Any] = {
        "model_type": "qwen2" if shape.qkv_bias else "llama",
        "vocab_size": shape.vocab_size,
        "hidden_size": shape.hidden_size,
        "intermediate_size": shape.intermediate_size,
        "num_hidden_layers": shape.num_layers,
        "num_attention_heads": shape.num_heads,
        "num_key_value_heads": shape.num_kv_heads,
        "head_dim": shape.head_dim,
        "max_position_embeddings": shape.max_positions,
        "rope_theta": shape.rope_theta,
        "rms_norm_eps": shape.norm_eps,
        "tie_word_embeddings": shape.tied_head,
        "eos_token_id": 0,
    }
    if sizes := shape.recurrence:
        kinds = ("linear" if shape.is_recurrent(i) else "full" for i in range(shape.num_layers))
        config |= {
            "model_type": "qwen3_5_text",
            "layer_types": [f"{kind}_attention" for kind in kinds],
            "partial_rotary_factor": (shape.rotary_dim or shape.head_dim) / shape.head_dim,
            "linear_num_key_heads": sizes.heads,
            "linear_num_value_heads": sizes.value_heads,
            "linear_key_head_dim": sizes.key_dim,
            "linear_value_head_dim": sizes.value_dim,
            "linear_conv_kernel_dim": sizes.conv_size,
        }
    (scratch / "config.json").write_text(json.dumps(config))
    return scratch.rename(folder)
