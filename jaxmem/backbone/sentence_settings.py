"""How a sentence-transformers checkpoint wants its texts prepared and its tokens pooled."""

import dataclasses
import logging
import re
from pathlib import Path

from jaxmem.backbone.hub import read_object
from jaxmem.errors import InputError
from jaxmem.files import read_json

FILES = (
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "*Pooling/config.json",
)
POOLINGS = ("mean", "cls", "max", "last")

_LMEB_MAX_TOKENS = 1024
_POOLING_NAMES = {
    "cls_token": "cls",
    "lasttoken": "last",
    "max_tokens": "max",
    "mean_tokens": "mean",
    # These differ from the mean only in length, which a cosine ignores.
    "mean_sqrt_len_tokens": "mean",
}
# E5 needs its prefixes, but only its model cards say so.
_E5 = re.compile(r"(.*/)?(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SentenceSettings:
    pooling: str
    max_tokens: int
    lower_case: bool
    query_prefix: str
    document_prefix: str


def read_settings(
    folder: Path, name: str, window: int, pooling: str | None, max_tokens: int | None
) -> SentenceSettings:
    """The settings of the model `name`, which can read `window` tokens, unless given here."""
    if max_tokens is not None and not 2 < max_tokens <= window:
        raise InputError(f"max_tokens must be from 3 to {window} for {name}, not {max_tokens}")
    pooling_folder = _pooling_folder(folder)
    if pooling is None and pooling_folder is None:
        _log.warning("%s does not say how to pool its tokens; taking their mean", name)
    text = read_object(folder / "sentence_bert_config.json", optional=True)
    tokenizer = read_object(folder / "tokenizer_config.json", optional=True)
    own_limit = text.get("max_seq_length") or tokenizer.get("model_max_length") or window
    general = read_object(folder / "config_sentence_transformers.json", optional=True)
    prompts = {key: value for key, value in (general.get("prompts") or {}).items() if value}
    if not prompts and _E5.fullmatch(name):
        prompts = {"query": "query: ", "passage": "passage: "}
    default = prompts.get(general.get("default_prompt_name"), "")
    return SentenceSettings(
        pooling=pooling or (_read_pooling(pooling_folder) if pooling_folder else "mean"),
        max_tokens=max_tokens or int(min(own_limit, window, _LMEB_MAX_TOKENS)),
        lower_case=bool(text.get("do_lower_case")),
        query_prefix=prompts.get("query", default),
        document_prefix=next(
            (prompts[key] for key in ("document", "passage", "corpus") if key in prompts), default
        ),
    )


def _pooling_folder(folder: Path) -> Path | None:
    path = folder / "modules.json"
    try:
        modules = read_json(path) if path.exists() else []
        places = {module["type"].rpartition(".")[2]: folder / module["path"] for module in modules}
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{path} must list modules, each with a type and a path") from None
    if others := places.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise InputError(
            f"{path} has a {min(others)} module, which jaxmem does not run; "
            "load the model yourself and pass it as an object with `encode`"
        )
    return places.get("Pooling")


def _read_pooling(folder: Path) -> str:
    config = read_object(folder / "config.json")
    prefix = "pooling_mode_"
    modes = [
        key.removeprefix(prefix) for key, on in config.items() if key.startswith(prefix) and on
    ]
    mode = str(config.get("pooling_mode") or "+".join(modes))
    pooling = _POOLING_NAMES.get(mode, mode)
    if pooling not in POOLINGS or config.get("include_prompt") is False:
        what = f"the pooling {mode!r}" if pooling not in POOLINGS else "include_prompt=false"
        raise InputError(f"{folder}: {what} is not implemented; choose a pooling from {POOLINGS}")
    return pooling
