"""What to change in a config that would not fit its devices, or would leave some idle."""

import dataclasses
import math
from collections.abc import Iterator

from jaxmem.backbone.model import shape_of
from jaxmem.train.config import TrainingConfig
from jaxmem.train.planning import devices_for, plan

_PHASES = ("warmup", "train")
_USABLE = 0.9  # The estimate counts only the largest arrays.


def advice(config: TrainingConfig, available: int, room: int | None) -> Iterator[str]:
    """Sentences for the user. `room` is the bytes of one device, if they are known."""
    if (devices := devices_for(config, available)) < available:
        phases = {name: getattr(config, name) for name in _PHASES}
        flags = (
            f"--config.{name}.batch={math.lcm(phase.batch, available)}"
            for name, phase in phases.items()
            if phase.steps and phase.batch % available
        )
        yield f"{available - devices} of {available} devices would idle. Add {' '.join(flags)}"
    if room is None:
        return
    size = f"{room / 2**30:.3g} GiB"
    for flags_needed, changed in _remedies(config, devices):
        if plan(changed, available).device_bytes <= _USABLE * room:
            remedy = f"It does not fit in {size}. Add {' '.join(flags_needed)}"
            yield remedy if flags_needed else f"By this estimate it fits in {size}."
            return
    yield (
        f"It does not fit in {size}, even a stream at a time. Lower warmup.rows and train.rows, or "
        "memory.state_bytes, or choose a smaller backbone."
    )


def _remedies(config: TrainingConfig, devices: int) -> Iterator[tuple[list[str], TrainingConfig]]:
    """Ever stronger changes, from none on. Only the last, of the dtype, does more than round."""
    flags: dict[str, object] = {}

    def remedy() -> tuple[list[str], TrainingConfig]:
        return [f"--config.{key}={value}" for key, value in flags.items()], config

    yield remedy()
    while finer := dict(_in_more_parts(config, devices)):
        name = min(finer, key=lambda name: plan(finer[name], devices).device_bytes)
        config = finer[name]
        flags[f"{name}.accumulate"] = getattr(config, name).accumulate
        yield remedy()
    can_shard = devices > 1 and shape_of(config.memory.backbone).hidden_size % devices == 0
    if can_shard and not config.shard_weights:
        config, flags["shard_weights"] = dataclasses.replace(config, shard_weights=True), "true"
        yield remedy()
    if config.dtype == "float32":
        config, flags["dtype"] = dataclasses.replace(config, dtype="bfloat16"), "bfloat16"
        yield remedy()


def _in_more_parts(config: TrainingConfig, devices: int) -> Iterator[tuple[str, TrainingConfig]]:
    """For each phase that can be divided further, the config with its next finer division."""
    for name in _PHASES:
        phase = getattr(config, name)
        share = phase.batch // devices if phase.steps else 0
        counts = range(phase.parts(devices) + 1, share + 1)
        if more := next((count for count in counts if share % count == 0), None):
            finer = {name: dataclasses.replace(phase, accumulate=more)}
            yield name, dataclasses.replace(config, **finer)
