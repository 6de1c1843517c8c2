"""From text to slots, and into a state."""

import collections
import itertools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxmem.memory.episodic import packing, slots, update
from jaxmem.memory.episodic.index import Index
from jaxmem.memory.episodic.labels import LABEL_BYTES, Labels
from jaxmem.memory.episodic.slots import (
    EPISODE_TOKENS,
    SLOT_TOKENS,
    SLOT_WORDS,
    EpisodicState,
    SlotTable,
)
from jaxmem.memory.episodic.terms import word_hash
from jaxmem.text.outline import in_context, outline
from jaxmem.text.tokens import Chunker, Tokenizer, Tokens
from jaxmem.text.words import content_words

_ENTRIES_AT_ONCE = 4096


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
    seen = collections.Counter[tuple[str | None, int]]()
    for sentence, context in in_context(outline(text)):
        said_by, said_at = (x if len(x.encode()) <= LABEL_BYTES else "" for x in sentence[1:3])
        own = (speaker or said_by, time or said_at, source)
        own = (said_by, said_at, source) if sentence.is_quoted else own
        opens = opens or slots.OPENS_LINE * sentence.opens_line
        whole = zlib.crc32(sentence.text.encode(errors="replace"))
        # A text's second equal line repeats only the second of an earlier writing.
        again = f" again {count}" if (count := seen[context, whole]) else ""
        seen[context, whole] += 1
        for number, piece in enumerate(chunker.pieces(sentence.text, verbatim=True)):
            level = sentence.level if number == 0 else 0
            yield Entry(piece, own, level, opens, context and f"{context} {whole} {number}{again}")
            opens = 0


def linked(new: Iterable[Entry]) -> Iterator[Entry]:
    """Tells each entry how far back its heading is."""
    above: list[tuple[int, int]] = []  # The level and row of each open heading.
    row = 0
    for entry in new:
        while above and (entry.opens == slots.OPENS_TEXT or 0 < entry.level <= above[-1][0]):
            above.pop()
        yield entry._replace(under=slots.reach(row - above[-1][1]) if above else 0)
        above += [(entry.level, row)] * bool(entry.level)
        row += entry.size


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


def to_rows(new: Iterable[Entry], like: SlotTable, written: int) -> SlotTable:
    """Rows as `packing` has them, with serials after `written`."""
    parts, new = [packing.take(like, slice(0))], iter(new)
    while batch := list(itertools.islice(new, _ENTRIES_AT_ONCE)):
        own = np.array([entry.labels for entry in batch for _ in range(entry.size)], object)
        rows = to_slots(batch, slots.blank_like(like, len(own)))
        rows = rows._replace(serial=rows.serial + written, labels=own)
        parts.append(rows._replace(id=rows.episode))
        written += len(own)
    return packing.join(parts)


def write(index: Index, state: EpisodicState, new: Iterable[Entry]) -> tuple[EpisodicState, int]:
    """The state after `new`, and how many episodes it evicted."""
    held, written = packing.unpack(state), int(state.written)
    rows = update.without_repeats(packing.join([held, to_rows(new, held, written)]))
    return update.stored(index.with_keys(rows, written), len(state.slots.serial), written)
