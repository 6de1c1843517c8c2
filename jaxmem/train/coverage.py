"""Tells how many of a source's facts a run trains on, and why the others are left out."""

import collections
import logging
from collections.abc import Mapping, Sequence

from jaxmem.backbone import Backbone
from jaxmem.data import Stream
from jaxmem.train.annotation import Fate, fates, is_teachable
from jaxmem.train.config import PhaseConfig, SourceConfig, TrainingConfig
from jaxmem.train.pipeline import Draw, draws_used
from jaxmem.train.recipe import Recipe
from jaxmem.train.streams import DIVIDED, Sources

logger = logging.getLogger(__name__)

_LOOKS = 4  # A stream that is drawn again has room for other questions; this bounds the wait.
_REASONS = {
    Fate.NOT_QUOTED: "whose answer is not in the text word for word",
    Fate.APART: "whose answer lies in an earlier episode (raise {phase}.rows and {phase}.chunks)",
    Fate.LONG_ANSWER: "whose answer is too long",
    Fate.LONG_QUESTION: "whose question and answer do not fit in a row",
    Fate.NO_ROOM: "with no room in their episode (raise {phase}.rows and {phase}.chunks)",
}


def report_coverage(config: TrainingConfig, backbone: Backbone, sources: Sources) -> None:
    """Logs a line for each phase and each source but the generator."""
    for name, recipe in {"warmup": Recipe.warmup(config), "train": Recipe.main(config)}.items():
        if not (sources.datasets and recipe.phase.steps):
            continue
        used = draws_used(config, recipe.phase, 1 + recipe.through_head, backbone, sources)
        for source in sources.datasets:
            own = [draw for draw in used if draw.source == source]
            streams = sources.streams(source, recipe.phase, backbone)
            counts = _count(streams, own, config, recipe.phase, backbone)
            scope = ""
            if source.name in DIVIDED:
                counts += _count_undrawn(streams, own)
            else:  # Its other streams have not been built.
                drawn = len({draw.number for draw in own})
                scope = f" of the {drawn:,} streams drawn from its {len(streams):,}"
            level = logging.INFO if counts[Fate.TRAINED] == counts.total() else logging.WARNING
            logger.log(level, "%s", _describe(name, source, scope, counts))


def _count(
    streams: Sequence[Stream],
    draws: Sequence[Draw],
    config: TrainingConfig,
    phase: PhaseConfig,
    backbone: Backbone,
) -> collections.Counter[Fate]:
    best: dict[int, list[Fate]] = {}
    looks: collections.Counter[int] = collections.Counter()
    for _, number, seed in draws:
        if number not in best or (Fate.NO_ROOM in best[number] and looks[number] < _LOOKS):
            found = fates(streams[number], backbone, config.memory, phase, seed)
            best[number] = list(map(min, found, best.get(number, found)))
            looks[number] += 1
    return collections.Counter(fate for found in best.values() for fate in found)


def _count_undrawn(streams: Sequence[Stream], draws: Sequence[Draw]) -> collections.Counter[Fate]:
    return collections.Counter(
        Fate.NOT_DRAWN if is_teachable(fact) else Fate.NOT_QUOTED
        for number in set(range(len(streams))) - {draw.number for draw in draws}
        for chunk in streams[number].chunks
        for fact in chunk.facts
    )


def _describe(phase: str, source: SourceConfig, scope: str, counts: Mapping[Fate, int]) -> str:
    name = source.path if source.name == "file" else source.name
    total, trained = sum(counts.values()), counts[Fate.TRAINED]
    reasons = "; ".join(
        f"{counts[fate]:,} {reason.format(phase=phase)}"
        for fate, reason in _REASONS.items()
        if counts[fate]
    )
    undrawn = counts[Fate.NOT_DRAWN]
    said = [f"{name}: the {phase} phase uses {trained:,} of the {total:,} facts{scope}."]
    if reasons:
        said.append(f"{total - trained - undrawn:,} cannot be trained on: {reasons}.")
    if undrawn:
        advice = f"raise {phase}.streams and {phase}.steps"
        said.append(f"{undrawn:,} are in episodes that are never drawn ({advice}).")
    return " ".join(said)
