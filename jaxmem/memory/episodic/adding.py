"""Texts join a state's rows. Nothing that it held goes, unless the caller said so."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxmem.errors import InputError
from jaxmem.memory.episodic import editing, labels, packing, slots, update, writing
from jaxmem.memory.episodic.labels import SOURCE
from jaxmem.memory.episodic.slots import SlotTable
from jaxmem.memory.progress import with_progress
from jaxmem.memory.sources import LabelledText, v1_source_of
from jaxmem.text.tokens import Tokenizer

# Characters: above this many, a sample of the other number shows first whether they can fit.
_LONG, _SAMPLE = 3 * 2**20, 2**19
_SHORTEST_EXCERPT = 4096


def with_texts(
    tokenizer: Tokenizer,
    held: SlotTable,
    written: int,
    texts: Sequence[LabelledText],
    replace: bool = False,
    append: bool = False,
) -> SlotTable:
    """`held`, and rows for `texts` with serials after `written`, which have no keys yet."""
    if replace and append:
        raise InputError("give either --replace or --append")
    if replace and any(each.source is None for each in texts):
        raise InputError("--replace needs a file or --source, to know what it replaces")
    by_source = collections.defaultdict(list)
    if replace or any(each.file for each in texts):
        for row, source in enumerate(held.labels[:, SOURCE]):
            by_source[source].append(row)
    stays, parts = np.ones(len(held.id), bool), []
    for each in texts:
        given = labels.checked(each.speaker, each.time, each.source)
        entries = writing.entries(tokenizer, each.text, given)
        shown = with_progress(entries, each.text, lambda entry: entry.tokens.text)
        new = writing.to_rows(shown, held, written)
        if (each.file or replace) and (old := np.array(by_source.pop(each.source, []))).size:
            versions = editing.compare(packing.take(held, old), new)
            if replace:
                stays[old], new = False, versions.rewritten()
            elif versions.lost and not append:
                raise InputError(
                    f"{each.file} no longer has {versions.lost} of the sentences that the state "
                    "holds from it, so nothing was changed. Give --replace to forget them, or "
                    "--append to keep them. In Python these are replace=True and append=True"
                )
            else:
                new = versions.added(written)
        parts.append(new)
        written = int(new.serial.max(initial=written))
    kept = held if stays.all() else editing.without_trace(held, ~stays)
    return update.without_repeats(packing.join([kept, *parts]))


def with_v1_sources_renamed(
    held: SlotTable, texts: Sequence[LabelledText], state: Path
) -> SlotTable:
    """A file that is written again takes over what format 1 kept under its name."""
    names = set(sources := held.labels[:, SOURCE])
    new = {v1_source_of(x.file, state): x.source for x in texts if x.file and x.source not in names}
    if not names & new.keys():
        return held
    renamed = held.labels.copy()
    renamed[:, SOURCE] = [new.get(name, name) for name in sources]
    return held._replace(labels=renamed)


def refuse_far_too_long(
    tokenizer: Tokenizer, held: SlotTable, size: int, texts: Sequence[LabelledText]
) -> None:
    """Spares the minutes that it would take to count the slots of a very long input."""
    if (total := sum(len(each.text) for each in texts)) <= _LONG:
        return
    sample, owed = [], 0.0
    for each in texts:
        if (owed := owed + len(each.text) * _SAMPLE / total) > 0:
            sample.append(each._replace(text=each.text[: max(int(owed), _SHORTEST_EXCERPT)]))
            owed -= len(sample[-1].text)
    rows = with_texts(tokenizer, packing.take(held, slice(0)), 0, sample)
    needed = packing.slots_needed(rows) * total / sum(len(each.text) for each in sample)
    if needed > 1.5 * size:
        raise update.too_full(slots.bytes_of(held, len(held.id) + int(1.25 * needed)))
