"""Texts to unit vectors with a BERT or a decoder, through a few compiled shapes."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone import DecoderConfig, hub, sentence_settings
from jaxmem.backbone.bert import Bert, BertConfig
from jaxmem.backbone.checkpoint import load_decoder, text_name
from jaxmem.backbone.config import FAMILIES
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.sentence_settings import POOLINGS, SentenceSettings
from jaxmem.errors import InputError, unknown_name

# A CPU is fastest while a batch stays in its cache; an accelerator needs more to keep busy.
_CPU_BATCH_TOKENS, _ACCELERATOR_BATCH_TOKENS = 512, 16384


@dataclasses.dataclass(frozen=True, eq=False)
class TextEncoder:
    """A checkpoint that embeds texts. `load_encoder` makes one."""

    name: str
    revision: str
    settings: SentenceSettings
    width: int
    network: Bert | Decoder = dataclasses.field(repr=False)
    tokenizer: tokenizers.Tokenizer = dataclasses.field(repr=False)

    @property
    def query_prefix(self) -> str:
        return self.settings.query_prefix

    @property
    def document_prefix(self) -> str:
        return self.settings.document_prefix

    def encode(self, texts: Sequence[str]) -> Float[np.ndarray, "texts width"]:
        """Unit vectors of the texts as they stand, without a prefix. No tokens give zeros."""
        if isinstance(texts, str):
            raise InputError("encode takes a list of texts, not one string")
        # The tokenizer refuses lone surrogates, which JSON can hold.
        texts = [text.encode(errors="replace").decode() for text in texts]
        if self.settings.lower_case:
            texts = [text.lower() for text in texts]
        tokens = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        on_cpu = jax.default_backend() == "cpu"
        budget = _CPU_BATCH_TOKENS if on_cpu else _ACCELERATOR_BATCH_TOKENS
        # Dispatch every batch before waiting for any, so the device never waits for Python.
        pending = [
            (rows, _embed(self.network, ids, mask, self.settings.pooling))
            for rows, ids, mask in _batches(tokens, budget, self.settings.max_tokens)
        ]
        vectors = np.empty((len(texts), self.width), np.float32)
        for rows, batch in pending:
            vectors[rows] = np.asarray(batch)[: len(rows)]
        return vectors

    def describe(self) -> dict[str, Any]:
        settings = self.settings
        identity = (self.revision, settings.pooling, settings.max_tokens, settings.lower_case)
        return {
            "name": self.name,
            "revision": self.revision,
            "parameters": sum(leaf.size for leaf in jax.tree.leaves(self.network)),
            **dataclasses.asdict(settings),
            "fingerprint": hashlib.sha256(repr(identity).encode()).hexdigest(),
        }


def load_encoder(
    model: str | os.PathLike[str], *, pooling: str | None = None, max_tokens: int | None = None
) -> TextEncoder:
    """Loads a BERT, Qwen or Llama checkpoint, in float32, from a folder or the Hugging Face hub.

    Args:
        pooling: `mean`, `cls`, `max` or `last`. By default the checkpoint's own, or else `mean`.
        max_tokens: Where texts are cut. By default the checkpoint's own length, at most 1,024.
    """
    if pooling is not None and pooling not in POOLINGS:
        raise unknown_name("pooling", pooling, POOLINGS)
    files = hub.resolve(model, extra_files=sentence_settings.FILES, check=_read_config)
    config = _read_config(files.folder)
    settings = sentence_settings.read_settings(
        files.folder, files.name, config.max_positions, pooling, max_tokens
    )
    network: Bert | Decoder
    if isinstance(config, BertConfig):
        network = Bert(config, functools.partial(_bert_tensor, hub.Tensors(files.folder)))
    elif settings.pooling == "cls":
        raise InputError("a decoder's first token sees nothing else; pool by `mean` or `last`")
    else:
        network = load_decoder(config, hub.Tensors(files.folder, _decoder_name))
    tokenizer = _load_tokenizer(files.folder / "tokenizer.json", settings.max_tokens)
    revision = hub.exact_revision(files.folder, files.revision)
    return TextEncoder(files.name, revision, settings, config.hidden_size, network, tokenizer)


def _read_config(folder: Path) -> BertConfig | DecoderConfig:
    raw = hub.read_object(folder / "config.json")
    if (kind := raw.get("model_type")) not in (kinds := ("bert", *FAMILIES)):
        raise InputError(
            f"{folder} holds a model of type {kind!r}, and jaxmem runs {', '.join(kinds)}; "
            "load the model yourself and pass it as an object with `encode`"
        )
    try:
        if kind == "bert":
            return BertConfig.from_hugging_face(raw)
        if raw.get("architectures") == [f"{FAMILIES[kind]}Model"]:
            del raw["architectures"]
        return DecoderConfig.from_hugging_face(raw | {"tie_word_embeddings": True})  # No head.
    except InputError as error:
        raise InputError(f"{folder / 'config.json'}: {error}") from error


def _decoder_name(stored: str) -> str | None:
    """A checkpoint without a head lacks the `model.` before each name."""
    is_head = stored.startswith(("lm_head.", "mtp."))
    return None if is_head else text_name(f"model.{stored.removeprefix('model.')}")


def _bert_tensor(tensors: hub.Tensors, name: str) -> np.ndarray:
    """Checkpoints with a head put `bert.` first, and old ones name a norm's gamma and beta."""
    old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
    for spelling in (name, f"bert.{name}", old, f"bert.{old}"):
        if spelling in tensors:
            return tensors[spelling]
    raise InputError(f"the checkpoint lacks the tensor {name}")


def _load_tokenizer(path: Path, max_tokens: int) -> tokenizers.Tokenizer:
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing more specific.
        raise InputError(f"cannot read {path}: {error}") from error
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


def _batches(
    tokens: Sequence[Sequence[int]], budget: int, max_tokens: int
) -> Iterator[tuple[list[int], Int[np.ndarray, "B T"], Bool[np.ndarray, "B T"]]]:
    """Numbers of texts, their ids and a mask, longest first, about `budget` tokens at a time."""
    order = sorted(range(len(tokens)), key=lambda row: -len(tokens[row]))
    start = 0
    while start < len(order):
        width = min(_bucket(len(tokens[order[start]])), max_tokens)
        shape = (max(budget // width, 1) if tokens[1:] else 1, width)  # A query should not wait.
        rows = order[start : start + shape[0]]
        ids, mask = np.zeros(shape, np.int32), np.zeros(shape, bool)
        for slot, row in enumerate(rows):
            length = len(tokens[row])
            ids[slot, :length], mask[slot, :length] = tokens[row], True
        yield rows, ids, mask
        start += len(rows)


def _bucket(length: int) -> int:
    """Rounds up to a multiple of 8, and above 64 to one of four sizes for each doubling."""
    step = max(8, 2 ** (length - 1).bit_length() // 8)
    return max(step, -(-length // step) * step)


@functools.partial(jax.jit, static_argnames="pooling")
def _embed(
    network: Bert | Decoder, ids: Int[Array, "B T"], mask: Bool[Array, "B T"], pooling: str
) -> Float[Array, "B D"]:
    # Accelerators otherwise multiply float32 in a shorter type.
    with jax.default_matmul_precision("highest"):
        if isinstance(network, Bert):
            hidden = network(ids, mask)
        else:
            hidden = network.final_norm(network.run(network.embed(ids), mask)[0])
    pooled = jnp.where(mask[:, :1], _pool(hidden, mask, pooling), 0)
    return pooled / jnp.maximum(jnp.linalg.norm(pooled, axis=-1, keepdims=True), 1e-12)


def _pool(
    hidden: Float[Array, "B T D"], mask: Bool[Array, "B T"], pooling: str
) -> Float[Array, "B D"]:
    match pooling:
        case "cls":
            return hidden[:, 0]
        case "last":
            return hidden[jnp.arange(len(hidden)), mask.sum(axis=1) - 1]
        case "max":
            return hidden.max(axis=1, where=mask[..., None], initial=-jnp.inf)
        case _:
            return hidden.mean(axis=1, where=mask[..., None])
