"""Continues a prompt with a plain backbone, greedily.

usage: jaxmem generate --model=MODEL PROMPT
"""

import logging

from absl import flags

from jaxmem.cli.arguments import Definer
from jaxmem.errors import InputError

logger = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    define.text("model", help="A Hugging Face name or a folder.")
    define.count("max_tokens", default=128, help="The most tokens to generate.")
    define.choice(
        "dtype", default="float32", enum_values=["float32", "bfloat16"], help="Of the weights."
    )
    define.switch("chat", default=True, help="Use the model's chat template, if it has one.")
    define.text("system", help="A system message for the chat.")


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
