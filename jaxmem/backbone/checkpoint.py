"""Fills a decoder from Hugging Face tensors, using every weight exactly once."""

import contextlib
import hashlib
import math
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxmem.backbone.config import DecoderConfig
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.hub import Tensors
from jaxmem.digests import digest
from jaxmem.errors import InputError
from jaxmem.files import cache_dir, write_atomically
from jaxmem.sharding import Placement, weight_shards

_EMBEDDINGS, _NORM, _HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"
_READERS, _ALIGNMENT = 4, 64

Shapes = dict[str, tuple[int, ...]]


def text_name(stored: str) -> str | None:
    """A tensor's name in a language model alone. None for Qwen3.5's vision and draft models."""
    if stored.startswith(("model.visual.", "mtp.")):
        return None
    return stored.replace("model.language_model.", "model.", 1)


def tensor_shapes(config: DecoderConfig) -> Shapes:
    """The name and shape of every tensor that a checkpoint of this config holds."""
    return {name: shape for parts in _sources(config).values() for name, shape in parts.items()}


def load_decoder(
    config: DecoderConfig,
    tensors: Mapping[str, np.ndarray],
    dtype: DTypeLike = jnp.float32,
    placement: Placement = Placement(),  # noqa: B008  (It is immutable.)
) -> Decoder:
    weight_shards(config.hidden_size, placement.size, placement.shard_weights)
    _check_names(config, tensors)
    sources = _sources(config)
    graph, state = nnx.split(nnx.eval_shape(lambda: Decoder(config, dtype)))
    parameters = {".".join(map(str, path)): each for path, each in nnx.to_flat_state(state)}

    def load(name: str) -> jax.Array:
        arrays = [_read(tensors, part, shape) for part, shape in sources[name].items()]
        if name.endswith(".conv"):  # Stored as [channels, 1, taps].
            arrays = [arrays[0][:, 0].T]
        joined = _aligned(parameters[name].shape, parameters[name].dtype)
        return placement.put_weight(name, np.concatenate(arrays, out=joined, casting="unsafe"))

    with ThreadPoolExecutor(_READERS) as pool:
        for parameter, array in zip(parameters.values(), pool.map(load, parameters), strict=True):
            parameter.set_value(array)
    return nnx.merge(graph, state)


def sample_digest(config: DecoderConfig, tensors: Tensors) -> str:
    """Tells models apart by a sample of their weights, wherever they are kept."""
    sample = {"embeddings": tensors.first_rows(_EMBEDDINGS, 256), "norm": tensors[_NORM]}
    for i in range(config.num_layers):  # A fine-tune may leave the embeddings as they were.
        first = "linear_attn.in_proj_qkv" if config.is_recurrent(i) else "self_attn.q_proj"
        sample[f"{i}.qkv"] = tensors.first_rows(f"model.layers.{i}.{first}.weight", 1)
        sample[f"{i}.down"] = tensors.first_rows(f"model.layers.{i}.mlp.down_proj.weight", 1)
    # In the precision that every copy of a model has.
    return digest({name: rows.astype(jnp.bfloat16) for name, rows in sample.items()}, {})


def full_digest(config: DecoderConfig, tensors: Tensors) -> str:
    """Tells models apart by every weight, rounded to bfloat16. It is worked out once for a copy."""
    settings = {name: getattr(config, name) for name in ("num_heads", "rope_theta", "norm_eps")}
    optional = ("rope_scaling", "rotary_dim", "recurrence")
    settings |= {name: value for name in optional if (value := getattr(config, name))}
    note = cache_dir() / "digests" / digest({}, settings | {"files": tensors.stamps})
    with contextlib.suppress(OSError):
        return note.read_text()

    def hashed(name: str) -> str:
        rounded = tensors[name].astype(jnp.bfloat16, copy=False)
        return hashlib.sha256(rounded.view(np.uint8).data).hexdigest()

    names = list(tensor_shapes(config))
    with ThreadPoolExecutor(_READERS) as pool:
        hashes = dict(zip(names, pool.map(hashed, names), strict=True))
    hashes.setdefault(_HEAD, hashes[_EMBEDDINGS])  # Tied or stored twice, it is the same model.
    whole = digest({}, settings | hashes)
    with contextlib.suppress(OSError):  # Without the note, it is merely worked out again.
        write_atomically(note, whole)
    return whole


def _aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that JAX on a CPU will use as it is, without a copy."""
    size = math.prod(shape) * jnp.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def _sources(config: DecoderConfig) -> dict[str, Shapes]:
    """For each parameter, the tensors that are stacked to make it."""
    size, inner = config.hidden_size, config.intermediate_size
    common: dict[str, Shapes] = {
        "attention_norm.weight": {"input_layernorm.weight": (size,)},
        "mlp_norm.weight": {"post_attention_layernorm.weight": (size,)},
        "gate_up.weight": {f"mlp.{name}_proj.weight": (inner, size) for name in ("gate", "up")},
        "down.weight": {"mlp.down_proj.weight": (size, inner)},
    }
    sources: dict[str, Shapes] = {
        "input_table": {_EMBEDDINGS: (config.vocab_size, size)},
        "final_norm.weight": {_NORM: (size,)},
    }
    if not config.tied_head:
        sources["output_table"] = {_HEAD: (config.vocab_size, size)}
    for i in range(config.num_layers):
        mixer = _recurrent_sources if config.is_recurrent(i) else _attention_sources
        for ours, parts in (common | mixer(config)).items():
            sources[f"layers.{i}.{ours}"] = {f"model.layers.{i}.{n}": s for n, s in parts.items()}
    return sources


def _attention_sources(config: DecoderConfig) -> dict[str, Shapes]:
    size, head = config.hidden_size, config.head_dim
    queries, keys = config.num_heads * head, config.num_kv_heads * head
    rows = {"q": (1 + config.attention_gate) * queries, "k": keys, "v": keys}
    sources: dict[str, Shapes] = {
        "qkv.weight": {f"self_attn.{x}_proj.weight": (rows[x], size) for x in rows},
        "out.weight": {"self_attn.o_proj.weight": (size, queries)},
    }
    if config.qkv_bias:
        sources["qkv.bias"] = {f"self_attn.{x}_proj.bias": (rows[x],) for x in rows}
    if config.qk_norm:
        for name in ("query", "key"):
            sources[f"{name}_norm.weight"] = {f"self_attn.{name[0]}_norm.weight": (head,)}
    return sources


def _recurrent_sources(config: DecoderConfig) -> dict[str, Shapes]:
    assert config.recurrence is not None
    size, sizes = config.hidden_size, config.recurrence
    heads, values = sizes.value_heads, sizes.value_heads * sizes.value_dim
    gates = {"z": values, "b": heads, "a": heads}
    sources: dict[str, Shapes] = {
        "qkv.weight": {"in_proj_qkv.weight": (sizes.channels, size)},
        "gates.weight": {f"in_proj_{x}.weight": (rows, size) for x, rows in gates.items()},
        "conv": {"conv1d.weight": (sizes.channels, 1, sizes.conv_size)},
        "decay_bias": {"dt_bias": (heads,)},
        "decay_log_scale": {"A_log": (heads,)},
        "norm": {"norm.weight": (sizes.value_dim,)},
        "out.weight": {"out_proj.weight": (size, values)},
    }
    return {
        f"recurrent.{ours}": {f"linear_attn.{name}": shape for name, shape in parts.items()}
        for ours, parts in sources.items()
    }


def _check_names(config: DecoderConfig, tensors: Mapping[str, np.ndarray]) -> None:
    expected = tensor_shapes(config).keys()
    if missing := expected - set(tensors):
        raise InputError(f"the checkpoint lacks {_listed(missing)}")
    # Some Llama checkpoints store RoPE's frequencies, which follow from the config.
    unused = {name for name in tensors if not name.endswith("rotary_emb.inv_freq")} - expected
    if _HEAD in unused and np.array_equal(tensors[_HEAD], tensors[_EMBEDDINGS]):
        unused.remove(_HEAD)  # Some exporters store a tied table under both of its names.
    if unused:
        raise InputError(f"the checkpoint's config has no use for {_listed(unused)}")


def _listed(names: Collection[str]) -> str:
    return f"the tensor {min(names)}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _read(tensors: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = tensors[name]
    if array.shape != shape:
        raise InputError(f"the tensor {name} has shape {array.shape}; its config implies {shape}")
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise InputError(f"the tensor {name} is {array.dtype}; quantised weights are not supported")
    return array
