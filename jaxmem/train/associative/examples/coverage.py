"""Tells how many of a source's facts a run trains on, and why the others are left out."""

import collections
import logging
from collections.abc import Mapping, Sequence

from jaxmem.backbone import Backbone
from jaxmem.data import Stream
from jaxmem.train.associative.examples.annotation import Use, is_teachable, uses
from jaxmem.train.associative.examples.mixture import Draw, draws_used
from jaxmem.train.associative.objective import Objective
from jaxmem.train.config import PhaseConfig, SourceConfig, TrainingConfig
from jaxmem.train.inputs.sources import DIVIDED, Sources

logger = logging.getLogger(__name__)

_LOOKS = 4  # A stream that is drawn again has room for other questions; this bounds the wait.
_REASONS = {
    Use.NOT_QUOTED: "whose answer is not in the text word for word",
    Use.APART: "whose answer lies in an earlier example (raise {phase}.rows and {phase}.chunks)",
    Use.LONG_ANSWER: "whose answer is too long",
    Use.LONG_QUESTION: "whose question and answer do not fit in a row",
    Use.NO_ROOM: "with no room in their example (raise {phase}.rows and {phase}.chunks)",
}


def report_coverage(config: TrainingConfig, backbone: Backbone, sources: Sources) -> None:
    """Logs a line for each phase and each source but the generator."""
    for name, objective in {
        "warmup": Objective.warmup(config),
        "train": Objective.main(config),
    }.items():
        if not (sources.datasets and objective.phase.steps):
            continue
        used = draws_used(config, objective.phase, 1 + objective.through_head, backbone, sources)
        for source in sources.datasets:
            own = [draw for draw in used if draw.source == source]
            streams = sources.streams(source, objective.phase, backbone)
            counts = _count(streams, own, config, objective.phase, backbone)
            scope = ""
            if source.name in DIVIDED:
                counts += _count_undrawn(streams, own)
            else:  # Its other streams have not been built.
                drawn = len({draw.number for draw in own})
                scope = f" of the {drawn:,} streams drawn from its {len(streams):,}"
            level = logging.INFO if counts[Use.TRAINED] == counts.total() else logging.WARNING
            logger.log(level, "%s", _describe(name, source, scope, counts))


def _count(
    streams: Sequence[Stream],
    draws: Sequence[Draw],
    config: TrainingConfig,
    phase: PhaseConfig,
    backbone: Backbone,
) -> collections.Counter[Use]:
    best: dict[int, list[Use]] = {}
    looks: collections.Counter[int] = collections.Counter()
    for _, number, seed in draws:
        if number not in best or (Use.NO_ROOM in best[number] and looks[number] < _LOOKS):
            found = uses(streams[number], backbone, config.memory, phase, seed)
            best[number] = list(map(min, found, best.get(number, found)))
            looks[number] += 1
    return collections.Counter(use for found in best.values() for use in found)


def _count_undrawn(streams: Sequence[Stream], draws: Sequence[Draw]) -> collections.Counter[Use]:
    return collections.Counter(
        Use.NOT_DRAWN if is_teachable(fact) else Use.NOT_QUOTED
        for number in set(range(len(streams))) - {draw.number for draw in draws}
        for chunk in streams[number].chunks
        for fact in chunk.facts
    )


def _describe(phase: str, source: SourceConfig, scope: str, counts: Mapping[Use, int]) -> str:
    name = source.path if source.name == "file" else source.name
    total, trained = sum(counts.values()), counts[Use.TRAINED]
    reasons = "; ".join(
        f"{counts[use]:,} {reason.format(phase=phase)}"
        for use, reason in _REASONS.items()
        if counts[use]
    )
    undrawn = counts[Use.NOT_DRAWN]
    said = [f"{name}: the {phase} phase uses {trained:,} of the {total:,} facts{scope}."]
    if reasons:
        said.append(f"{total - trained - undrawn:,} cannot be trained on: {reasons}.")
    if undrawn:
        advice = f"raise {phase}.streams and {phase}.steps"
        said.append(f"{undrawn:,} are in examples that are never drawn ({advice}).")
    return " ".join(said)
