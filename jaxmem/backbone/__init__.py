"""The frozen language model: a Qwen2 or Llama decoder, its tokenizer and greedy generation."""

from jaxmem.backbone.config import DecoderConfig
from jaxmem.backbone.model import Backbone, Completion, Prefix, load_backbone
from jaxmem.backbone.tokenizer import Tokenizer

__all__ = ["Backbone", "Completion", "DecoderConfig", "Prefix", "Tokenizer", "load_backbone"]
