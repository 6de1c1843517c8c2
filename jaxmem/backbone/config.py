"""The shape of a decoder, read from a Hugging Face `config.json`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from jaxmem.errors import InputError

_HYBRID = ("qwen3_5", "qwen3_5_text")  # With a vision model beside it, and alone.
FAMILIES = {
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    **dict.fromkeys(_HYBRID, "Qwen3_5"),
    "llama": "Llama",
}
"""By `model_type`, how the names of its architectures begin."""

_ATTENTION, _RECURRENT = "full_attention", "linear_attention"
_MOST_LAYERS = 4096

# Options that would change the computation, each with the values that leave it as implemented.
_IMPLEMENTED: dict[str, tuple[Any, ...]] = {
    "hidden_act": ("silu", "swish"),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "use_sliding_window": (False,),
    "use_mrope": (False,),
    "rope_interleaved": (False,),
    "rope_type": ("default", "llama3"),
    "attn_output_gate": (True,),
    "output_gate_type": ("silu", "swish"),
    "is_causal": (True,),
    "quantization_config": (),
}


class RopeScaling(NamedTuple):
    """Llama 3.1's: waves that turn few times in the original window are slowed by `factor`."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: float


class Recurrence(NamedTuple):
    """Which layers have a `GatedDeltaNet` in place of attention, and its sizes."""

    layers: tuple[int, ...]
    heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    conv_size: int

    @property
    def channels(self) -> int:
        """Of the queries, keys and values together."""
        return 2 * self.heads * self.key_dim + self.value_heads * self.value_dim


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """The last four fields are Qwen3.5's.

    Attributes:
        rotary_dim: How many of a head's channels turn with its position. None is all.
        attention_gate: Each query comes with a gate on its head's output.
        norm_offset: What the norms add to their weights.
    """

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
    rotary_dim: int | None = None
    attention_gate: bool = False
    norm_offset: int = 0
    recurrence: Recurrence | None = None

    def is_recurrent(self, layer: int) -> bool:
        return self.recurrence is not None and layer in self.recurrence.layers

    @classmethod
    def from_hugging_face(cls, raw: Mapping[str, Any]) -> Self:
        """Reads the layouts of transformers 4 and 5, and refuses what is not implemented."""
        _check_architecture(raw)
        options, is_hybrid = _with_flat_rope(text_options(raw)), raw["model_type"] in _HYBRID
        _check_options(options, is_hybrid)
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
            qkv_bias=raw["model_type"] == "qwen2",
            tied_head=options.get("tie_word_embeddings", False),
            qk_norm=raw["model_type"] == "qwen3",
            rope_scaling=_scaling(options) if options.get("rope_type") == "llama3" else None,
        )
        if config.num_heads % config.num_kv_heads:
            raise InputError("num_attention_heads must be a multiple of num_key_value_heads")
        if config.head_dim % 2:
            raise InputError(f"head_dim must be even, not {config.head_dim}")
        return (
            dataclasses.replace(config, **_hybrid_fields(config, options)) if is_hybrid else config
        )


def text_options(raw: Mapping[str, Any]) -> Mapping[str, Any]:
    """Those of the language model, which a multimodal checkpoint keeps under `text_config`."""
    if (inner := raw.get("text_config")) is None:
        return raw
    if not isinstance(inner, Mapping):
        raise InputError(f"text_config must be an object, not {inner!r}")
    outer = ("tie_word_embeddings", "quantization_config", "eos_token_id")
    return {**inner, **{name: raw[name] for name in outer if raw.get(name) is not None}}


def _check_architecture(raw: Mapping[str, Any]) -> None:
    model_type, runs = raw.get("model_type"), {k: f"{v}ForCausalLM" for k, v in FAMILIES.items()}
    if "moe" in str(model_type) or text_options(raw).get("num_experts"):
        raise InputError(f"{model_type!r} is a mixture of experts; jaxmem runs only dense models")
    runs["qwen3_5"] = "Qwen3_5ForConditionalGeneration"
    expected = runs.get(str(model_type))
    found = raw.get("architectures") or [expected]
    if expected is None or found not in ([expected], [f"{FAMILIES[str(model_type)]}ForCausalLM"]):
        raise InputError(
            f"unsupported architecture {found if expected else model_type!r}; "
            f"jaxmem runs {', '.join(runs.values())}"
        )


def _hybrid_fields(config: DecoderConfig, given: Mapping[str, Any]) -> dict[str, Any]:
    options = {"partial_rotary_factor": 0.25, "full_attention_interval": 4, **given}
    if config.num_layers > _MOST_LAYERS:
        raise InputError(f"num_hidden_layers may be at most {_MOST_LAYERS}")
    period, layers = _positive(options, "full_attention_interval", int), range(config.num_layers)
    usual = [_RECURRENT if (i + 1) % period else _ATTENTION for i in layers]
    if len(kinds := options.get("layer_types", usual)) != len(layers):
        raise InputError(f"layer_types lists {len(kinds)} layers, not {len(layers)}")
    sizes = "num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim"
    recurrence = Recurrence(
        tuple(i for i in layers if kinds[i] == _RECURRENT),
        *(_positive(options, f"linear_{name}", int) for name in sizes),
    )
    if recurrence.value_heads % recurrence.heads:
        raise InputError("linear_num_value_heads must be a multiple of linear_num_key_heads")
    share = _positive(options, "partial_rotary_factor", float)
    if share > 1 or (rotary_dim := int(config.head_dim * share)) % 2 or not rotary_dim:
        raise InputError(f"partial_rotary_factor={share} leaves no even part of a head to rotate")
    # Text stands at one position on all three axes of the multimodal RoPE, which is then plain.
    return {
        "qk_norm": True,
        "rotary_dim": rotary_dim,
        "attention_gate": True,
        "norm_offset": 1,
        "recurrence": recurrence if recurrence.layers else None,
    }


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


def _check_options(options: Mapping[str, Any], is_hybrid: bool) -> None:
    whole_heads = {} if is_hybrid else {"partial_rotary_factor": (1,)}
    for name, implemented in (_IMPLEMENTED | whole_heads).items():
        if name in options and options[name] not in implemented:
            raise InputError(f"the option {name}={options[name]!r} is not implemented")
    if not isinstance(options.get("tie_word_embeddings", False), bool):
        raise InputError("tie_word_embeddings must be true or false")
    kinds = options.get("layer_types", [])
    known = [_ATTENTION, _RECURRENT] if is_hybrid else [_ATTENTION]
    if not isinstance(kinds, list) or any(kind not in known for kind in kinds):
        raise InputError(f"layer_types other than {known} are not implemented")


def _positive(options: Mapping[str, Any], name: str, kind: type) -> Any:
    if name not in options:
        raise InputError(f"{name} is missing")
    value = options[name]
    if type(value) not in (int, kind) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive {kind.__name__}, not {value!r}")
    return kind(value)
