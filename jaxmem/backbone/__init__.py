"""The frozen language model: a Qwen or Llama decoder with its tokenizer, or a served model."""

from jaxmem.backbone.config import DecoderConfig
from jaxmem.backbone.model import Backbone, Completion, Prefix, load_backbone
from jaxmem.backbone.served import ServedModel
from jaxmem.backbone.tokenizer import Tokenizer

__all__ = [
    "Backbone",
    "Completion",
    "DecoderConfig",
    "Prefix",
    "ServedModel",
    "Tokenizer",
    "load_backbone",
]
