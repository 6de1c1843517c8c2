"""A loaded model: lists of ids in, logits or text out, through a few compiled shapes."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone import hub
from jaxmem.backbone.batching import BLOCK, generate_batch, read_context, room
from jaxmem.backbone.cache import Cache
from jaxmem.backbone.checkpoint import full_digest, load_decoder, sample_digest, text_name
from jaxmem.backbone.config import DecoderConfig, text_options
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.shapes import SHAPES
from jaxmem.backbone.streaming import greedy_ids, whole_characters
from jaxmem.backbone.tokenizer import Message, Tokenizer
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import user_path
from jaxmem.sharding import Placement
from jaxmem.text.tokens import common_length

DTYPES = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}


@dataclasses.dataclass(frozen=True)
class Completion:
    text: str
    tokens: int  # The end token is not counted.
    truncated: bool  # The allowance ran out before the model ended its answer.


@dataclasses.dataclass(frozen=True, eq=False)
class Prefix:
    """A context that the model has read once, for many prompts to follow. It never changes."""

    length: int
    cache: Cache | None = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """A frozen language model. `load_backbone` makes one.

    Attributes:
        name: the hub name, or the absolute path of the folder.
        revision: the hub commit, or a fingerprint of the folder's content.
        digest: of a sample of its weights, the same wherever they are kept.
        folder: where its files are.
        end_ids: the tokens that end generation by its config, where the first ends a turn. The
            tokenizer's own end token ends it too.
        full_digest: of all its weights, and the settings that they are run with.
    """

    name: str
    revision: str
    digest: str
    folder: Path
    end_ids: tuple[int, ...]
    decoder: Decoder = dataclasses.field(repr=False)
    placement: Placement = dataclasses.field(default_factory=Placement, repr=False)
    full_digest: str = ""

    @property
    def config(self) -> DecoderConfig:
        return self.decoder.config

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer, rows = Tokenizer(self.folder), self.config.vocab_size
        if tokenizer.size > rows:
            raise InputError(f"{self.name} has {tokenizer.size} tokens but only {rows} embeddings")
        return tokenizer

    @property
    def window(self) -> int:
        return self.config.max_positions

    def count_tokens(self, text: str) -> int:
        return self.tokenizer.count(text)

    @property
    def kv_bytes_per_token(self) -> int:
        """What one more token of context takes in the cache."""
        return self.cache_bytes(1) - self.cache_bytes(0)

    def cache_bytes(self, tokens: int) -> int:
        """The keys and values of so many tokens, and the states of any recurrent layers."""
        cache = jax.eval_shape(lambda: self.decoder.init_cache(1, tokens))
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(cache.layers))

    def tokens_within(self, cache_bytes: int) -> int:
        """The most tokens whose cache fits."""
        if cache_bytes < (least := self.cache_bytes(1)):
            raise InputError(f"{cache_bytes} bytes hold no window: one token takes {least}")
        return 1 + (cache_bytes - least) // max(self.kv_bytes_per_token, 1)

    def logits(
        self, ids: ArrayLike | Sequence[Sequence[int]], mask: ArrayLike | None = None
    ) -> Float[Array, "B T V"]:
        """Float32 logits for `[B, T]` ids. `mask` is false at padding, on either side."""
        if not isinstance(ids, jax.core.Tracer):
            ids = self._checked_ids(ids, rank=2)
        ids = jnp.asarray(ids)
        mask = jnp.ones(ids.shape, bool) if mask is None else jnp.asarray(mask, bool)
        if mask.shape != ids.shape:
            raise InputError(f"the mask has shape {mask.shape}, but the ids have {ids.shape}")
        self._check_window(ids.shape[1])
        return _logits(self.decoder, ids, mask)

    def prefill(self, ids: Sequence[int], prefix: Prefix | None = None) -> Prefix:
        """Reads a context, after `prefix` if given, a block at a time so that memory is bounded."""
        prefix = prefix or Prefix(0, None)
        if len(ids) == 0:
            return prefix
        tokens = self._checked_ids(ids, rank=1)
        self._check_window(prefix.length + len(tokens))
        return Prefix(prefix.length + len(tokens), read_context(self.decoder, tokens, prefix.cache))

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_tokens: int,
        *,
        prefix: Prefix | None = None,
        stop_ids: Sequence[int] = (),
        batch_size: int = 16,
    ) -> list[Completion]:
        """Continues each prompt greedily.

        Args:
            prompts: token ids, at least one in each.
            max_tokens: the most to generate for a prompt, its end token included.
            prefix: a context that comes before every prompt.
            stop_ids: tokens that end an answer as `end_ids` do, such as newlines.
            batch_size: the most prompts to run at once.
        """
        for name, value in (("max_tokens", max_tokens), ("batch_size", batch_size)):
            if value < 1:
                raise InputError(f"{name} must be at least 1, not {value}")
        rows = [self._checked_ids(prompt, rank=1) for prompt in prompts]
        if not rows:
            return []
        prefix = prefix or Prefix(0, None)
        self._check_window(prefix.length + max(map(len, rows)), max_tokens)
        shared, common = prefix.cache, common_length([row[:-1].tolist() for row in rows])
        if common * len(rows) > 2 * BLOCK:  # Reading it once is worth one more compilation.
            shared = read_context(self.decoder, rows[0][:common], shared)
            rows = [row[common:] for row in rows]
        # Prompts of like length share a batch, so that little of it is padding.
        order = sorted(range(len(rows)), key=lambda i: len(rows[i]))
        batch = min(batch_size, room(len(rows), max_tokens, self.placement.size))
        completions = {}
        for start in range(0, len(rows), batch):
            chosen = order[start : start + batch]
            generated = generate_batch(
                self.decoder,
                self.placement,
                [rows[i] for i in chosen],
                batch=batch,
                shared=shared,
                max_tokens=max_tokens,
                end_ids=np.array([*self.all_end_ids, *stop_ids], np.int32),
                vocab_size=self.tokenizer.size,
            )
            for i, tokens, length, ended in zip(chosen, *generated, strict=False):
                text = self.tokenizer.decode(tokens[:length])
                completions[i] = Completion(text, int(length), truncated=not ended)
        return [completions[i] for i in range(len(rows))]

    def stream(self, prompt: Sequence[int], max_tokens: int) -> Iterator[str]:
        """`generate` for one prompt, in pieces as they come. No piece has part of a character."""
        if max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, not {max_tokens}")
        row = self._checked_ids(prompt, rank=1)
        self._check_window(len(row), max_tokens)
        ids = greedy_ids(
            self.decoder,
            self.placement,
            row,
            max_tokens=max_tokens,
            end_ids=self.all_end_ids,
            vocab_size=self.tokenizer.size,
        )
        return whole_characters(ids, self.tokenizer.decode)

    def reply(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str]:
        """Streams the assistant's next message."""
        return self.stream(self.tokenizer.conversation(messages), max_tokens)

    @property
    def all_end_ids(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys((*self.end_ids, *self.tokenizer.end_ids)))

    def _checked_ids(self, ids: object, *, rank: int) -> np.ndarray:
        expected = "a list of token ids" if rank == 1 else "token ids of shape [batch, length]"
        try:
            array = np.asarray(ids)
        except ValueError as error:
            raise InputError(f"expected {expected}, but the rows differ in length") from error
        if array.size == 0:
            raise InputError("a prompt needs at least one token")
        if array.ndim != rank or array.dtype.kind not in "iu":
            raise InputError(f"expected {expected}, not {array.dtype} of shape {array.shape}")
        if (outside := array[(array < 0) | (array >= self.config.vocab_size)]).size:
            raise InputError(f"token id {outside[0]} is outside 0 to {self.config.vocab_size - 1}")
        return array.astype(np.int32)

    def _check_window(self, tokens: int, new_tokens: int = 0) -> None:
        if tokens + new_tokens > self.config.max_positions:
            wanted = f"{tokens} tokens" + (f" and {new_tokens} new ones" if new_tokens else "")
            raise InputError(
                f"{wanted} exceed the {self.config.max_positions} positions of {self.name}"
            )


def load_backbone(
    model: str | os.PathLike[str],
    dtype: str = "float32",
    *,
    devices: int = 1,
    shard_weights: bool = False,
    revision: str | None = None,
) -> Backbone:
    """Loads a Qwen2, Qwen3, Qwen3.5 or Llama checkpoint from a folder or the Hugging Face hub.

    Args:
        model: a folder, or a name such as "Qwen/Qwen2.5-0.5B-Instruct".
        dtype: of the weights, "float32" or "bfloat16".
        devices: how many to divide batches among.
        shard_weights: divide the weights among them too, in place of a copy on each.
        revision: for a name on the hub, a commit, branch or tag.
    """
    if dtype not in DTYPES:
        raise unknown_name("dtype", str(dtype), DTYPES)
    placement = Placement.on(devices, shard_weights)
    files = hub.resolve(model, revision=revision, check=functools.partial(_read_config, model))
    config, tensors = _read_config(model, files.folder), hub.Tensors(files.folder, text_name)
    decoder = load_decoder(config, tensors, DTYPES[dtype], placement)
    return Backbone(
        name=files.name,
        revision=files.revision,
        digest=sample_digest(config, tensors),
        full_digest=full_digest(config, tensors),
        folder=files.folder,
        end_ids=_end_ids(files.folder),
        decoder=decoder,
        placement=placement,
    )


def shape_of(model: str) -> DecoderConfig:
    """A model's shape, without its weights. A well-known name needs no download at all."""
    if model in SHAPES and not user_path(model).is_dir():
        return SHAPES[model]
    return _read_config(model, hub.config_folder(model))


def _read_config(model: str | os.PathLike[str], folder: Path) -> DecoderConfig:
    raw = hub.read_object(folder / "config.json")
    try:
        return DecoderConfig.from_hugging_face(raw)
    except InputError as error:
        raise InputError(f"config.json of {model}: {error}") from error


def _end_ids(folder: Path) -> tuple[int, ...]:
    found: list[int] = []
    for path in (folder / "generation_config.json", folder / "config.json"):
        value = text_options(hub.read_object(path, optional=True)).get("eos_token_id")
        ids = [] if value is None else value if isinstance(value, list) else [value]
        if not all(type(i) is int for i in ids):
            raise InputError(f"{path}: eos_token_id must be token ids, not {value!r}")
        # A chat model's config.json names the token that ends a turn, and no other.
        found = ids + found if len(ids) == 1 else found + ids
    return tuple(dict.fromkeys(found))


@jax.jit
def _logits(
    decoder: Decoder, ids: Int[Array, "B T"], mask: Bool[Array, "B T"]
) -> Float[Array, "B T V"]:
    hidden, _ = decoder.run(decoder.embed(ids), mask)
    return decoder.head(decoder.final_norm(hidden))
