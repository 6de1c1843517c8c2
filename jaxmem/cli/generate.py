"""Continues a prompt with a plain backbone, greedily.

usage: jaxmem generate --model=MODEL PROMPT
"""

import logging
from typing import Any

from absl import flags

from jaxmem.errors import InputError

logger = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    common: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_string("model", None, "A Hugging Face name or a folder.", **common)
    flags.DEFINE_integer("max_tokens", 128, "The most tokens to generate.", lower_bound=1, **common)
    flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "Of the weights.", **common)
    flags.DEFINE_bool("chat", True, "Use the model's chat template, if it has one.", **common)
    flags.DEFINE_string("system", None, "A system message for the chat.", **common)


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    prompt = " ".join(arguments)
    if not flag_values.model or not prompt:
        raise InputError(
            "generate needs a model and a prompt: jaxmem generate --model=MODEL PROMPT"
        )
    if flag_values.system is not None and not flag_values.chat:
        raise InputError("--system has no effect with --nochat")

    from jaxmem.backbone import load_backbone

    backbone = load_backbone(flag_values.model, flag_values.dtype)
    tokenizer = backbone.tokenizer
    ids = (
        tokenizer.chat(prompt, flag_values.system) if flag_values.chat else tokenizer.plain(prompt)
    )
    [completion] = backbone.generate([ids], flag_values.max_tokens)
    print(completion.text)
    if completion.truncated:
        logger.warning("Stopped at --max_tokens=%d, before the model ended.", completion.tokens)
