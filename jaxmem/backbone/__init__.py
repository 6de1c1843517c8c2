"""The frozen language model: a Qwen or Llama decoder with its tokenizer, or a served model."""

from jaxmem.backbone.config import DecoderConfig as DecoderConfig
from jaxmem.backbone.model import Backbone as Backbone
from jaxmem.backbone.model import Completion as Completion
from jaxmem.backbone.model import Prefix as Prefix
from jaxmem.backbone.model import load_backbone
from jaxmem.backbone.served import ServedModel
from jaxmem.backbone.tokenizer import Tokenizer as Tokenizer

__all__ = ["ServedModel", "load_backbone"]
