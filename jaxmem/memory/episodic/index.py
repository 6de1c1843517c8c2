"""From text to what the finder compares: an episode's key and worth, and a question's query."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmem.backbone.sentence_encoder import load_encoder
from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.errors import InputError
from jaxmem.memory.episodic import meaning, slots
from jaxmem.memory.episodic.config import EpisodicConfig
from jaxmem.memory.episodic.finder import Finder
from jaxmem.memory.episodic.slots import SlotTable
from jaxmem.memory.episodic.terms import Query, Thesaurus, query_of
from jaxmem.text.outline import spoken
from jaxmem.text.tokens import Tokens, tokenize

Embed = Callable[[Sequence[str]], Float[np.ndarray, "texts E"]]

_BLOCKS = (8, 64, 256)  # The only numbers of slots that a write is compiled for.


def embedder(config: EpisodicConfig) -> Embed:
    """Loads `config.encoder` when first called. With no encoder, vectors have no numbers."""
    load = functools.cache(lambda: load_encoder(config.encoder))

    def embed(texts: Sequence[str]) -> Float[np.ndarray, "texts E"]:
        if not config.encoder:
            return np.zeros((len(texts), 0), np.float32)
        if (width := load().width) != 8 * config.key_dim:
            raise InputError(
                f"{config.encoder} gives {width} numbers, so memory.key_dim must be an eighth of "
                f"that, and not {config.key_dim}"
            )
        return load().encode(texts)

    return embed


def remembering(embed: Embed) -> Embed:
    """For training and benchmarks, which meet most sentences many times."""
    known: dict[str, np.ndarray] = {}

    def remembered(texts: Sequence[str]) -> np.ndarray:
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, embed(new), strict=True))
        return np.stack([known[text] for text in texts]) if texts else embed([])

    return remembered


@dataclasses.dataclass(frozen=True, eq=False)
class Index:
    """On one device: a state is never divided, and each process has its own."""

    config: EpisodicConfig
    tokenizer: Tokenizer
    finder: Finder
    embeddings: Float[Array, "V D"]
    embed: Embed

    @functools.cached_property
    def _thesaurus(self) -> Thesaurus:
        return Thesaurus(self.tokenizer, np.asarray(self.embeddings))

    def tokens(self, question: str) -> Tokens:
        if not isinstance(question, str):
            raise InputError(f"a question must be text, not {question!r:.60}")
        if not (tokens := tokenize(self.tokenizer, question)).text:
            raise InputError("the question is empty")
        return tokens

    def query(self, question: str) -> Query:
        return self.queries([question])[0]

    def queries(self, questions: Sequence[str]) -> list[Query]:
        tokens = list(map(self.tokens, questions))
        vectors = self.embed([each.text for each in tokens])
        return [query_of(x, self._thesaurus, y) for x, y in zip(tokens, vectors, strict=True)]

    def with_keys(self, rows: SlotTable, written: int) -> SlotTable:
        """`rows`, with a key and a worth for those after `written`. No block waits for another."""
        if not (new := np.flatnonzero(rows.serial > written)).size:
            return rows
        encoded = []
        for start in range(0, len(new), _BLOCKS[-1]):
            some = new[start : start + _BLOCKS[-1]]
            block = slots.blank_like(rows, next(size for size in _BLOCKS if size >= len(some)))
            block.tokens[: len(some)], block.length[: len(some)] = (
                rows.tokens[some],
                rows.length[some],
            )
            encoded.append(encode(self.finder, self.embeddings, block))
        key, worth = rows.key.copy(), rows.worth.copy()
        key[new], worth[new] = (
            np.concatenate(blocks)[: len(new)]
            for blocks in zip(*jax.device_get(encoded), strict=True)
        )
        if self.config.encoder:
            key[new] = self.meanings(rows, new)
        by_worth = self.config.forgets != "oldest"
        worth[new] = by_worth * worth[new - rows.part[new]]  # An episode's is its first slot's.
        return rows._replace(key=key, worth=worth)

    def meanings(self, rows: SlotTable, which: Int[np.ndarray, " N"]) -> Int[np.ndarray, "N K"]:
        """The encoder's keys for those rows, which are whole episodes. All of one's are equal."""
        is_first = rows.part[which] == 0
        episodes = np.split(which, np.flatnonzero(is_first)[1:])
        ids = (rows.tokens[each].ravel()[: rows.length[each].sum()] for each in episodes)
        texts = [spoken(self.tokenizer.decode(each).strip()) for each in ids]
        return meaning.keys_of(self.embed(texts))[np.cumsum(is_first) - 1]


@jax.jit
def encode(
    finder: Finder, embeddings: Float[Array, "V D"], block: SlotTable
) -> tuple[Int[Array, "N K"], Float[Array, " N"]]:
    """The finder's own keys, and worth."""
    key, worth = finder.describe(embeddings, block)
    return jnp.round(key).clip(-127, 127).astype(jnp.int8), worth.astype(jnp.float16)
