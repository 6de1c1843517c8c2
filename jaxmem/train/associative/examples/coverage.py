"""Tells how many of a source's facts a run trains on, and why the others are left out."""

import collections
import logging
from collections.abc import Mapping

from jaxmem.train.associative.examples.annotation import ExampleBuilder, Use
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.config import SourceConfig
from jaxmem.train.inputs.sources import WHOLE_TEXTS, is_teachable

logger = logging.getLogger(__name__)

_LOOKS = 4  # A stream that is drawn again has room for other questions; this bounds the wait.
_REASONS = {
    Use.NOT_QUOTED: "whose answer is not in the text word for word",
    Use.APART: "whose answer lies in an earlier example (raise {phase}.rows and {phase}.chunks)",
    Use.LONG_ANSWER: "whose answer is too long",
    Use.LONG_QUESTION: "whose question and answer do not fit in a row",
    Use.NO_ROOM: "with no room in their example (raise {phase}.rows and {phase}.chunks)",
}


def report_coverage(name: str, mixture: Mixture) -> None:
    """Logs a line for each source of the phase `name` but the generator."""
    phase, config = mixture.phase, mixture.config
    positions = range(min(phase.steps * phase.batch, phase.streams * config.data.reuse))
    draws = dict.fromkeys(map(mixture.draw, positions))
    for source in mixture.sources.datasets:
        streams, looks = mixture.streams(source), collections.Counter[int]()
        best: dict[int, list[Use]] = {}
        for _, number, seed in (draw for draw in draws if draw.source == source):
            if number not in best or (Use.NO_ROOM in best[number] and looks[number] < _LOOKS):
                found = ExampleBuilder(mixture.backbone, config.memory, phase, seed).uses(
                    streams[number]
                )
                best[number] = list(map(min, found, best.get(number, found)))
                looks[number] += 1
        counts, scope = collections.Counter(use for each in best.values() for use in each), ""
        if source.name in WHOLE_TEXTS:
            undrawn = (stream for number, stream in enumerate(streams) if number not in best)
            facts = (fact for stream in undrawn for chunk in stream.chunks for fact in chunk.facts)
            counts.update(Use.NOT_DRAWN if is_teachable(fact) else Use.NOT_QUOTED for fact in facts)
        else:  # Its other streams have not been built.
            scope = f" of the {len(best):,} streams drawn from its {len(streams):,}"
        level = logging.INFO if counts[Use.TRAINED] == counts.total() else logging.WARNING
        logger.log(level, "%s", _describe(name, source, scope, counts))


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
