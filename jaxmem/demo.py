"""The whole job in one call: train a memory, then measure what it forgets."""

import dataclasses
import logging
from pathlib import Path

from jaxmem import evaluate, report
from jaxmem.data import StreamSpec, generate_stream
from jaxmem.evaluate.strata.run import AGES
from jaxmem.memory import Memory
from jaxmem.train.config import TrainingConfig
from jaxmem.train.loop import train

logger = logging.getLogger(__name__)

_CAVEAT = "The test streams have names and values that training never saw, in plain, seen wording."


def run_demo(
    config: TrainingConfig, out: Path, *, streams: int = 4, facts: int = 16, overwrite: bool = False
) -> str:
    """Fills `out` with a memory, its evaluations and their reports, and returns the tables.

    `overwrite` replaces evaluations of other settings, and keeps the memory.
    """
    train(config, out)
    reader = evaluate.MemoryReader(Memory.load(out))
    spec = StreamSpec("test", facts=facts, tail=max(AGES), phrasings="train", plain=True)
    source = {"spec": dataclasses.asdict(spec), "streams": streams, "seed": 0}
    tests = [generate_stream(spec, seed) for seed in range(streams)]
    evaluate.run_strata(reader, tests, out / "strata", source=source, overwrite=overwrite)

    decoy = [chunk.text for chunk in generate_stream(spec, streams).chunks]
    controls = {
        out / "controls" / "empty": evaluate.OtherStream(reader),
        out / "controls" / "other_stream": evaluate.OtherStream(reader, decoy),
    }
    for folder, control in controls.items():
        evaluate.run_strata(control, tests, folder, ages=[0], source=source, overwrite=overwrite)
    evaluate.run_srrm(reader, out / "srrm", loads=[10, 20], trials=2, overwrite=overwrite)

    folders = [out / "strata", *controls, out / "srrm"]
    for folder in folders:
        report.write_report(folder)
    plot = report.save_retention_plot(out / "strata", out / "retention.png")
    logger.info("Wrote %s and %s.", report.write_report(folders, out / "report.html"), plot)
    return f"{_CAVEAT}\n\n{report.format_results(folders)}"
