"""From text to slots, and into a state."""

import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxmem.memory.episodic import labels, slots
from jaxmem.memory.episodic.finder import Finder
from jaxmem.memory.episodic.labels import LABEL_BYTES, Labels
from jaxmem.memory.episodic.slots import (
    EPISODE_TOKENS,
    SLOT_TOKENS,
    SLOT_WORDS,
    AnyArray,
    Slots,
    State,
)
from jaxmem.memory.episodic.terms import word_hash
from jaxmem.text.outline import outline
from jaxmem.text.tokens import Chunker, Tokenizer, Tokens
from jaxmem.text.words import content_words

Item = TypeVar("Item")

_BLOCKS = (8, 64, 256)  # The only numbers of slots that a write is compiled for.


class Entry(NamedTuple):
    """An episode on its way in; `Slots` explains the fields."""

    tokens: Tokens
    labels: Labels
    level: int
    opens: int
    is_tied: bool

    @property
    def size(self) -> int:
        return -(-len(self.tokens.ids) // SLOT_TOKENS)


def entries(tokenizer: Tokenizer, text: str, given: Labels = ("", "", "")) -> Iterator[Entry]:
    """The episodes of one text. A label that is not `given` may come from the text itself."""
    chunker, (speaker, time, source) = Chunker(tokenizer, EPISODE_TOKENS, closes=False), given
    opens = slots.OPENS_TEXT
    for sentence in outline(text):
        said_by, said_at = (x if len(x.encode()) <= LABEL_BYTES else "" for x in sentence[1:3])
        own = (speaker or said_by, time or said_at, source)
        opens = opens or slots.OPENS_LINE * sentence.opens_line
        for number, piece in enumerate(chunker.pieces(sentence.text)):
            is_tied = (sentence.is_tied or number > 0) and opens != slots.OPENS_TEXT
            yield Entry(piece, own, sentence.level if number == 0 else 0, opens, is_tied)
            opens = 0


def laid_out(batch: Sequence[Entry], blank: Slots) -> Slots:
    """`blank` filled from its top with all that needs neither the network nor a state."""
    new, rows = jax.tree.map(np.array, blank), itertools.count()
    for entry in batch:
        (text, ids, offsets, _), (speaker, time, _) = entry.tokens, entry.labels
        said = content_words(text)
        parts = np.searchsorted([end for _, end in offsets], [w.end for w in said]) // SLOT_TOKENS
        about = [word.text for word in content_words(f"{speaker} {time}")]
        for part, row in zip(range(entry.size), rows, strict=False):
            own = ids[part * SLOT_TOKENS : (part + 1) * SLOT_TOKENS]
            words = [word.text for word, at in zip(said, parts, strict=True) if at == part]
            words += about if part == entry.size - 1 else []
            hashes = list(dict.fromkeys(map(word_hash, words)))[:SLOT_WORDS]
            new.tokens[row, : len(own)], new.words[row, : len(hashes)] = own, hashes
            new.serial[row], new.part[row], new.length[row] = row + 1, part, len(own)
            new.level[row], new.opens[row] = entry.level, entry.opens * (part == 0)
            new.is_tied[row] = entry.is_tied or part > 0
            new.digest[row] = zlib.crc32("\0".join([text, *entry.labels, str(part)]).encode())
    return new


@functools.partial(jax.jit, static_argnames="by_worth")
def described(finder: Finder, embeddings: Float[Array, "V D"], new: Slots, by_worth: bool) -> Slots:
    key, worth = finder.describe(embeddings, new)
    key = jnp.round(key).clip(-127, 127).astype(jnp.int8)
    return new._replace(key=key, worth=(by_worth * worth).astype(jnp.float16))


def write(
    finder: Finder,
    embeddings: Float[Array, "V D"],
    state: State,
    new: Iterable[Entry],
    by_worth: bool = True,
) -> tuple[State, int]:
    """The state after `new`, and how many episodes it evicted."""
    replaced, evicted, key_dim = np.int32(-1), 0, state.slots.key.shape[1]
    for batch in batches(state, ((entry, entry.size, entry.labels) for entry in new)):
        sizes = [entry.size for entry in batch]
        block = slots.blank_slots(block_size(sum(sizes)), key_dim, len(embeddings))
        block = described(finder, embeddings, laid_out(batch, block), by_worth)
        each = [entry.labels for entry in batch for _ in range(entry.size)]
        state, replaced, count = scanned(state, block, each, replaced)
        evicted += count
    return state, int(evicted)


def scanned(
    state: State, block: Slots, each: Sequence[Labels], replaced: AnyArray
) -> tuple[State, AnyArray, AnyArray]:
    """`slots.write`, for slots whose labels are still text."""
    state, numbers, crowded_out = labels.entered(state, each)
    block = block._replace(labels=np.pad(numbers, [(0, len(block.serial) - len(each)), (0, 0)]))
    state, replaced, evicted = slots.write(state, block, replaced)
    return state, replaced, evicted + crowded_out


def block_size(rows: int) -> int:
    return next(size for size in _BLOCKS if size >= rows)


def batches(state: State, items: Iterable[tuple[Item, int, Labels]]) -> Iterator[list[Item]]:
    """Runs of episodes, given with their sizes and labels, that one scan can take."""
    batch: list[Item] = []
    rows, names = 0, set[str]()
    for item, size, own in items:
        # Half the room for names, so that one batch never crowds out all older episodes.
        crowded = 2 * sum(len(name.encode()) + 1 for name in names | {*own}) > len(state.names)
        if batch and (rows + size > _BLOCKS[-1] or (crowded and not names.issuperset(own))):
            yield batch
            batch, rows, names = [], 0, set()
        batch.append(item)
        rows, names = rows + size, names | {*own}
    if batch:
        yield batch
