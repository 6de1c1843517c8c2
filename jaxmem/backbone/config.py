"""The shape of a decoder, read from a Hugging Face `config.json`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from jaxmem.errors import InputError

FAMILIES = {"qwen2": "Qwen2", "qwen3": "Qwen3", "llama": "Llama"}
"""By `model_type`, how the names of its architectures begin."""

# Options that would change the computation, each with the values that leave it as implemented.
_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("silu", "swish"),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "use_sliding_window": (False,),
    "use_mrope": (False,),
    "rope_interleaved": (False,),
    "rope_type": ("default", "llama3"),
    "partial_rotary_factor": (1,),
    "is_causal": (True,),
    "quantization_config": (),
}


class RopeScaling(NamedTuple):
    """Llama 3.1's: waves that turn few times in the original window are slowed by `factor`."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    max_positions: int
    rope_theta: float
    norm_eps: float
    qkv_bias: bool
    tied_head: bool
    qk_norm: bool = False
    rope_scaling: RopeScaling | None = None

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> Self:
        """Reads the layouts of transformers 4 and 5, and refuses what is not implemented."""
        _check_architecture(raw)
        options = _with_flat_rope(raw)
        _check_options(options)
        hidden_size = _positive(options, "hidden_size", int)
        num_heads = _positive(options, "num_attention_heads", int)
        options = {"num_key_value_heads": num_heads, "head_dim": hidden_size // num_heads} | options
        config = cls(
            vocab_size=_positive(options, "vocab_size", int),
            hidden_size=hidden_size,
            intermediate_size=_positive(options, "intermediate_size", int),
            num_layers=_positive(options, "num_hidden_layers", int),
            num_heads=num_heads,
            num_kv_heads=_positive(options, "num_key_value_heads", int),
            head_dim=_positive(options, "head_dim", int),
            max_positions=_positive(options, "max_position_embeddings", int),
            rope_theta=_positive(options, "rope_theta", float),
            norm_eps=_positive(options, "rms_norm_eps", float),
            qkv_bias=options["model_type"] == "qwen2",
            tied_head=options.get("tie_word_embeddings", False),
            qk_norm=options["model_type"] == "qwen3",
            rope_scaling=_scaling(options) if options.get("rope_type") == "llama3" else None,
        )
        if config.num_heads % config.num_kv_heads:
            raise InputError("num_attention_heads must be a multiple of num_key_value_heads")
        if config.head_dim % 2:
            raise InputError(f"head_dim must be even, not {config.head_dim}")
        return config


def _check_architecture(raw: Mapping[str, Any]) -> None:
    model_type, runs = raw.get("model_type"), {k: f"{v}ForCausalLM" for k, v in FAMILIES.items()}
    expected = runs.get(str(model_type))
    found = raw.get("architectures") or [expected]
    if expected is None or found != [expected]:
        raise InputError(
            f"unsupported architecture {found if expected else model_type!r}; "
            f"jaxmem runs {', '.join(runs.values())}"
        )


def _scaling(options: Mapping[str, Any]) -> RopeScaling:
    scaling = RopeScaling(*(_positive(options, name, float) for name in RopeScaling._fields))
    if scaling.high_freq_factor <= scaling.low_freq_factor:
        raise InputError("high_freq_factor must be above low_freq_factor")
    return scaling


def _with_flat_rope(raw: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not null, with those of the rotary embedding at the top level."""
    options = dict(raw)
    for key in ("rope_parameters", "rope_scaling"):
        rope = raw.get(key) or {}
        if not isinstance(rope, Mapping):
            raise InputError(f"{key} must be an object, not {rope!r}")
        options |= {"rope_type" if name == "type" else name: rope[name] for name in rope}
    return {name: value for name, value in options.items() if value is not None}


def _check_options(options: Mapping[str, Any]) -> None:
    for name, implemented in _IMPLEMENTED.items():
        if name in options and options[name] not in implemented:
            raise InputError(f"the option {name}={options[name]!r} is not implemented")
    if not isinstance(options.get("tie_word_embeddings", False), bool):
        raise InputError("tie_word_embeddings must be true or false")
    kinds = options.get("layer_types", [])
    if not isinstance(kinds, list) or any(kind != "full_attention" for kind in kinds):
        raise InputError("layer_types other than 'full_attention' are not implemented")


def _positive(options: Mapping[str, Any], name: str, kind: type) -> Any:
    if name not in options:
        raise InputError(f"{name} is missing")
    value = options[name]
    if type(value) not in (int, kind) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive {kind.__name__}, not {value!r}")
    return kind(value)
