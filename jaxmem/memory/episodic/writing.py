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
    EpisodicState,
    SlotTable,
)
from jaxmem.memory.episodic.terms import word_hash
from jaxmem.text.outline import in_context, outline
from jaxmem.text.tokens import Chunker, Tokenizer, Tokens
from jaxmem.text.words import content_words

Item = TypeVar("Item")

_BLOCKS = (8, 64, 256)  # The only numbers of slots that a write is compiled for.


class Entry(NamedTuple):
    """An episode on its way in; `SlotTable` explains the fields."""

    tokens: Tokens
    labels: Labels
    level: int
    opens: int
    context: str | None = ""  # What must also be equal in a repeat; None if there can be none.
    under: int = 0

    @property
    def size(self) -> int:
        return -(-len(self.tokens.ids) // SLOT_TOKENS)


def entries(tokenizer: Tokenizer, text: str, given: Labels = ("", "", "")) -> Iterator[Entry]:
    """The episodes of one text. A label that is not `given` may come from the text itself."""
    return linked(_entries(Chunker(tokenizer, EPISODE_TOKENS, closes=False), text, given))


def _entries(chunker: Chunker, text: str, given: Labels) -> Iterator[Entry]:
    (speaker, time, source), opens = given, slots.OPENS_TEXT
    for sentence, context in in_context(outline(text)):
        said_by, said_at = (x if len(x.encode()) <= LABEL_BYTES else "" for x in sentence[1:3])
        own = (speaker or said_by, time or said_at, source)
        own = (said_by, said_at, source) if sentence.is_quoted else own
        opens = opens or slots.OPENS_LINE * sentence.opens_line
        whole = zlib.crc32(sentence.text.encode(errors="replace"))
        for number, piece in enumerate(chunker.pieces(sentence.text, verbatim=True)):
            level = sentence.level if number == 0 else 0
            yield Entry(piece, own, level, opens, context and f"{context} {whole} {number}")
            opens = 0


def linked(new: Iterable[Entry]) -> Iterator[Entry]:
    """Tells each entry how far back its heading is."""
    above: list[tuple[int, int]] = []  # The level and row of each open heading.
    row = 0
    for entry in new:
        while above and (entry.opens == slots.OPENS_TEXT or 0 < entry.level <= above[-1][0]):
            above.pop()
        yield entry._replace(under=reach(row - above[-1][1]) if above else 0)
        above += [(entry.level, row)] * bool(entry.level)
        row += entry.size


def reach(distance: int) -> int:
    """`distance` as `SlotTable.under` has it: a heading that is too far back is none."""
    return distance if 0 < distance < 2**16 else 0


def to_slots(batch: Sequence[Entry], blank: SlotTable) -> SlotTable:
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
            new.under[row] = entry.under * (part == 0)
            identity = "\0".join([entry.context or "", *entry.labels, str(part)])
            new.digest[row] = 0 if entry.context is None else zlib.crc32(identity.encode())
    return new


@functools.partial(jax.jit, static_argnames="by_worth")
def described(
    finder: Finder, embeddings: Float[Array, "V D"], new: SlotTable, by_worth: bool
) -> SlotTable:
    key, worth = finder.describe(embeddings, new)
    key = jnp.round(key).clip(-127, 127).astype(jnp.int8)
    return new._replace(key=key, worth=(by_worth * worth).astype(jnp.float16))


def write(
    finder: Finder,
    embeddings: Float[Array, "V D"],
    state: EpisodicState,
    new: Iterable[Entry],
    by_worth: bool = True,
) -> tuple[EpisodicState, int]:
    """The state after `new`, and how many episodes it evicted."""
    evicted, key_dim = 0, state.slots.key.shape[1]
    for batch in batches(state, ((entry, entry.size, entry.labels) for entry in new)):
        sizes = [entry.size for entry in batch]
        block = slots.blank_slots(block_size(sum(sizes)), key_dim, len(embeddings))
        block = described(finder, embeddings, to_slots(batch, block), by_worth)
        each = [entry.labels for entry in batch for _ in range(entry.size)]
        state, count = scanned(state, block, each)
        evicted += count
    return state, int(evicted)


def scanned(
    state: EpisodicState, block: SlotTable, each: Sequence[Labels]
) -> tuple[EpisodicState, AnyArray]:
    """`slots.write`, for slots whose labels are still text."""
    state, numbers, crowded_out = labels.entered(state, each)
    block = block._replace(labels=np.pad(numbers, [(0, len(block.serial) - len(each)), (0, 0)]))
    state, evicted = slots.write(state, block)
    return state, evicted + crowded_out


def block_size(rows: int) -> int:
    return next(size for size in _BLOCKS if size >= rows)


def batches(
    state: EpisodicState, items: Iterable[tuple[Item, int, Labels]]
) -> Iterator[list[Item]]:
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
